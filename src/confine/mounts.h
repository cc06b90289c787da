/* Making mounts by descriptor, inside a box's own mount namespace.
 * Everything here fails as a system call does. */
#pragma once

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/strings.h"

/* The system calls that mount by descriptor, which glibc wraps only from 2.36. */

#ifndef FSOPEN_CLOEXEC
#include <linux/mount.h>
#endif

static inline int sys_open_tree(int dir_fd, const char *path, unsigned flags)
{
    return (int)syscall(SYS_open_tree, dir_fd, path, flags | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
}

static inline int sys_mount_setattr(int mount_fd, unsigned flags, struct mount_attr *attributes)
{
    return (int)syscall(SYS_mount_setattr, mount_fd, "", flags | AT_EMPTY_PATH, attributes,
                        sizeof *attributes);
}

/* Attaches a detached mount on top of what `target_fd` refers to. */
static inline int sys_move_mount(int mount_fd, int target_fd)
{
    return (int)syscall(SYS_move_mount, mount_fd, "", target_fd, "",
                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

static inline int sys_fsopen(const char *type)
{
    return (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);
}

static inline int sys_fsconfig(int fs_fd, unsigned command, const char *key, const char *value)
{
    return (int)syscall(SYS_fsconfig, fs_fd, command, key, value, 0);
}

static inline int sys_fsmount(int fs_fd, unsigned attributes)
{
    return (int)syscall(SYS_fsmount, fs_fd, FSMOUNT_CLOEXEC, attributes);
}

/* Mounts a new file system on `target_fd` and returns its root. `options` are pairs of key and
 * value (NULL for a flag), and end with a NULL key. `attributes` are MOUNT_ATTR_ flags. */
int mount_new(int target_fd, const char *type, const char *const *options, unsigned attributes);

/* Binds what `source_fd` refers to, without the mounts beneath it, read-only. */
int mount_bind_read_only(int source_fd, int target_fd);

/* Binds it as it is, with the mounts beneath it. */
int mount_bind_tree(int source_fd, int target_fd);

struct overlay {
    const int *lower_fds; /* Top first. At least two if there is no upper. */
    size_t lower_count;
    int upper_fd, work_fd; /* -1 for a read-only overlay. */
    bool scratch;          /* Never sync, and never mount this upper again uncleaned. */
};

/* Mounts on `target_fd`. The caller opens the name again to get inside. */
int mount_overlay(const struct overlay *overlay, int target_fd);

/* Opens `path` within `root_fd` as a place to mount on, creating a folder or an empty file if
 * there is nothing. A link that the sandbox left on the way cannot lead out of the root. */
int mount_point(int root_fd, const char *path, bool folder);

/* Adds the path of every mount in this namespace. */
int mount_list(struct strings *paths);
