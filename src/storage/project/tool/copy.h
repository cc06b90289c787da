/* Writing a base's new layer. A folder is made in it only once something in that has changed. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "confine/idmap.h"
#include "link/wire.h"

struct copier {
    struct idmap ids;
    struct wire *progress;
    uint64_t bytes, told_ms, checked_bytes;
    bool wrote;
};

struct copy_folder {
    struct copy_folder *parent;
    const char *name;
    const struct stat *source;
    int fd; /* -1 until it has been made. */
};

/* These fail as system calls do. */

int copy_make_folder(struct copier *copier, struct copy_folder *folder);
/* Gives a folder that was made the mode and times of its source, and closes it. */
void copy_end_folder(struct copy_folder *folder);
/* From `from_fd`, or with -1 of `bytes`, which for a symlink are its target. */
int copy_file(struct copier *copier, struct copy_folder *folder, const char *name,
              const struct stat *source, int from_fd, struct buffer *bytes);
int copy_whiteout(struct copier *copier, struct copy_folder *folder, const char *name);
