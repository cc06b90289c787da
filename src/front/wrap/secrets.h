/* The variables that a wrapped server is passed. Their values exist only in memory. */
#pragma once

#include "front/wrap/policy.h"

/* Adds NAME=VALUE for each that the policy names. One that is unset or empty is a failure. */
int wrap_secrets_gather(const struct wrap_policy *policy, struct strings *variables,
                        struct error *err);

/* Whether `text` holds the value of one of the `variables`, but for those in the policy file. */
bool wrap_secrets_within(const struct wrap_policy *policy, const struct strings *variables,
                         const char *text);
/* Replaces such values with "[secret]" in every string of `json`. Keys are left, since two that
 * became one would hide a member. */
void wrap_secrets_remove(const struct wrap_policy *policy, const struct strings *variables,
                         json_t *json);
