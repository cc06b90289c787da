#include "guest/renames/renames.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"

#define DEPTH_MAX 256

/* First every file is copied up where it lies. That is the slow part and the one that can fail,
 * and it changes nothing visible. Then the entries move into a new folder, which takes the name. */

/* Renaming onto a folder that is not empty always fails, and the overlay's own refusal comes
 * first. */
static bool is_pinned(int parent_fd, const char *name, const char *spare, int spare_fd)
{
    if (mkdirat(spare_fd, "filler", 0700) < 0)
        return false;
    bool pinned = renameat2(parent_fd, name, parent_fd, spare, 0) < 0 && errno == EXDEV;
    return unlinkat(spare_fd, "filler", AT_REMOVEDIR) == 0 && pinned;
}

static int copy_up(void *user, const struct tree_entry *entry, struct error *err)
{
    const struct stat *top = user;
    const struct timespec times[] = { entry->stat.st_atim, entry->stat.st_mtim };
    if (entry->depth > DEPTH_MAX ||
        (S_ISDIR(entry->stat.st_mode) && entry->stat.st_dev != top->st_dev))
        return fail(err, EXDEV, "too deep, or a mount");
    if (utimensat(entry->dir_fd, entry->name, times, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(err, errno, "%m");
    return TREE_CONTINUE;
}

/* Moves what is in one folder into another, which may have some of the same folders, and gives it
 * the attributes of the first. */
static int move_contents(int from_fd, int to_fd, unsigned depth)
{
    scoped_strings names = { 0 };
    struct stat from;
    if (depth > DEPTH_MAX || fstat(from_fd, &from) < 0 || folder_list(from_fd, &names) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (renameat2(from_fd, name, to_fd, name, RENAME_NOREPLACE) == 0 || errno == ENOENT)
            continue;
        scoped_fd inner = errno == EXDEV || errno == EEXIST ? folder_open(from_fd, name) : -1;
        struct stat folder;
        if (inner < 0 || fstat(inner, &folder) < 0)
            return -1;
        /* The attributes go on at once too, in case it all has to move back. */
        scoped_fd copy = folder_make(to_fd, name, 0700);
        if (copy < 0 || folder_copy_attributes(inner, &folder, copy) < 0 ||
            move_contents(inner, copy, depth + 1) < 0 || unlinkat(from_fd, name, AT_REMOVEDIR) < 0)
            return -1;
    }
    return folder_copy_attributes(from_fd, &from, to_fd);
}

/* Does nothing to a folder that can be renamed already. After a failure the folder has the same
 * contents as before, and the workload's call fails as it would have. */
static void lift_folder(int parent_fd, const char *name)
{
    struct error ignored;
    struct stat top;
    scoped_free char *spare = random_name(".cubby-rename-", 8);
    scoped_fd fd = folder_open(parent_fd, name);
    if (fd < 0 || fstat(fd, &top) < 0 || mkdirat(parent_fd, spare, 0700) < 0)
        return;
    scoped_fd spare_fd = folder_open(parent_fd, spare);
    const struct tree_visitor visitor = { .enter = copy_up, .user = &top };
    if (spare_fd >= 0 && is_pinned(parent_fd, name, spare, spare_fd) &&
        tree_walk(parent_fd, name, &visitor, &ignored) == 0 &&
        folder_copy_attributes(fd, &top, spare_fd) == 0) {
        if (move_contents(fd, spare_fd, 0) == 0 &&
            renameat2(parent_fd, spare, parent_fd, name, 0) == 0)
            return;
        move_contents(spare_fd, fd, 0);
    }
    unlinkat(parent_fd, spare, AT_REMOVEDIR);
}

/* One of a call's two paths, as we can reach it. NULL if the caller's memory is closed to us. */
static char *read_path(pid_t pid, int dir_fd, uint64_t address)
{
    char path[PATH_MAX];
    return notify_read_path(pid, address, path) ? notify_reach(pid, dir_fd, path) : NULL;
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
