/* Finds a sandbox's changes by comparing its layers with the host's folder, and makes a patch of
 * them. The cost follows what the sandbox touched, not the size of the project. Both are done in
 * confined helpers, with a limit on their time, since the bytes are the sandbox's. */
#pragma once

#include "confine/helper.h"
#include "storage/project/changes.h"
#include "store/store.h"

#define SCAN_MAX_MS (5 * MINUTE_MS)

struct scan_options {
    struct strings paths; /* Borrowed. Only these, as paths_add() gives them; all if empty. */
    bool ignored;         /* Also what .gitignore covers. */
    bool first_only;      /* Stop at one change, and keep no bytes. */
};

/* Fails for a sandbox that has no project. */
int scan_check_project(const struct record *record, struct error *err);

/* The caller holds the sandbox's lock. The sandbox may be running. */
int scan_changes(const struct box_spec *spec, const struct scan_options *options,
                 struct changes *changes, struct error *err);

/* 1 if the sandbox has changes to its project that the host lacks, and 0 if it has none or no
 * project. A caller that is about to delete the sandbox treats a failure as 1. */
int review_has_unapplied(const struct box_spec *spec, struct error *err);

enum patch_style {
    PATCH_EXACT,
    PATCH_UTF8,     /* Also exact: a file that is not UTF-8 goes as binary. */
    PATCH_TERMINAL, /* For reading only: control characters as \xNN, and binary files by size. */
};

struct patch_request {
    const struct changes *changes;
    const struct idmap *ids;
    enum patch_style style;
    uint64_t max_bytes; /* A file whose part would pass this is left out whole. 0 for no limit. */
    int out_fd;
    /* For a patch that goes to the model: the project's path. A file is then left out if the
     * sandbox could not have read the host's version. */
    const char *readable_in;
};

/* Adds the paths that it leaves out to `left_out`. */
int patch_write(const struct patch_request *request, struct strings *left_out, struct error *err);

/* Between those and their helpers: the descriptors, the messages and a field. */

extern const struct helper_job helper_job_scan;
enum { SCAN_PROJECT, SCAN_SPOOL, SCAN_READER, SCAN_SANDBOX };
enum { PATCH_SPOOL, PATCH_OUT, PATCH_VIEW };
enum { REVIEW_CHANGE = 220, REVIEW_FOLDER, REVIEW_OMISSION, REVIEW_TRACKED, REVIEW_IGNORED };

/* As messages of the first three kinds, which changes_take() adds to a list again. */
int changes_send(struct wire *wire, const struct changes *changes, struct error *err);
int changes_take(struct changes *changes, const struct message *message, struct error *err);
