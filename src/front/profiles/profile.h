/* Profiles: other servers' tools and settings, translated onto the sandbox API.
 *
 * A process serves one profile, whose folder keeps what it read at the start in static variables.
 * Its hooks run in the order given, before there are threads. */
#pragma once

#include "base/clock.h"
#include "front/tools/tool.h"
#include "front/tools/toolset.h"
#include "store/settings.h"

/* How the ids begin of sandboxes that are one profile's own, and that no other offers. */
#define CODE_SANDBOX_PREFIX "code-session-"   /* The rest is a hash of the session's id. */
#define LLM_LIBRARIES_PREFIX "llm-libraries-" /* These hold installed libraries. */

struct profile {
    const char *name;
    const char *server_name; /* The other server's own. */
    const struct toolset *toolset;
    const char *variables; /* The other server's, as for variable_is_listed(). */
    bool outlived;         /* As in struct context. */
    /* The exit codes for a malformed command line and for a bad setting, if not cubby's. */
    int usage_exit, setting_exit;
    /* If set, the server starts despite a bad setting, which is kept here for its calls. */
    struct error *bad_settings;

    /* Optional. Removes the other server's flags from the command line. */
    int (*take_flags)(struct strings *args, struct error *err);
    bool (*serves_http)(void); /* Optional. Whether those ask for that. */
    /* Between cubby's flags and settings_load(). `options` are the command's, as NAME=VALUE. */
    int (*translate)(struct settings *settings, struct strings *options, struct error *err);
    /* After settings_load(): the other server's defaults, for whatever nobody set. */
    int (*complete)(struct settings *settings, struct error *err);
};

extern const struct profile profile_llm, profile_code, profile_computer, profile_vm;

/* The profile that a command line names with --profile, or NULL. */
const struct profile *profile_named_in(const struct strings *args);

/* settings_load(), with the profile's hooks around it. */
int profile_load_settings(const struct profile *profile, struct settings *settings,
                          struct strings *options, struct error *err);

/* The toolset of the profile with this name, or cubby's own for NULL. NULL on failure. */
const struct toolset *profile_choose(const char *name, struct error *err);

/* Reading other servers' variables, and making cubby's settings of them. */

/* What stands for a time limit that the other server does not have. */
#define NO_LIMIT_MS (365 * DAY_MS)

/* A variable's value as an absolute path, for the caller to free. NULL if it is unset or empty. */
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

/* The images that the other servers promise, where the operator has named none. */

/* The first of `names`, which end at NULL, that is among cubby's own images. NULL means the
 * settings' image: there is none, or the operator chose one, or the backend has its own. */
const char *images_first_present(const struct call *call, const char *const *names);

/* Debian, for the computer and vm-sandbox profiles. */

void debian_default_image(struct settings *settings);
const char *debian_choose(const struct call *call);
/* For a new sandbox: how to get Debian if it had to do without, or else NULL. */
const char *debian_advice(const struct call *call, const struct sandbox *sandbox);
/* Makes the home folder. */
int debian_set_up(struct sandbox *sandbox, const char *home, struct error *err);

/* Makes `name` the default for a backend that pulls images. */
void images_default(struct settings *settings, const char *name);
