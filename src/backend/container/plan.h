/* What `record->box` holds for a container, and the names that follow from it. */
#pragma once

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
