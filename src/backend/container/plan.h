/* What `record->box` holds for a container, and the names that follow from it. */
#pragma once

#include "backend/backend.h"
#include "backend/container/engine.h"
#include "store/record.h"

#define PLAN_VERSION 1
#define SNAPSHOT_REPOSITORY "localhost/cubby-snapshot"

/* The texts are borrowed from the record. */
struct plan {
    const char *scope;
    const char *generation; /* Changes whenever the sandbox needs a new container. */
    const char *base;       /* The snapshot that the container is made from; NULL for the image. */
    bool has_volumes;       /* Some files lie in volumes, which a commit leaves out. */
    bool limits_disk, read_only;
    const json_t *options; /* As plan_options() gives them. */
    const json_t *address; /* Of the engine that it was made on (engine.h). */
    const char *key;       /* Tells this sandbox from every other, with this id or not. */
    char container[sizeof "cubby--" + SANDBOX_ID_MAX + 32];
};

/* Checks all that becomes a word of a command line, since the record may come from a label. */
int plan_read(const struct record *record, struct plan *plan, struct error *err);

/* Starts the record's `box`. */
void plan_begin(struct record *record, const struct settings *settings, bool image_has_volumes);
/* Makes a copy of another sandbox's `box` this one's own. */
void plan_set_apart(struct record *record);
/* Asks for a new container, made from a snapshot or (NULL) the image. */
void plan_renew(struct record *record, const char *base);

/* The operator's choices: read_only, dropped (capability bits), security_opts, flags, runtime. */
json_t *plan_options(const struct settings *settings);
/* As `permits` in struct backend. */
int plan_check_ceiling(const struct settings *settings, const struct record *record,
                       struct error *err);
/* The scope that these settings work in. The caller frees it. */
char *plan_scope(const struct settings *settings);

/* One sandbox's place on an engine: its plan, and what only this state directory knows of it, which
 * is kept in a file beside the record and never comes from a label. */

struct site {
    const struct record *record;
    int dir_fd;
    struct plan plan;
    struct engine engine; /* The one that it was made on, whatever the environment now says. */
    char *made;           /* The container that was last seen to exist, or NULL. */
    bool adopted;         /* Another state directory made it. */
    /* All that a record here has named. Nothing else is tidied away, since what this record does
     * not name may be newer work from another machine. */
    struct strings containers, snapshots;
};

/* `site` must be zeroed, and borrows the record. With a `dir_fd` of -1, the file is not read. */
int site_open(struct site *site, const struct record *record, int dir_fd, struct error *err);
void site_fini(struct site *site);
#define scoped_site scoped(site_fini) struct site

/* Adds what the record names to the lists, and writes the file. */
int site_save(struct site *site, struct error *err);
bool site_names_snapshot(const struct site *site, const char *snapshot);

/* True while the sandbox is being built, and is not yet in the store. */
bool site_is_draft(const struct site *site, const struct store *store);
/* True if the record's container has been made, so that its absence means that files were lost. */
bool site_was_made(const struct site *site);
/* Inspects the container. One of that name without our label is an error. */
int site_inspect(const struct site *site, json_t **container, struct error *err);
/* Ends the container's processes. ENOENT if there is no container. */
int site_halt(const struct site *site, struct error *err);
/* The failure for a container that was made and is not there. */
int site_fail_removed(const struct site *site, struct error *err);
