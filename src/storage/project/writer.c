#include "storage/project/writer.h"

#include <stdio.h>

#include "base/file.h"
#include "base/staging.h"
#include "base/tree.h"
#include "link/project.h"
#include "storage/project/host.h"

/* Up to this many files are flushed singly. More, and flushing the file system is quicker. */
#define FLUSHED_SINGLY_MAX 64

struct writer {
    const struct changes *changes;
    struct stat project;
    int journal_fd;
};

static bool is_deleted(const struct changes *changes, const char *path)
{
    const struct change *change = changes_find(changes, path);
    return change && !change->result.mode;
}

static int refuse_obstacle(const char *path, const char *obstacle, struct error *err)
{
    return fail(err, EEXIST,
                "'%.300s' cannot be written while the host has '%.300s'; name that too if the "
                "sandbox deleted it, or move it away",
                path, obstacle);
}

struct clearance {
    const struct changes *changes;
    const char *path;
};

static int check_leaves(void *user, const struct tree_entry *entry, struct error *err)
{
    const struct clearance *clearance = user;
    scoped_free char *path = xformat("%s/%s", clearance->path, entry->path);
    if (S_ISDIR(entry->stat.st_mode) || is_deleted(clearance->changes, path))
        return TREE_CONTINUE;
    return refuse_obstacle(clearance->path, path, err);
}

static int check_way(const struct changes *changes, const char *path, struct error *err)
{
    struct host_entry found;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        scoped_free char *folder = xstrndup(path, (size_t)(slash - path));
        if (host_look(changes->project_fd, folder, &found, err) < 0)
            return error_result(err);
        if (found.mode && !S_ISDIR(found.mode) && !is_deleted(changes, folder))
            return refuse_obstacle(path, folder, err);
    }
    if (host_look(changes->project_fd, path, &found, err) < 0)
        return error_result(err);
    if (!found.mode || S_ISREG(found.mode) || S_ISLNK(found.mode))
        return 0;
    scoped_fd fd = project_open(changes->project_fd, path, O_PATH | O_DIRECTORY);
    if (fd < 0)
        return refuse_obstacle(path, path, err);
    const struct tree_visitor visitor = { check_leaves,
                                          .user = &(struct clearance){ changes, path } };
    return tree_walk(fd, ".", &visitor, err);
}

int writer_check(const struct changes *changes, struct error *err)
{
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].result.mode && check_way(changes, changes->items[i].path, err) < 0)
            return error_result(err);
    return 0;
}

/* These fail as system calls do. */

/* An ordinary user cannot give a file away, and then it is theirs. */
static int set_owner(int dir_fd, const char *name, uid_t uid, gid_t gid)
{
    int result = fchownat(dir_fd, name, uid, gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
    return result < 0 && geteuid() == 0 && errno != EPERM && errno != EINVAL ? -1 : 0;
}

static int make_folder(const struct writer *writer, int parent_fd, const char *name,
                       const char *path)
{
    int mode = -1;
    json_int_t uid = writer->project.st_uid, gid = writer->project.st_gid;
    json_unpack(json_object_get(writer->changes->folders, path), "[iII]", &mode, &uid, &gid);
    if (mkdirat(parent_fd, name, mode < 0 ? ACCESSPERMS : S_IRWXU) < 0)
        return -1;
    scoped_fd fd = folder_open(parent_fd, name);
    if (fd < 0 || set_owner(fd, "", (uid_t)uid, (gid_t)gid) < 0 ||
        (mode >= 0 && fchmod(fd, (mode_t)mode) < 0))
        return -1;
    return fd_move(&fd);
}

/* Opens the folder that holds `path`, a step at a time, and points `*name` at the rest. */
static int open_parent(const struct writer *writer, const char *path, bool make, const char **name)
{
    scoped_fd fd = folder_open(writer->changes->project_fd, ".");
    *name = path;
    for (const char *slash; fd >= 0 && (slash = strchr(*name, '/')); *name = slash + 1) {
        scoped_free char *folder = xstrndup(path, (size_t)(slash - path));
        const char *step = folder + (*name - path);
        int next = project_open(fd, step, O_RDONLY | O_DIRECTORY);
        if (next < 0 && errno == ENOENT && make)
            next = make_folder(writer, fd, step, folder);
        fd_replace(&fd, next);
    }
    return fd_move(&fd);
}

static int remove_path(const struct writer *writer, const char *path, int flags)
{
    const char *name;
    scoped_fd parent_fd = open_parent(writer, path, false, &name);
    return parent_fd < 0 ? -1 : unlinkat(parent_fd, name, flags);
}

static void remove_empty_parents(const struct writer *writer, const char *path)
{
    scoped_free char *folder = xstrdup(path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (json_object_get(writer->changes->folders, folder) ||
            (remove_path(writer, folder, AT_REMOVEDIR) < 0 && errno != ENOENT))
            return;
    }
}

static int create(const struct writer *writer, int dir_fd, const char *name,
                  const struct version *version, struct buffer *bytes)
{
    if (S_ISLNK(version->mode))
        return symlinkat(buffer_text(bytes), dir_fd, name) < 0
                   ? -1
                   : set_owner(dir_fd, name, version->uid, version->gid);
    scoped_fd fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || fd_write_all(fd, bytes->data, bytes->length) < 0 ||
        set_owner(fd, "", version->uid, version->gid) < 0 ||
        fchmod(fd, version->mode & ALLPERMS) < 0)
        return -1;
    return writer->changes->count <= FLUSHED_SINGLY_MAX ? fsync(fd) : 0;
}

