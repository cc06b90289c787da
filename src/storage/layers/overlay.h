/* The marks in an overlay's layers, as it keeps them when mounted with `userxattr`. The last three
 * fail as system calls do. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* A deleted entry. */
bool overlay_is_whiteout(const struct stat *entry);
/* A folder that hides what the layers beneath have inside it. */
bool overlay_is_opaque(int dir_fd);
/* Opens a folder of one layer, or fails as a system call does. Sets `*opaque` if something on the
 * way hides what the layers beneath have at that path. */
int overlay_open_folder(int layer_fd, const char *path, bool *opaque);
/* It began in a lower layer. */
bool overlay_is_copied_up(int fd);

int overlay_add_whiteout(int dir_fd, const char *name);
int overlay_make_opaque(int dir_fd);
/* In a folder that only one layer has, whiteouts are listed as files unless it has this mark. */
int overlay_mark_copied_up(int dir_fd);
