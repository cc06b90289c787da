#include "storage/project/apply.h"

#include <stdio.h>

#include "base/staging.h"
#include "base/tree.h"
#include "storage/project/caution.h"
#include "storage/project/host.h"
#include "storage/project/ledger.h"
#include "storage/project/undo.h"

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
    return change && !change->after.mode;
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
    scoped_fd fd = host_open(changes->project_fd, path, O_PATH | O_DIRECTORY);
    if (fd < 0)
        return refuse_obstacle(path, path, err);
    const struct tree_visitor visitor = { check_leaves,
                                          .user = &(struct clearance){ changes, path } };
    return tree_walk(fd, ".", &visitor, err);
}

int writer_check(const struct changes *changes, struct error *err)
{
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].after.mode && check_way(changes, changes->items[i].path, err) < 0)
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
        int next = host_open(fd, step, O_RDONLY | O_DIRECTORY);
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

static int pass_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)user, (void)entry, (void)err;
    return TREE_CONTINUE;
}

static int remove_if_empty(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)user, (void)err;
    unlinkat(entry->dir_fd, entry->name, AT_REMOVEDIR);
    return TREE_CONTINUE;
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

/* A new file takes the old one's name, so nothing is written through a hard link either. */
static int put_file(const struct writer *writer, const struct change *change, struct buffer *bytes)
{
    const char *name;
    scoped_fd parent_fd = open_parent(writer, change->path, true, &name);
    scoped_staging staging = { 0 };
    if (parent_fd < 0)
        return -1;
    const struct tree_visitor empty_folders = { pass_entry, remove_if_empty };
    tree_walk(parent_fd, name, &empty_folders, &(struct error){ 0 });
    staging_init(&staging, writer->journal_fd, parent_fd);
    int result = create(writer, parent_fd, staging.name, &change->after, bytes) < 0
                     ? -1
                     : renameat(parent_fd, staging.name, parent_fd, name);
    int saved = errno;
    staging_fini(&staging);
    errno = saved;
    return result;
}

static int write_change(const struct writer *writer, const struct change *change, struct error *err)
{
    struct version now;
    scoped_buffer bytes = { 0 };
    if (host_read(writer->changes->project_fd, change->path, &now, &bytes, err) < 0)
        return error_result(err);
    if (!version_equal(&now, &change->after)) {
        if (!version_equal(&now, &change->before))
            return fail(err, EBUSY, "'%.300s' has just changed on the host", change->path);
        if (spool_get(writer->changes->spool_fd, &change->after, &bytes, err) < 0)
            return error_result(err);
        if ((change->after.mode ? put_file(writer, change, &bytes)
                                : remove_path(writer, change->path, 0)) < 0)
            return fail(err, errno, "cannot write '%.300s' on the host: %m", change->path);
    }
    if (!change->after.mode)
        remove_empty_parents(writer, change->path);
    return 0;
}

int writer_run(const struct changes *changes, const struct store *store, struct error *err)
{
    scoped_fd journal_fd = store_folder(store, STORE_JOURNAL, err);
    struct writer writer = { changes, .journal_fd = journal_fd };
    if (fstat(changes->project_fd, &writer.project) < 0)
        return fail(err, errno, "cannot read the project's folder: %m");
    staging_sweep(journal_fd);
    /* Deletions first, since a file may take a folder's place, or a folder a file's. */
    for (int writing = 0; writing <= 1; writing++)
        for (size_t i = 0; i < changes->count; i++)
            if ((changes->items[i].after.mode != 0) == writing &&
                write_change(&writer, &changes->items[i], err) < 0)
                return error_result(err);
    /* The only other copy, in the sandbox or the undo record, may be deleted next. */
    if (changes->count > FLUSHED_SINGLY_MAX && syncfs(changes->project_fd) < 0)
        return fail(err, errno, "cannot flush the project to its disk: %m");
    return 0;
}

int apply_note_shown(const struct box_spec *spec, const struct changes *changes, bool ignored,
                     struct error *err)
{
    scoped_json *shown = ledger_new();
    json_put(shown, "ignored", json_boolean(ignored));
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        ledger_put(shown, change->path, change->before.digest, change->after.digest);
    }
    return ledger_save(shown, spec->dir_fd, LEDGER_SHOWN, err);
}

static int check_paths_match(const struct changes *changes, const struct strings *paths,
                             struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        const struct strings one = { &paths->items[i], 1 };
        bool matched = !*paths->items[i];
        for (size_t k = 0; k < changes->count && !matched; k++)
            matched = paths_cover(&one, changes->items[k].path);
        if (!matched)
            return fail(err, ENOENT,
                        "there is no change at '%.300s'; give paths from the top of the project, "
                        "as `cubby diff --list` prints them",
                        paths->items[i]);
    }
    return 0;
}

/* A change that was shown and is gone must be gone because the host now has it. */
static void find_withdrawn(const struct changes *changes, const json_t *shown,
                           const json_t *applied, const struct strings *paths,
                           struct strings *withdrawn)
{
    const char *key;
    json_t *value;
    json_object_foreach (ledger_files(shown), key, value) {
        scoped_free char *path = ledger_path(key);
        scoped_buffer bytes = { 0 };
        struct version now;
        const char *after = json_member_text(value, "after");
        if (!after || !paths_cover(paths, path) || changes_find(changes, path) ||
            ledger_says(applied, path, "after", after))
            continue;
        if (host_read(changes->project_fd, path, &now, &bytes, &(struct error){ 0 }) < 0 ||
            !text_equal(now.digest, after))
            strings_add(withdrawn, path);
    }
}

