/* Reading, listing and deleting. */
#include "guest/files.h"

#include "base/file.h"
#include "base/tree.h"
#include "link/transfer.h"

#define READ_MAX (MESSAGE_MAX - 64 * KIB)

int files_open_regular(const char *path, struct error *err)
{
    struct stat file;
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if ((fd < 0 && errno != ENXIO) || (fd < 0 ? stat(path, &file) : fstat(fd, &file)) < 0)
        return fail(err, errno, "cannot read '%.300s': %m", path);
    if (S_ISDIR(file.st_mode))
        return fail(err, EISDIR, "'%.300s' is a folder; list it instead", path);
    if (!S_ISREG(file.st_mode) || fd < 0)
        return fail(err, EINVAL, "'%.300s' is a FIFO, socket or device, not a regular file", path);
    return fd_move(&fd);
}

int files_read(struct task *task, struct error *err)
{
    scoped_fd fd = files_open_regular(task->path, err);
    if (fd < 0)
        return fd;
    uint64_t offset = message_number(task->request, FIELD_OFFSET);
    size_t wanted = MIN(message_number(task->request, FIELD_MAX_BYTES), READ_MAX);
    /* Files in /proc have no size, so one byte more tells whether there is more. */
    scoped_free char *data = xalloc(wanted + 1);
    struct stat file;
    ssize_t got = -1;
    if (fstat(fd, &file) < 0 || (offset && lseek(fd, (off_t)offset, SEEK_SET) < 0) ||
        (got = fd_read_all(fd, data, wanted + 1)) < 0)
        return fail(err, errno, "cannot read '%.300s': %m", task->path);
    message_add_bytes(&task->reply, FIELD_DATA, data, MIN((size_t)got, wanted));
    message_add_number(&task->reply, FIELD_TRUNCATED, (size_t)got > wanted);
    message_add_number(&task->reply, FIELD_SIZE,
                       MAX((uint64_t)file.st_size, got ? offset + (uint64_t)got : 0));
    return 0;
}

int files_stream(struct task *task, struct error *err)
{
    static char block[256 * KIB];
    scoped_buffer message = { 0 };
    scoped_fd fd = files_open_regular(task->path, err);
    if (fd < 0)
        return fd;
    for (ssize_t got; (got = fd_read_all(fd, block, sizeof block));) {
        if (got < 0)
            return fail(err, errno, "cannot read '%.300s': %m", task->path);
        message_begin(&message, FILE_DATA);
        message_add_bytes(&message, FIELD_DATA, block, (size_t)got);
        if (wire_send(&task->wire, &message, err) < 0)
            return error_result(err);
    }
    return 0;
}

bool files_is_bulk_folder(int dir_fd, const char *name)
{
    if (text_index(WORDS(".git", ".hg", ".svn", "node_modules", "site-packages", "__pycache__",
                         ".tox", ".gradle", ".pnpm-store"),
                   name) >= 0)
        return true;
    scoped_fd fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return faccessat(fd, "pyvenv.cfg", F_OK, 0) == 0 || faccessat(fd, "CACHEDIR.TAG", F_OK, 0) == 0;
}

struct listing {
    struct task *task;
    size_t count;
    struct strings next; /* The folders of the next level. */
};

static void listing_fini(struct listing *listing)
{
    strings_fini(&listing->next);
}

static int send_entry(struct task *task, const char *path, const struct stat *entry,
                      struct error *err)
{
    scoped_buffer message = { 0 };
    message_begin(&message, FILE_ENTRY);
    message_add_text(&message, FIELD_PATH, path);
    message_add_number(&message, FIELD_MODE, entry->st_mode);
    message_add_number(&message, FIELD_SIZE,
                       S_ISDIR(entry->st_mode) ? 0 : (uint64_t)entry->st_size);
    return wire_send(&task->wire, &message, err);
}

