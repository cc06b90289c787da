#include "storage/layers/delta.h"

#include <limits.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

#include "base/disk.h"
#include "base/file.h"
#include "base/tree.h"
#include "storage/layers/layers.h"
#include "storage/layers/overlay.h"
#include "storage/layers/usage.h"

/* A file's clock is coarse, so one that changed this lately could change again unseen. */
#define RECENT_NS 20000000
#define NS_PER_SECOND 1000000000

/* In a list, its name follows it. */
struct item {
    uint64_t inode, changed_ns; /* The time is 0 if the next copy must not trust it. */
    uint32_t depth;
    uint16_t name_length;
    uint8_t folder, opaque;
};

struct linked {
    ino_t inode;
    char *path;
};

struct delta {
    FILE *old, *new;
    struct item next; /* Of the old list. Its depth is 0 at the end. */
    char next_name[NAME_MAX + 1];
    /* The folders on the way to the entry in hand. The target has the first `made`, up to `at`. */
    struct strings way;
    size_t made;
    int target_fd, at;
    void *linked;
    uint64_t room, began_ns;
};

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static void read_item(struct delta *delta)
{
    struct item *next = &delta->next;
    if (!delta->old || fread(next, sizeof *next, 1, delta->old) != 1 ||
        next->name_length > NAME_MAX ||
        fread(delta->next_name, next->name_length, 1, delta->old) != 1)
        *next = (struct item){ 0 };
    delta->next_name[next->name_length] = '\0';
}

static void skip_below(struct delta *delta, size_t depth)
{
    while (delta->next.depth > depth)
        read_item(delta);
}

/* The functions that return an int with no `err` fail as system calls do. */

static int spend(struct delta *delta, uint64_t bytes)
{
    if (bytes > delta->room) {
        errno = EDQUOT;
        return -1;
    }
    delta->room -= bytes;
    return 0;
}

static int make_way(struct delta *delta)
{
    for (; delta->made < delta->way.count; delta->made++) {
        const char *name = delta->way.items[delta->made];
        if (spend(delta, DISK_ENTRY_BYTES) < 0 || mkdirat(delta->at, name, 0700) < 0)
            return -1;
        fd_replace(&delta->at, folder_open(delta->at, name));
    }
    return delta->at < 0 ? -1 : 0;
}

static int white_out(struct delta *delta, const char *name)
{
    return make_way(delta) < 0 || overlay_mark_copied_up(delta->at) < 0
               ? -1
               : overlay_add_whiteout(delta->at, name);
}

/* Of the old entries at `depth` that come before `name`, or with NULL of all that are left. */
static int note_deleted(struct delta *delta, size_t depth, const char *name)
{
    while (delta->next.depth == depth && (!name || strcmp(delta->next_name, name) < 0)) {
        if (white_out(delta, delta->next_name) < 0)
            return -1;
        read_item(delta);
        skip_below(delta, depth);
    }
    return 0;
}

static int copy_data(struct delta *delta, int from, int to, off_t size)
{
    for (off_t at = 0, end; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        if ((end = lseek(from, at, SEEK_HOLE)) < 0 || spend(delta, (uint64_t)(end - at)) < 0)
            return -1;
        /* A job that met a limit was killed, and may have cut the file short. */
        for (off_t to_at = at, copied = 1; at < end && copied;)
            if ((copied = copy_file_range(from, &at, to, &to_at, (size_t)(end - at), 0)) < 0)
                return -1;
    }
    return errno == ENXIO ? ftruncate(to, size) : -1;
}

/* A write through a mapping changes no time, if it is to a page that was written before. */
static bool may_change_unseen(int fd)
{
    if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
        return fcntl(fd, F_SETLEASE, F_UNLCK) < 0;
    /* Another user's file gives no lease. Once it is on the disk, the next write counts again. */
    return errno != EACCES || fdatasync(fd) < 0;
}