static int check_shown(const struct record *record, const struct changes *changes,
                       const json_t *shown, const json_t *applied, const struct strings *paths,
                       struct error *err)
{
    scoped_strings unseen = { 0 };
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        if (!ledger_says(shown, change->path, "after", change->after.digest) ||
            (!change->conflict &&
             !ledger_says(shown, change->path, "before", change->before.digest)))
            strings_add(&unseen, change->path);
    }
    find_withdrawn(changes, shown, applied, paths, &unseen);
    if (!unseen.count)
        return 0;
    if (!json_object_get(shown, "ignored"))
        return fail(err, EPERM, "the changes have not been reviewed; run `cubby diff %s` first",
                    record->id);
    scoped_free char *names = paths_describe(&unseen);
    return fail(err, EPERM, "the last diff did not show %s as it is now; run `cubby diff %s` again",
                names, record->id);
}

static int check_conflicts(const struct changes *changes, struct error *err)
{
    scoped_strings conflicts = { 0 };
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].conflict)
            strings_add(&conflicts, changes->items[i].path);
    if (!conflicts.count)
        return 0;
    scoped_free char *names = paths_describe(&conflicts);
    return fail(err, EBUSY,
                "%s changed on the host after the sandbox was made. Name the other paths to apply "
                "them, and fetch the sandbox's version with `cubby cp` to merge it",
                names);
}

/* Naming ".vscode" names what is in it. Naming "src" or "." does not name "src/.vscode". */
static bool is_named(const struct change *change, const struct strings *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        if (text_equal(change->path, paths->items[i]) ||
            (!S_ISLNK(change->after.mode) && caution_for_path(paths->items[i]) &&
             path_beneath(change->path, paths->items[i])))
            return true;
    return false;
}

/* Moves the changes that wait to be named to `held`. */
static void hold_back(struct changes *changes, const struct strings *paths, struct changes *held)
{
    size_t kept = 0;
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        if (change->caution && !is_named(change, paths)) {
            changes_add(held, change);
            free(change->path);
        } else {
            changes->items[kept++] = *change;
        }
    }
    changes->count = kept;
}

/* The sandbox decides whether a file is executable, and whether a new one is private. */
static void settle_ownership(struct change *change, const struct stat *project, mode_t mask)
{
    const struct version *before = &change->before;
    struct version *after = &change->after;
    after->uid = before->mode ? before->uid : project->st_uid;
    after->gid = before->mode ? before->gid : project->st_gid;
    if (!S_ISREG(after->mode))
        return;
    mode_t executable = after->mode & S_IXUSR;
    mode_t mode = S_ISREG(before->mode) ? before->mode & ACCESSPERMS
                                        : (after->mode & 0755 & ~mask) | 0600 | executable;
    if (!executable)
        mode &= ~(mode_t)0111;
    else if (!(mode & S_IXUSR))
        mode |= S_IXUSR | (mode & 0044) >> 2;
    after->mode = S_IFREG | mode;
}

static int write_changes(const struct box_spec *spec, struct changes *changes, json_t *ledger,
                         struct error *err)
{
    struct stat project;
    if (fstat(changes->project_fd, &project) < 0)
        return fail(err, errno, "cannot read the project's folder: %m");
    mode_t mask = umask(0077);
    umask(mask);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        settle_ownership(change, &project, mask);
        json_put(ledger_put(ledger, change->path, change->before.digest, change->after.digest),
                 "upper", json_string(spec->record->upper));
    }
    /* First, so that an apply that is cut short does not conflict with itself. */
    if (ledger_save(ledger, spec->dir_fd, LEDGER_APPLIED, err) < 0)
        return fail_context(err, "nothing was applied");
    if (undo_write_reversibly(spec->store, spec->record, changes, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes->count; i++)
        json_put(ledger_entry(ledger, changes->items[i].path), "taken",
                 json_string(changes->items[i].after.digest));
    /* Without this, a later edit on the host only shows as a conflict. */
    ledger_save(ledger, spec->dir_fd, LEDGER_APPLIED, &(struct error){ 0 });
    return 0;
}

int apply_undo(const struct store *store, const char *id, bool dry_run, struct changes *reversal,
               struct error *err)
{
    scoped_fd dir_fd = store_lock(store, id, err);
    if ((dir_fd < 0 && err->reason != REASON_NO_SANDBOX) ||
        undo_last(store, id, dry_run, reversal, err) < 0)
        return error_result(err);
    if (dir_fd < 0 || dry_run)
        return 0;
    scoped_json *ledger = ledger_load(dir_fd, LEDGER_APPLIED, err);
    for (size_t i = 0; i < reversal->count; i++)
        json_object_del(ledger_entry(ledger, reversal->items[i].path), "taken");
    if (!ledger || ledger_save(ledger, dir_fd, LEDGER_APPLIED, err) < 0)
        return fail_context(err, "the apply is undone, but that could not be noted");
    return 0;
}

int apply_changes(const struct box_spec *spec, const struct strings *paths, bool dry_run,
                  struct changes *applied, struct changes *held, struct error *err)
{
    scoped_json *shown = ledger_load(spec->dir_fd, LEDGER_SHOWN, err);
    scoped_json *ledger = shown ? ledger_load(spec->dir_fd, LEDGER_APPLIED, err) : NULL;
    const struct scan_options options = { *paths, json_is_true(json_object_get(shown, "ignored")) };
    if (!ledger || scan_changes(spec, &options, applied, err) < 0 ||
        check_paths_match(applied, paths, err) < 0 ||
        (!dry_run && check_shown(spec->record, applied, shown, ledger, paths, err) < 0))
        return fail_context(err, "nothing was applied");
    hold_back(applied, paths, held);
    if (check_conflicts(applied, err) < 0 || writer_check(applied, err) < 0)
        return fail_context(err, "nothing was applied");
    return dry_run || !applied->count ? 0 : write_changes(spec, applied, ledger, err);
}