/* 1 once the listing is full. A folder that cannot be read is shown as empty. */
static int list_folder(struct listing *listing, const char *folder, struct error *err)
{
    scoped_fd fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    scoped_strings names = { 0 };
    folder_list(fd, &names);
    strings_sort(&names);
    const char *slash = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (size_t i = 0; i < names.count; i++) {
        struct stat entry;
        if (fstatat(fd, names.items[i], &entry, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (listing->count++ == FILE_LIST_MAX)
            return 1;
        /* A bare "~" would name the home folder in the next call. */
        bool bare = text_equal(folder, ".") && !text_equal(names.items[i], "~");
        scoped_free char *path =
            bare ? xstrdup(names.items[i]) : xformat("%s%s%s", folder, slash, names.items[i]);
        if (send_entry(listing->task, path, &entry, err) < 0)
            return error_result(err);
        if (S_ISDIR(entry.st_mode) && message_number(listing->task->request, FIELD_SHALLOW) &&
            files_is_bulk_folder(fd, names.items[i]))
            message_add_number(&listing->task->reply, FIELD_SHALLOW, true);
        else if (S_ISDIR(entry.st_mode))
            strings_adopt(&listing->next, take(path));
    }
    return 0;
}

/* Level by level, so that one huge folder does not hide its neighbours. */
int files_list(struct task *task, struct error *err)
{
    struct stat top;
    if (lstat(task->path, &top) < 0)
        return fail(err, errno, "cannot list '%.300s': %m", task->path);
    if (!S_ISDIR(top.st_mode))
        return send_entry(task, task->path, &top, err);
    scoped(listing_fini) struct listing listing = { .task = task };
    strings_add(&listing.next, task->path);
    int full = 0;
    for (uint64_t depth = message_number(task->request, FIELD_DEPTH); depth && !full; depth--) {
        scoped_strings level = listing.next;
        listing.next = (struct strings){ 0 };
        for (size_t i = 0; i < level.count && !full; i++)
            full = list_folder(&listing, level.items[i], err);
    }
    message_add_number(&task->reply, FIELD_TRUNCATED, full > 0);
    return MIN(full, 0);
}

static bool is_same_folder(const struct stat *entry, const char *path)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_ino == entry->st_ino &&
           other.st_dev == entry->st_dev;
}

struct target {
    int dir_fd;
    char *name;
    struct stat stat;
};

static void target_fini(struct target *target)
{
    fd_drop(&target->dir_fd);
    free(target->name);
}

/* 1 if `path` exists. A trailing slash does not make a link count as its folder. */
static int find_target(const char *path, struct target *target, struct error *err)
{
    scoped_free char *parent = NULL;
    path_split(path, &parent, &target->name);
    target->dir_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (target->dir_fd >= 0 &&
        fstatat(target->dir_fd, target->name, &target->stat, AT_SYMLINK_NOFOLLOW) == 0)
        return 1;
    if (errno == ENOENT || errno == ENOTDIR)
        return 0;
    return fail(err, errno, "cannot delete '%.300s': %m", path);
}

static int check_deletable(const char *path, bool recursive, struct error *err)
{
    scoped(target_fini) struct target target = { .dir_fd = -1 };
    int found = find_target(path, &target, err);
    if (found <= 0 || !S_ISDIR(target.stat.st_mode))
        return MIN(found, 0);
    if (is_same_folder(&target.stat, WORKSPACE) || is_same_folder(&target.stat, "/"))
        return fail(err, EPERM, "'%.300s' is " WORKSPACE " or holds it; delete what is inside",
                    path);
    if (!path_is_name(target.name))
        return fail(err, EINVAL, "'%.300s' ends in '.' or '..'; name the folder itself", path);
    scoped_fd fd = recursive ? -1 : folder_open(target.dir_fd, target.name);
    scoped_strings names = { 0 };
    if (fd >= 0 && folder_list(fd, &names) == 0 && names.count)
        return fail(err, ENOTEMPTY, "the folder '%.300s' is not empty; set recursive to delete it",
                    path);
    return 0;
}

int files_delete(struct task *task, struct error *err)
{
    scoped_strings paths = { 0 };
    message_list(task->request, FIELD_PATH, &paths);
    if (task_lock(task, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < paths.count; i++)
        if (check_deletable(paths.items[i], message_number(task->request, FIELD_RECURSIVE), err) <
            0)
            return error_result(err);
    for (size_t i = 0; i < paths.count; i++) {
        scoped(target_fini) struct target target = { .dir_fd = -1 };
        int found = find_target(paths.items[i], &target, err);
        if (found < 0 || (found && tree_remove(target.dir_fd, target.name, err) < 0))
            return fail_context(err, "stopped at '%.200s', after %zu of the paths", paths.items[i],
                                i);
        message_add_text(&task->reply, found ? FIELD_PATH : FIELD_MISSING, paths.items[i]);
    }
    return 0;
}

/* The guest's end of a copy. */

static int lock_for_commit(void *task, struct error *err)
{
    return task_lock(task, err);
}

static struct transfer transfer_for(struct task *task)
{
    /* On a temporary sandbox's file system, syncing does nothing and costs nothing. */
    return (struct transfer){ .wire = &task->wire,
                              .max_bytes = message_number(task->request, FIELD_MAX_BYTES),
                              .journal_fd = task->journal_fd,
                              .durable = true,
                              .before_commit = lock_for_commit,
                              .user = task };
}

int files_copy_in(struct task *task, struct error *err)
{
    struct transfer transfer = transfer_for(task);
    const char *file_name = message_text(task->request, FIELD_NAME);
    scoped_free char *parent = NULL, *name = NULL;
    struct stat found;
    if (!*task->path || !file_name)
        return fail(err, EINVAL, "the destination is empty");
    if (task->path[strlen(task->path) - 1] == '/' ||
        (stat(task->path, &found) == 0 && S_ISDIR(found.st_mode))) {
        parent = xstrdup(task->path);
        name = xstrdup(".");
    } else {
        path_split(task->path, &parent, &name);
    }
    scoped_fd dir_fd = folder_make(AT_FDCWD, parent, 0755);
    if (dir_fd < 0)
        return fail(err, errno, "cannot make the folder '%.300s': %m", parent);
    if (transfer_receive(&transfer, dir_fd, name, file_name, err) < 0)
        return error_result(err);
    message_add_number(&task->reply, FIELD_COUNT, transfer.totals.files);
    message_add_number(&task->reply, FIELD_SIZE, transfer.totals.bytes);
    message_add_number(&task->reply, FIELD_SKIPPED, transfer.totals.skipped);
    return 0;
}

int files_copy_out(struct task *task, struct error *err)
{
    struct transfer transfer = transfer_for(task);
    scoped_fd fd = open(task->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail(err, errno == ENXIO ? EINVAL : errno, "%m");
    if (transfer_measure(&transfer, fd, err) < 0)
        return error_result(err);
    /* An error message in the middle of a file would be taken for its bytes, so just hang up. */
    int result = transfer_send(&transfer, fd, err);
    if (transfer.mid_file)
        _exit(1);
    return result;
}