static bool holds(int dir_fd, const char *path, const struct version *version)
{
    struct version now;
    scoped_buffer bytes = { 0 };
    return host_read(dir_fd, path, &now, &bytes, &(struct error){ 0 }) == 0 &&
           version_equal(&now, version);
}

static int move(int dir_fd, const char *from, const char *to, unsigned flags)
{
    int result = renameat2(dir_fd, from, dir_fd, to, flags);
    return result < 0 && errno == EINVAL ? renameat(dir_fd, from, dir_fd, to) : result;
}

/* The old file is looked at once it is out of the way, so an edit that was saved at the last
 * instant is put back. That is EBUSY. Nothing is written through a hard link either. */
static int replace(int dir_fd, const char *name, const char *staged, const struct change *change)
{
    if (!change->target.mode) {
        tree_remove_empty(dir_fd, name);
        return move(dir_fd, staged, name, RENAME_NOREPLACE);
    }
    unsigned flags = change->result.mode ? RENAME_EXCHANGE : 0;
    if (renameat2(dir_fd, name, dir_fd, staged, flags) < 0)
        return errno == EINVAL ? renameat(dir_fd, staged, dir_fd, name) : -1;
    if (holds(dir_fd, staged, &change->target))
        return 0;
    move(dir_fd, staged, name, flags ? flags : RENAME_NOREPLACE);
    errno = EBUSY;
    return -1;
}

static int put_file(const struct writer *writer, const struct change *change, struct buffer *bytes)
{
    const char *name;
    scoped_fd parent_fd = open_parent(writer, change->path, true, &name);
    struct staging staging;
    if (parent_fd < 0)
        return -1;
    staging_init(&staging, writer->journal_fd, parent_fd);
    int result =
        change->result.mode && create(writer, parent_fd, staging.name, &change->result, bytes) < 0
            ? -1
            : replace(parent_fd, name, staging.name, change);
    int saved = errno;
    staging_fini(&staging);
    errno = saved;
    return result;
}

static int write_change(const struct writer *writer, struct change *change, struct error *err)
{
    scoped_buffer bytes = { 0 };
    if (!version_equal(&change->target, &change->result)) {
        if (spool_get(writer->changes->spool_fd, &change->result, &bytes, err) < 0)
            return error_result(err);
        bool unchanged = holds(writer->changes->project_fd, change->path, &change->target);
        if (!unchanged || put_file(writer, change, &bytes) < 0)
            return !unchanged || errno == EBUSY || errno == EEXIST
                       ? fail(err, EBUSY, "'%.300s' has just changed on the host; try again",
                              change->path)
                       : fail(err, errno, "cannot write '%.300s' on the host: %m", change->path);
        change->written = true;
    }
    if (!change->result.mode)
        remove_empty_parents(writer, change->path);
    return 0;
}

int writer_run(struct changes *changes, const struct store *store, struct error *err)
{
    scoped_fd journal_fd = store_folder(store, STORE_JOURNAL, err);
    struct writer writer = { changes, .journal_fd = journal_fd };
    if (fstat(changes->project_fd, &writer.project) < 0)
        return fail(err, errno, "cannot read the project's folder: %m");
    staging_sweep(journal_fd);
    /* Deletions first, since a file may take a folder's place, or a folder a file's. */
    for (int writing = 0; writing <= 1; writing++)
        for (size_t i = 0; i < changes->count; i++)
            if ((changes->items[i].result.mode != 0) == writing &&
                write_change(&writer, &changes->items[i], err) < 0)
                return error_result(err);
    /* The only other copy, in the sandbox or the undo record, may be deleted next. */
    if (changes->count > FLUSHED_SINGLY_MAX && syncfs(changes->project_fd) < 0)
        return fail(err, errno, "cannot flush the project to its disk: %m");
    return 0;
}
