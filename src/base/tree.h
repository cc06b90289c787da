/* Walking and removing folder trees that somebody hostile may have made: any depth, any names.
 * No link is followed, and the number of open descriptors is bounded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "base/error.h"

struct tree_entry {
    int dir_fd; /* The folder that holds it. */
    const char *name;
    const char *path; /* From the top of the walk, whose own path is "". */
    size_t depth;     /* 0 for the top. */
    struct stat stat;
};

enum { TREE_CONTINUE = 0, TREE_SKIP = 1, TREE_STOP = 2 };

struct tree_visitor {
    /* Sees every entry, a folder before its contents, in name order. Returns a TREE_ value, or
     * fails. TREE_SKIP leaves a folder unread. */
    int (*enter)(void *user, const struct tree_entry *entry, struct error *err);
    /* Optional. Sees each folder that was not skipped again, after its contents. */
    int (*leave)(void *user, const struct tree_entry *entry, struct error *err);
    void *user;
    bool lenient; /* Treat a folder that cannot be read as empty. */
};

/* Walks `name` in `dir_fd`, which may be anything. An entry that vanishes is passed over; a
 * missing top is ENOENT. */
int tree_walk(int dir_fd, const char *name, const struct tree_visitor *visitor, struct error *err);

/* Removes `name`, whatever it is, opening up folders whose mode forbids that. A missing one is
 * no failure. The name "." empties `dir_fd`. */
int tree_remove(int dir_fd, const char *name, struct error *err);

/* Removes the folders at and beneath `name` that have no file in them. True if `name` is gone. */
bool tree_remove_empty(int dir_fd, const char *name);
