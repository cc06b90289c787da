/* Whole small files and folders, relative to a directory descriptor.
 * Everything here fails as a system call does: -1 (or NULL), with errno set. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "base/strings.h"

/* Appends the file to `out`. More than `limit` bytes is EFBIG. */
int file_read(int dir_fd, const char *path, size_t limit, struct buffer *out);

/* Creates or truncates. */
int file_write(int dir_fd, const char *path, const void *data, size_t size, mode_t mode);

/* Writes to a file that must exist, as in /proc or a cgroup. */
int file_put(int dir_fd, const char *path, const char *text);

/* Replaces `name` atomically, with mode 0600. The caller keeps other writers away.
 * With `durable`, the change has reached the disk on return. */
int file_replace(int dir_fd, const char *name, const void *data, size_t size, bool durable);

/* The number after `key` at the start of a line, as in /proc's files; `missing` without one. */
uint64_t text_number_after(const char *text, const char *key, uint64_t missing);

/* The target of a symbolic link, for the caller to free. */
char *file_read_link(int dir_fd, const char *path);

/* openat2() with RESOLVE_ flags. Close-on-exec. */
int file_open_resolved(int dir_fd, const char *path, int flags, uint64_t resolve);

/* Opens a folder for reading, not through a final link. */
int folder_open(int dir_fd, const char *path);

/* Opens a folder, first making it and its parents where missing. */
int folder_make(int dir_fd, const char *path, mode_t mode);

/* The same, with every step held to the RESOLVE_ flags. */
int folder_make_resolved(int dir_fd, const char *path, mode_t mode, uint64_t resolve);

/* Adds the names in a folder, without "." and "..", in no order. */
int folder_list(int dir_fd, struct strings *names);

/* For rebuilding a folder that lies in an overlay's layers. */

/* Gives `to_fd` the owner, mode and times in `from`, and the extended attributes of `from_fd` in
 * place of its own. The overlay's own attributes are left alone. Fails as a system call does. */
int folder_copy_attributes(int from_fd, const struct stat *from, int to_fd);
