/* Who a sandbox's commands run as, and the variables that they start with. */
#pragma once

#include "link/account.h"
#include "sandbox/sandbox.h"

/* The account that one of user_names stands for, as text for the caller to free. */
char *environment_account(const struct record *record, const char *name);

/* For a new record, or a fork's: the user and the variables that its maker asked for. */
int environment_choose(const struct settings *settings, const struct sandbox_options *options,
                       struct record *record, struct error *err);

/* For a new record: makes the toolchains among its --read folders work. */
void environment_add_toolchains(struct record *record);

/* Adds the record's variables, with root's own turned into those of `account`. */
void environment_of(const struct record *record, const struct account *account,
                    struct strings *env);

/* `variables` are NAME=VALUE, or a NAME whose value is cubby's own. */
void environment_apply(struct strings *env, char *const *variables, size_t count);
/* For a list that a model gave, where a bare name must not read cubby's own. */
int environment_check(const struct strings *variables, struct error *err);
