/* Files inside a sandbox. The guest does the work, so no path here means anything on the host.
 * A relative path starts in the workspace, and ~ is the home folder. */
#pragma once

#include "sandbox/sandbox.h"

struct file_to_write {
    const char *path;
    struct bytes content;
    int executable; /* 1 or 0 sets or clears the bits. -1 keeps those of a file that is there. */
};

/* Makes parents. Nothing is replaced until every file has been written. */
int files_write(struct sandbox *sandbox, const struct file_to_write *files, size_t count,
                struct error *err);

#define FILE_READ_MAX (3 * MIB)
#define FILE_LINES_BYTES_MAX (4 * GIB)

struct file_part {
    struct buffer data;
    uint64_t size; /* Of the whole file. */
    bool truncated;
};

void file_part_fini(struct file_part *part);
int files_read(struct sandbox *sandbox, const char *path, uint64_t offset, size_t max_bytes,
               struct file_part *part, struct error *err);

/* Finds where a line starts, counting from 1. EINVAL if the file has fewer. */
int files_find_line(struct sandbox *sandbox, const char *path, uint64_t line, uint64_t *offset,
                    struct error *err);

struct file_edit {
    const char *path;
    struct bytes old_text, new_text;
    bool replace_all;
};

/* Returns the number of replacements. `held_open` says that a process still writes to the file
 * that was replaced. */
int64_t files_edit(struct sandbox *sandbox, const struct file_edit *edit, bool *held_open,
                   struct error *err);

struct file_listing {
    struct listed_file {
        char *path;
        mode_t mode;
        uint64_t size;
    } items[FILE_LIST_MAX]; /* In order of path. */
    size_t count;
    bool truncated;
    bool shallow; /* Set it to leave git's and dependencies' folders unentered. It stays if any was.
                   */
};

void file_listing_fini(struct file_listing *listing);
/* A depth of 1 lists just the folder's own entries. */
int files_list(struct sandbox *sandbox, const char *path, unsigned depth,
               struct file_listing *listing, struct error *err);

/* Checks every path before it deletes any. */
int files_delete(struct sandbox *sandbox, const struct strings *paths, bool recursive,
                 struct strings *deleted, struct strings *missing, struct error *err);

/* For this folder alone. `path` may be NULL. */
void files_begin_request(const struct sandbox *sandbox, struct buffer *request, uint8_t type,
                         const char *path);
