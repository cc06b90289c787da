/* Changes as a patch in git's format. The comparing is done in a confined helper, with a limit on
 * its time, since the bytes are the sandbox's. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"
#include "confine/idmap.h"
#include "storage/project/changes.h"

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

/* What review needs of libgit2. It is loaded on first use, since linking it would slow every start
 * of cubby. Unlike git, it runs no hook, filter or monitor that a repository names. */

/* The index of the host repository that holds a folder, read on first use. */
struct tracked {
    char *folder; /* Absolute, and owned. */
    enum { TRACKED_UNREAD, TRACKED_NOTHING, TRACKED_LISTED, TRACKED_UNKNOWN } state;
    char *top;
    struct git_index *index;
};

void tracked_fini(struct tracked *tracked);

/* Whether git tracks the absolute `path` or anything in it. True if that cannot be found out. */
bool tracked_holds(struct tracked *tracked, const char *path);