static int copy_file(struct delta *delta, const struct tree_entry *entry, struct item *item)
{
    scoped_fd from =
        openat(entry->dir_fd, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (from < 0)
        return -1;
    if (may_change_unseen(from))
        item->changed_ns = 0;
    if (entry->stat.st_nlink > 1) {
        struct linked *own = xalloc(sizeof *own);
        *own = (struct linked){ entry->stat.st_ino, xstrdup(entry->path) };
        const struct linked *first =
            *(struct linked **)tsearch(own, &delta->linked, file_compare_inodes);
        if (first != own) {
            free(own->path);
            free(own);
            if (linkat(delta->target_fd, first->path, delta->at, entry->name, 0) == 0)
                return 0;
        }
    }
    scoped_fd to = openat(delta->at, entry->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0 || copy_data(delta, from, to, entry->stat.st_size) < 0 ||
        (overlay_is_copied_up(from) && overlay_mark_copied_up(to) < 0))
        return -1;
    return folder_copy_attributes(from, &entry->stat, to);
}

static int copy_entry(struct delta *delta, const struct tree_entry *entry, struct item *item)
{
    const struct stat *from = &entry->stat;
    const char *name = entry->name;
    if (overlay_is_whiteout(from))
        return white_out(delta, name);
    if (make_way(delta) < 0 || spend(delta, DISK_ENTRY_BYTES) < 0)
        return -1;
    if (S_ISREG(from->st_mode))
        return copy_file(delta, entry, item);
    scoped_free char *target = S_ISLNK(from->st_mode) ? file_read_link(entry->dir_fd, name) : NULL;
    if ((target ? symlinkat(target, delta->at, name) : mknodat(delta->at, name, from->st_mode, 0)) <
            0 ||
        fchownat(delta->at, name, from->st_uid, from->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return utimensat(delta->at, name, (struct timespec[]){ from->st_atim, from->st_mtim },
                     AT_SYMLINK_NOFOLLOW);
}

static int enter_folder(struct delta *delta, const struct tree_entry *entry,
                        const struct item *item, const struct item *old, bool same)
{
    /* Then nothing beneath may show through, so all of it is copied. */
    bool covers = old->depth ? !old->folder || (item->opaque && !old->opaque) : item->opaque;
    strings_add(&delta->way, entry->name);
    if (covers)
        skip_below(delta, entry->depth);
    if (same && !covers)
        return 0;
    return make_way(delta) < 0 || (covers && overlay_make_opaque(delta->at) < 0) ? -1 : 0;
}

static int enter(void *user, const struct tree_entry *entry, struct error *err)
{
    struct delta *delta = user;
    if (!entry->depth)
        return TREE_CONTINUE;
    if (entry->depth == 1 && text_index(LAYER_PARTS, entry->name) < 0)
        return TREE_SKIP;
    scoped_fd folder = S_ISDIR(entry->stat.st_mode) ? folder_open(entry->dir_fd, entry->name) : -1;
    struct item old = { 0 },
                item = { entry->stat.st_ino,           nanoseconds(entry->stat.st_ctim),
                         (uint32_t)entry->depth,       (uint16_t)strlen(entry->name),
                         S_ISDIR(entry->stat.st_mode), folder >= 0 && overlay_is_opaque(folder) };
    int result = note_deleted(delta, entry->depth, entry->name);
    if (delta->next.depth == entry->depth && text_equal(delta->next_name, entry->name)) {
        old = delta->next;
        read_item(delta);
    }
    bool same = old.depth && old.inode == item.inode && old.changed_ns == item.changed_ns;
    if (!item.folder)
        skip_below(delta, entry->depth);
    if (result == 0)
        result = item.folder ? enter_folder(delta, entry, &item, &old, same)
                 : same      ? 0
                             : copy_entry(delta, entry, &item);
    if (item.changed_ns + RECENT_NS > delta->began_ns)
        item.changed_ns = 0;
    if (result < 0 || fwrite(&item, sizeof item, 1, delta->new) != 1 ||
        fwrite(entry->name, item.name_length, 1, delta->new) != 1)
        return fail(err, errno, "cannot copy '%.300s': %m", entry->path);
    return TREE_CONTINUE;
}

static int leave(void *user, const struct tree_entry *entry, struct error *err)
{
    struct delta *delta = user;
    if (!entry->depth)
        return 0;
    if (note_deleted(delta, entry->depth + 1, NULL) < 0)
        return fail(err, errno, "cannot copy '%.300s': %m", entry->path);
    if (delta->made == delta->way.count) {
        scoped_fd from = folder_open(entry->dir_fd, entry->name);
        scoped_fd done = fd_move(&delta->at);
        delta->at = folder_open(done, "..");
        delta->made--;
        if (from < 0 || delta->at < 0 || folder_copy_attributes(from, &entry->stat, done) < 0)
            return fail(err, errno, "cannot copy '%.300s': %m", entry->path);
    }
    delta->way.count--;
    free(take(delta->way.items[delta->way.count]));
    return 0;
}

static void linked_free(void *item)
{
    free(((struct linked *)item)->path);
    free(item);
}

static int copy_changes(struct helper_task *task, struct error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    umask(0);
    signal(SIGIO, SIG_IGN);
    struct delta delta = { .old = task->fd_count > DELTA_OLD_LIST
                                      ? fdopen(task->fds[DELTA_OLD_LIST], "r")
                                      : NULL,
                           .new = fdopen(task->fds[DELTA_NEW_LIST], "w"),
                           .target_fd = task->fds[DELTA_TARGET],
                           .at = folder_open(task->fds[DELTA_TARGET], "."),
                           .room = message_number(&task->request, FIELD_SIZE),
                           .began_ns = nanoseconds(now) };
    read_item(&delta);
    int result = delta.new ? tree_walk(task->fds[DELTA_UPPER], ".",
                                       &(struct tree_visitor){ enter, leave, &delta }, err)
                           : fail(err, errno, "cannot list the files: %m");
    if (delta.old && ferror(delta.old))
        result = fail(err, EIO, "cannot read the last checkpoint's list of files");
    if (delta.old)
        fclose(delta.old);
    if (delta.new &&fclose(delta.new) != 0 && result == 0)
        result = fail(err, errno, "cannot list the files: %m");
    strings_fini(&delta.way);
    tdestroy(delta.linked, linked_free);
    return result;
}

const struct helper_job helper_job_delta = { "delta", copy_changes };
