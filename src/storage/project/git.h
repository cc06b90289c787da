/* What review needs of libgit2. It is loaded on first use, since linking it would slow every start
 * of cubby. Unlike git, it runs no hook, filter or monitor that a repository names. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

int git_load(struct error *err);

/* Appends the part of a patch that follows a file's header, if the bytes differ. Needs git_load().
 */
int git_append_hunks(struct buffer *out, const struct buffer *before, const struct buffer *after,
                     bool binary, struct error *err);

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
