/* Reading other servers' variables, and making cubby's settings of them. */
#pragma once

#include "base/clock.h"
#include "store/settings.h"

/* What stands for a time limit that the other server does not have. */
#define NO_LIMIT_MS (365 * DAY_MS)

/* NULL if it is unset or empty. */
const char *variable_text(const char *name);
/* The same as an absolute path, for the caller to free. */
char *variable_path(const char *name);
/* Both leave `*out` alone if the variable is unset. */
int variable_count(const char *name, uint64_t min, uint64_t max, uint64_t *out, struct error *err);
int variable_switch(const char *name, bool *out, struct error *err);

/* Gives the setting a value that came from `source`, unless `value` is NULL. It fails if a flag of
 * cubby's has set it too, since one of the two would be ignored. */
int variable_assign(struct settings *settings, const char *setting, const char *value,
                    const char *source, struct error *err);

/* A variable that is one of cubby's settings under another name. */
struct alias {
    const char *variable, *setting;
    const char *unit; /* If set, the value is a whole number of these, from `min` to `max`. */
    uint64_t min, max;
};

/* `aliases` end at a NULL variable. */
int variable_apply_aliases(struct settings *settings, const struct alias *aliases,
                           struct error *err);

/* After settings_load(), for settings that nobody gave. */
void default_number(struct settings *settings, const char *setting, uint64_t value);
/* web, or as much as the operator allows. */
void default_network_on(struct settings *settings);

/* True for docker and podman, which have settings of their own to translate to. */
bool backend_is_engine(const struct settings *settings);
/* True for a backend that pulls images from registries by itself, and has no host image. */
bool backend_pulls_images(const struct settings *settings);
