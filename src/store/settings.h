/* The operator's settings. One table makes each a flag, a CUBBY_* variable and a key in
 * config.ini, in that order of precedence. */
#pragma once

#include "backend/container/settings.h"
#include "backend/fly/settings.h"
#include "backend/kubernetes/settings.h"
#include "backend/qemu/settings.h"
#include "backend/vmware/settings.h"
#include "base/error.h"
#include "base/strings.h"
#include "policy/network_policy.h"
#include "store/settings_desktop.h"
#include "store/settings_http.h"

#define MEMORY_MIN (32 * MIB)

struct settings {
    char *state_dir, *transfer_dir;
    char *debug_log;
    char *audit_log; /* NULL when off. */
    bool audit_commands;
    char *backend, *image;
    uint64_t user;                 /* An index of user_names, if it has a source. */
    uint64_t network, max_network; /* enum network_mode */
    struct strings allow_hosts, allow_private, web_ports, allow_images;
    struct strings secrets, allow_requests;
    struct strings download_hosts; /* No setting: it follows from `allow_hosts`. */
    uint64_t memory, max_memory, cpu_millis /* 0 for all */, pids, disk, max_sandboxes;
    uint64_t idle_ms, lifetime_ms, default_timeout_ms, max_timeout_ms, boot_timeout_ms;
    struct strings env, read, projects, hide, show;
    struct container_settings container;
    struct kubernetes_settings kubernetes;
    struct qemu_settings qemu;
    struct vmware_settings vmware;
    struct fly_settings fly;
    struct desktop_settings desktop;
    struct http_settings http;
    bool has_profile;   /* Its sandboxes then expire as those of the server that it replaces. */
    bool has_secrets;   /* Reading them may have left one in this process's memory. */
    char *sources[128]; /* By row: where the value came from, or NULL for the default. */
};

extern const char *const user_names[];

enum setting_type {
    SETTING_TEXT,
    SETTING_PATH,
    SETTING_SWITCH,
    SETTING_CHOICE,
    SETTING_COUNT,
    SETTING_CPUS,
    SETTING_SIZE,
    SETTING_DURATION,
};

struct setting {
    const char *name;
    enum setting_type type;
    size_t offset;
    const char *placeholder, *help;
    const char *initial;      /* Read like any other value. */
    const char *default_note; /* For the reference, where the default is computed. */
    uint64_t min, max;
    const char *const *choices;
    /* Makes it a list. These separate its items in a variable; "," also does in any source. */
    const char *separators;
    bool empty_is_strictest; /* A list whose flag may be empty, since that allows nothing. */
    bool restricts;          /* A list that an empty variable does not clear. */
    bool fixed;              /* A sandbox keeps the value that it was made with. */
    /* Optional. Checks one text or path. */
    int (*check)(const char *value, struct error *err);
};

#define SETTING_AT(member) .offset = offsetof(struct settings, member)
#define SETTING_FIXED(member) SETTING_AT(member), .fixed = true

/* These three serve any table of such rows, whose offsets are in `object`. */
enum setting_origin {
    FROM_FLAG,
    FROM_VARIABLE,
    FROM_FILE /* Where a path must not be relative. */
};
/* Replaces a value, or adds to a list. */
int setting_store(const struct setting *setting, void *object, const char *text,
                  enum setting_origin origin, struct error *err);
void setting_release(const struct setting *setting, void *object);
/* In any case, with "-" or "_" between words. */
bool setting_is_called(const struct setting *setting, const char *name);

/* The row at `index`, or NULL past the last. */
const struct setting *setting_at(size_t index);

/* NULL if there is none. */
const struct setting *setting_find(const char *name);

/* Start from a zeroed struct, give it the flags, and then call settings_load() for the rest. */
int settings_set_flag(struct settings *settings, const struct setting *setting, const char *value,
                      struct error *err);
/* The same for a value from elsewhere, which `source` names in messages. */
int settings_set_from(struct settings *settings, const struct setting *setting, const char *value,
                      const char *source, struct error *err);
int settings_load(struct settings *settings, struct error *err);
void settings_fini(struct settings *settings);

/* Where a setting came from, such as "CUBBY_MEMORY", or NULL if it has its default. */
const char *settings_source(const struct settings *settings, const char *name);

/* cubby's folder under an XDG base directory, for the caller to free. NULL with no home. */
char *settings_config_dir(void);
char *settings_home(void);

/* Adds the real paths that no grant may reveal: cubby's own files, and the session's sockets. */
void settings_private_paths(const struct settings *settings, struct strings *masks);

/* For settings.c: the defaults that depend on the host or on other settings, and the checks
 * between settings. */
int settings_complete(struct settings *settings, struct error *err);
