#include "backend/native/writable.h"

#include <linux/openat2.h>

#include "base/disk.h"
#include "base/file.h"
#include "base/tree.h"
#include "confine/mounts.h"

#define ENTRIES_MAX 2000000
#define COVERED_MAX 1000
#define INSIDE (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS)

struct search {
    int scratch_fd;
    size_t entries, covered;
    dev_t plain_device; /* The last one that was found to hold ordinary files. */
};

int writable_open(const char *real_path, struct error *err)
{
    /* The masks are compared by path, so the path must still have no link in it. */
    scoped_fd fd = file_open_resolved(AT_FDCWD, real_path, O_PATH, RESOLVE_NO_SYMLINKS);
    int tree_fd = fd < 0 ? -1 : sys_open_tree(fd, "", OPEN_TREE_CLONE | AT_RECURSIVE);
    return tree_fd < 0 ? fail(err, errno, "cannot open it: %m") : tree_fd;
}

static bool is_mount_point(int fd)
{
    struct statx facts;
    return statx(fd, "", AT_EMPTY_PATH, 0, &facts) == 0 &&
           facts.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

int writable_pin(int tree_fd, const char *path, struct error *err)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        scoped_free char *folder = xstrndup(path, (size_t)(slash - path));
        scoped_fd fd = file_open_resolved(tree_fd, folder, O_PATH, INSIDE);
        if (fd < 0 || (!is_mount_point(fd) && mount_bind_tree(fd, fd) < 0))
            return fail(err, errno, "cannot hold '%.600s' in place: %m", folder);
    }
    return 0;
}

/* With something empty and read-only. */
static int cover(int scratch_fd, int target_fd, bool folder)
{
    scoped_fd blank_fd = mount_point(scratch_fd, folder ? "blank-folder" : "blank-file", folder);
    return blank_fd < 0 ? -1 : mount_bind_read_only(blank_fd, target_fd);
}

static int cover_mask(const struct show *show, int tree_fd, const char *mask, const char *rest,
                      struct error *err)
{
    /* A file would not stay covered: cubby replaces its log, and an editor the tokens. */
    scoped_fd fd = file_open_resolved(tree_fd, rest, O_PATH | O_DIRECTORY, INSIDE);
    if (fd < 0)
        return fail(err, EPERM,
                    "%.600s is cubby's own, and cannot be hidden inside a writable grant; move it, "
                    "or grant a folder that does not hold it",
                    mask);
    if (writable_pin(tree_fd, rest, err) < 0)
        return error_result(err);
    fd_replace(&fd, file_open_resolved(tree_fd, rest, O_PATH | O_DIRECTORY, INSIDE));
    if (fd < 0 || cover(show->scratch_fd, fd, true) < 0)
        return fail(err, errno, "cannot hide %.600s: %m", mask);
    return 0;
}

static int cover_masks(const struct show *show, int tree_fd, const char *real_path,
                       struct error *err)
{
    scoped_strings masks = { 0 }, covered = { 0 };
    strings_extend(&masks, show->masks);
    strings_sort(&masks);
    for (size_t i = 0; i < masks.count; i++) {
        const char *rest = path_beneath(masks.items[i], real_path);
        for (size_t j = 0; j < covered.count; j++)
            if (path_beneath(masks.items[i], covered.items[j]))
                rest = NULL;
        if (!rest)
            continue;
        if (cover_mask(show, tree_fd, masks.items[i], rest, err) < 0)
            return error_result(err);
        strings_add(&covered, masks.items[i]);
    }
    return 0;
}

/* With a device that cannot be opened. An empty file would be taken for the real one's contents,
 * and committed or copied as such. */
static int cover_with_refusal(int scratch_fd, int target_fd)
{
    if (mknodat(scratch_fd, "refusal", S_IFCHR, 0) < 0 && errno != EEXIST)
        return -1;
    scoped_fd device_fd = openat(scratch_fd, "refusal", O_PATH | O_CLOEXEC);
    return device_fd < 0 ? -1 : mount_bind_read_only(device_fd, target_fd);
}

