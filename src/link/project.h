/* What passes on a GUEST_PROJECT channel, with which the host reads and writes the workspace of a
 * sandbox that has a project. Paths start at the workspace, and no symlink is followed. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"

#define PROJECT_ENTRIES_MAX 200000 /* In one folder. */

enum {
    /* FIELD_PATH. The answer has an errno as FIELD_CODE, and is followed by FIELD_SIZE bytes. */
    PROJECT_LIST = 52, /* Those are a project_entry and a name with its NUL, for each entry. */
    PROJECT_READ = 53, /* With FIELD_MAX_BYTES. For a symlink they are its target. */
    /* FIELD_PATH, the project_entry to make there as FIELD_DATA, and the one that must be there
     * now as FIELD_EXPECTED. The new entry's bytes follow. There is no answer. */
    PROJECT_PUT = 54,
    /* Answered with a FIELD_PATH for each PROJECT_PUT that found something else in its way. */
    PROJECT_FLUSH = 55,
};

/* Zero is nothing. Every machine that cubby runs on is little-endian. */
struct project_entry {
    uint64_t mode, size;
    uint64_t modified_ns; /* In a PROJECT_PUT, 0 is now. */
};

static inline uint64_t timespec_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline struct project_entry project_entry_of(const struct stat *found)
{
    return (struct project_entry){ found->st_mode, (uint64_t)found->st_size,
                                   timespec_ns(found->st_mtim) };
}

/* These fail as system calls do. */

/* Appends a folder's entries as PROJECT_LIST gives them. */
int project_list_folder(int folder_fd, struct buffer *out);
/* Appends a file's bytes or a symlink's target. ENOENT for anything else, and EFBIG past `limit`.
 */
int project_read_file(int top_fd, const char *path, uint64_t limit, struct buffer *out);
/* "" is the top. */
int project_open(int top_fd, const char *path, int flags);
