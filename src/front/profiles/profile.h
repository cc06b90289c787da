/* Profiles: other servers' tools and settings, translated onto the sandbox API.
 *
 * A process serves one profile, whose folder keeps what it read at the start in static variables.
 * Its hooks run in the order given, before there are threads. */
#pragma once

#include "front/tools/toolset.h"

/* How the ids begin of sandboxes that are one profile's own, and that no other offers. */
#define CODE_SANDBOX_PREFIX "code-session-"   /* The rest is a hash of the session's id. */
#define LLM_LIBRARIES_PREFIX "llm-libraries-" /* These hold installed libraries. */

struct profile {
    const char *name;
    const char *server_name; /* The other server's own. */
    const struct toolset *toolset;
    bool outlived; /* As in struct context. */
    /* The exit codes for a malformed command line and for a bad setting, if not cubby's. */
    int usage_exit, setting_exit;
    /* If set, the server starts despite a bad setting, which is kept here for its calls. */
    struct error *bad_settings;

    /* Optional. Removes the other server's flags from the command line. */
    int (*take_flags)(struct strings *args, struct error *err);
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