static int cover_credential(int scratch_fd, int tree_fd, const char *path, struct error *err)
{
    struct stat found;
    scoped_fd fd = file_open_resolved(tree_fd, path, O_PATH, INSIDE);
    if (fd < 0 && errno == ENOENT) /* Gone, or inside what is covered already. */
        return 0;
    /* Or the box could move its folder deeper than the next start searches. */
    if (writable_pin(tree_fd, path, err) < 0)
        return error_result(err);
    fd_replace(&fd, file_open_resolved(tree_fd, path, O_PATH, INSIDE));
    if (fd < 0 || fstat(fd, &found) < 0 ||
        (S_ISDIR(found.st_mode) ? cover(scratch_fd, fd, true)
                                : cover_with_refusal(scratch_fd, fd)) < 0)
        return fail(err, errno, "cannot hide '%.600s': %m", path);
    return 0;
}

/* A write through a shared mapping leaves these bits on. */
static bool is_set_id(const struct stat *file)
{
    return S_ISREG(file->st_mode) && file->st_mode & (S_ISUID | S_ISGID);
}

/* A folder that we cannot list, though the box could enter it or, as its owner, open it up. */
static bool is_unexamined(const struct tree_entry *entry)
{
    return S_ISDIR(entry->stat.st_mode) &&
           faccessat(entry->dir_fd, entry->name, R_OK | X_OK, AT_EACCESS) < 0 && errno == EACCES &&
           (entry->stat.st_uid == geteuid() ||
            faccessat(entry->dir_fd, entry->name, X_OK, AT_EACCESS) == 0);
}

static int visit(void *user, const struct tree_entry *entry, struct error *err)
{
    struct search *search = user;
    mode_t mode = entry->stat.st_mode;
    bool special = S_ISSOCK(mode) || S_ISFIFO(mode) || is_unexamined(entry);
    bool set_id = is_set_id(&entry->stat);
    if (++search->entries > ENTRIES_MAX)
        return fail(err, E2BIG, "it has more than %d entries to examine; grant a smaller folder",
                    ENTRIES_MAX);
    if (!special && !set_id && (S_ISLNK(mode) || entry->stat.st_dev == search->plain_device))
        return TREE_CONTINUE;
    scoped_fd fd = openat(entry->dir_fd, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return TREE_SKIP;
    if (!special && !set_id && disk_holds_plain_files(fd)) {
        search->plain_device = entry->stat.st_dev;
        return TREE_CONTINUE;
    }
    if (++search->covered > COVERED_MAX)
        return fail(err, E2BIG,
                    "it has more than %d sockets, FIFOs and set-id files; grant a smaller folder",
                    COVERED_MAX);
    if ((set_id ? mount_bind_read_only(fd, fd) : cover(search->scratch_fd, fd, S_ISDIR(mode))) < 0)
        return fail(err, errno, "cannot cover '%.600s': %m", entry->path);
    return TREE_SKIP;
}

int writable_mount(const struct show *show, const struct strings *credentials, int tree_fd,
                   const char *real_path, int target_fd, struct error *err)
{
    struct stat top;
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV };
    if (show_check(show->masks, tree_fd, real_path, err) < 0)
        return error_result(err);
    if (fstat(tree_fd, &top) < 0 || sys_mount_setattr(tree_fd, AT_RECURSIVE, &attributes) < 0 ||
        sys_move_mount(tree_fd, target_fd) < 0)
        return fail(err, errno, "cannot mount it: %m");
    if (is_set_id(&top))
        return fail(err, EPERM, "it is a set-id file, which no sandbox may change");
    if (!S_ISDIR(top.st_mode))
        return 0;
    if (cover_masks(show, tree_fd, real_path, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < credentials->count; i++) {
        const char *rest = path_beneath(credentials->items[i], real_path);
        if (rest && cover_credential(show->scratch_fd, tree_fd, rest, err) < 0)
            return error_result(err);
    }
    /* With the box's own rights, so that it sees all that the box could list. */
    struct search search = { .scratch_fd = show->scratch_fd, .plain_device = top.st_dev };
    const struct tree_visitor visitor = { .enter = visit, .user = &search, .lenient = true };
    return tree_walk(tree_fd, ".", &visitor, err);
}
