/* From an MCP registry record to an Agent Plugin. The record is not trusted: its text reaches a
 * file only through JSON or the functions in output.h, and never names one.
 * docs/reference/plugins.md has the rules. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"

#define PLUGIN_INPUT_MAX (32 * MIB)
#define PLUGIN_NAME_MAX 64

/* A registry record of any age, with the newest schema's keys. Text is "" where it is absent. */
struct listing {
    json_t *server, *official; /* The second is what the registry's API adds, or NULL. */
    const char *name, *title, *description, *version, *repository, *website;
    const json_t *tools; /* NULL if none were published. */
};

/* How a client starts or reaches the server. */
struct wiring {
    json_t *entry;        /* For mcp.json, or NULL if the record cannot be wired. */
    const json_t *source; /* The package or remote that it is from. */
    bool remote, by_engine, pinned, confined;
    /* Of { name, place, purpose, required, secret, preset? }, where place is variable, argument or
     * header. One with no preset is for a person to supply. */
    json_t *inputs;
    /* These three are Markdown. */
    struct strings notes;    /* Sentences about the entry. */
    struct strings refused;  /* Why other packages and remotes were not used. */
    struct strings steering; /* The launcher's arguments and variables that the record sets. */
};

struct plugin {
    const char *spec; /* "1.1.0" or "1.0.0". */
    char *name, *origin;
    struct listing listing;
    struct wiring wiring;
    struct strings grants; /* For `cubby wrap`, as words. */
    json_t *jobs;          /* The author's file, or NULL. */
    json_t *observed;      /* The report of `cubby wrap --json`, or NULL. */
    json_t *files;         /* Path to text. */
};

void plugin_fini(struct plugin *plugin);

/* listing.c */

/* `wanted` picks a record from a list, by name. It may be NULL if there is only one. */
int listing_read(struct listing *listing, const json_t *document, const char *wanted,
                 struct error *err);
/* "" unless the member is text. */
const char *member_text(const json_t *object, const char *key);
/* An http or https URL with no log-in, query, fragment or placeholder. */
bool url_is_plain(const char *url);

/* wiring.c */

/* `choice` counts packages and then remotes from 1. 0 takes the first that can be wired. */
int wiring_choose(struct wiring *wiring, const struct listing *listing, size_t choice,
                  struct error *err);
/* The words after `cubby wrap`. Fails unless the entry is a program that wrap can run. */
int wiring_wrap_arguments(const struct plugin *plugin, struct strings *words, struct error *err);
/* Makes the entry run `cubby wrap` with those words. */
int wiring_confine(struct plugin *plugin, struct error *err);

/* inputs.c */

/* Lists one input of the record in `wiring`. Returns what to write for it, for the caller to free,
 * or NULL if that is a secret or for a person to fill in. */
char *input_resolve(struct wiring *wiring, const json_t *input, const char *place);

/* jobs.c */
int plugin_check_jobs(const json_t *jobs, struct error *err);

/* inputs.c: runs the server under `cubby wrap`. `variables` are names to pass to it. */
int plugin_probe(struct plugin *plugin, const struct strings *variables, struct error *err);

/* These add to `files`. */
void plugin_add_manifests(struct plugin *plugin);
void plugin_add_skills(struct plugin *plugin);
void plugin_add_readme(struct plugin *plugin);
void plugin_add_limits(struct plugin *plugin);

/* manifest.c: a valid name from any text, "" if it has nothing to use. Skills have no dots. */
char *plugin_valid_name(const char *text, bool dots, size_t most);

/* limits.c: the "Where this stops" of the README and of each skill. */
void limits_print_stops(const struct plugin *plugin, struct buffer *page);

/* output.c */
void plugin_add_file(struct plugin *plugin, const char *path, struct buffer *text);
/* Fails for a folder that is not empty, unless `force`. */
int plugin_check_folder(const char *folder, bool force, struct error *err);
int plugin_write(const struct plugin *plugin, const char *folder, struct error *err);
