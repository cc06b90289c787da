/* What a sandbox has in the place of a secret. keeper/intercept/ puts the value in. */
#pragma once

#include "policy/network_policy.h"
#include "store/settings.h"

/* Gives a new policy the operator's secrets, each with a placeholder. Every one must have a value.
 */
int secrets_choose(const struct settings *settings, struct network_policy *policy,
                   struct error *err);

/* A sandbox may have stored a placeholder, so it keeps each of `old` that has the same shape. */
void secrets_keep_placeholders(struct network_policy *policy, const struct network_policy *old);

/* Adds the placeholders, and what has git offer them to their hosts. */
void secrets_add_variables(const struct network_policy *policy, struct strings *env);
