#include "guest/renames/renames.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "guest/renames/lift.h"

int renames_direct(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
    return (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, flags, (long)notify_own_mark());
}

/* One of a call's two paths, as we can reach it. NULL if the caller's memory is closed to us. */
static char *read_path(pid_t pid, int dir_fd, uint64_t address)
{
    char path[PATH_MAX];
    if (!notify_read_path(pid, address, path))
        return NULL;
    if (*path == '/')
        return xstrdup(path);
    return dir_fd == AT_FDCWD ? xformat("/proc/%d/cwd/%s", pid, path)
                              : xformat("/proc/%d/fd/%d/%s", pid, dir_fd, path);
}

static bool is_folder(const char *path)
{
    struct stat entry;
    return path && lstat(path, &entry) == 0 && S_ISDIR(entry.st_mode);
}

/* Not for a move to another file system, which would fail all the same. */
static void prepare(const char *path, const char *destination)
{
    scoped_free char *parent = NULL, *name = NULL, *new_parent = NULL, *new_name = NULL;
    struct stat here, there;
    struct statfs fs;
    path_split(path, &parent, &name);
    path_split(destination, &new_parent, &new_name);
    scoped_fd parent_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (path_is_name(name) && parent_fd >= 0 && fstatfs(parent_fd, &fs) == 0 &&
        fs.f_type == OVERLAYFS_SUPER_MAGIC && fstat(parent_fd, &here) == 0 &&
        stat(new_parent, &there) == 0 && here.st_dev == there.st_dev)
        lift_folder(parent_fd, name);
}

void renames_look_at(const struct seccomp_notif *call)
{
    const __u64 *args = call->data.args;
    pid_t pid = (pid_t)call->pid;
    bool plain = call->data.nr == NOTIFY_PLAIN_RENAME;
    bool exchange = call->data.nr == SYS_renameat2 && args[4] & RENAME_EXCHANGE;
    scoped_free char *from = read_path(pid, plain ? AT_FDCWD : (int)args[0], args[plain ? 0 : 1]);
    if (!exchange && !is_folder(from))
        return;
    scoped_free char *to = read_path(pid, plain ? AT_FDCWD : (int)args[2], args[plain ? 1 : 3]);
    if (to && is_folder(from))
        prepare(from, to);
    if (from && exchange && is_folder(to))
        prepare(to, from);
}
