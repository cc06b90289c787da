/* undo/ID in the state directory is a spool of the replaced files, followed by an index in JSON and
 * then by the index's offset as 20 digits. The index is a ledger (storage/project/ledger.h) of the
 * changes that lead back, with `project` and `folders`. */
#include "storage/project/undo.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "storage/project/apply.h"
#include "storage/project/host.h"
#include "storage/project/ledger.h"

#define KEPT_MS (30 * DAY_MS)
#define OFFSET_DIGITS 20

/* One apply or undo at a time, since two sandboxes may share a project. */
static int lock_folder(const struct store *store, struct error *err)
{
    scoped_fd fd = store_folder(store, "undo", err);
    if (fd >= 0 && flock(fd, LOCK_EX) < 0)
        return fail(err, errno, "cannot lock the undo records: %m");
    return fd_move(&fd);
}

static void forget_old(int dir_fd)
{
    scoped_strings names = { 0 };
    struct stat found;
    folder_list(dir_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (fstatat(dir_fd, names.items[i], &found, AT_SYMLINK_NOFOLLOW) == 0 &&
            (uint64_t)found.st_mtime * SECOND_MS + KEPT_MS < clock_wall_ms())
            unlinkat(dir_fd, names.items[i], 0);
}

static void note_folders(json_t *folders, int project_fd, const char *path)
{
    scoped_free char *whole = xformat("%s/", path);
    for (const char *slash = whole; (slash = strchr(slash, '/')); slash++) {
        scoped_free char *folder = xstrndup(whole, (size_t)(slash - whole));
        scoped_json *key = json_name(folder);
        struct host_entry found;
        if (!json_object_get(folders, json_string_value(key)) &&
            host_look(project_fd, folder, &found, &(struct error){ 0 }) == 0 && S_ISDIR(found.mode))
            json_put(folders, json_string_value(key),
                     json_pack("[iII]", found.mode & ALLPERMS, (json_int_t)found.uid,
                               (json_int_t)found.gid));
    }
}

static int save(int fd, const char *project, const struct changes *changes, struct error *err)
{
    scoped_json *index = ledger_new();
    json_t *folders = json_object();
    json_put(index, "folders", folders);
    json_put(index, "project", json_name(project));
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        struct version old = change->before;
        scoped_buffer bytes = { 0 };
        if (spool_get(changes->spool_fd, &old, &bytes, err) < 0 ||
            spool_add(fd, &old, &bytes, err) < 0)
            return error_result(err);
        json_put(ledger_put(index, change->path, change->after.digest, old.digest), "saved",
                 json_pack("[iIIII]", old.mode, (json_int_t)old.uid, (json_int_t)old.gid,
                           (json_int_t)old.size, (json_int_t)old.offset));
        note_folders(folders, changes->project_fd, change->path);
    }
    scoped_free char *text = json_dumps(index, JSON_COMPACT);
    scoped_free char *tail =
        xformat("%s%0*jd", text, OFFSET_DIGITS, (intmax_t)lseek(fd, 0, SEEK_END));
    if (fd_write_all(fd, tail, strlen(tail)) < 0 || fsync(fd) < 0)
        return fail(err, errno, "cannot save the way back: %m");
    return 0;
}

static json_t *read_index(int fd)
{
    char digits[OFFSET_DIGITS + 1] = { 0 };
    scoped_buffer text = { 0 };
    if (lseek(fd, -OFFSET_DIGITS, SEEK_END) < 0 || fd_read_all(fd, digits, OFFSET_DIGITS) < 0 ||
        lseek(fd, strtoll(digits, NULL, 10), SEEK_SET) < 0)
        return NULL;
    while (buffer_read(&text, fd, MIB) > 0)
        continue;
    return json_loads(buffer_text(&text), JSON_DISABLE_EOF_CHECK, NULL);
}

static int load_change(struct changes *reversal, const char *key, json_t *entry, struct error *err)
{
    scoped_free char *path = ledger_path(key);
    const char *before, *after;
    int mode;
    json_int_t uid, gid, size, offset;
    if (json_unpack(entry, "{s:s, s:s, s:[iIIII]}", "before", &before, "after", &after, "saved",
                    &mode, &uid, &gid, &size, &offset) < 0 ||
        (uint64_t)size > REVIEW_FILE_MAX)
        return fail(err, EBADMSG, "the undo record is damaged");
    struct change change = { path, .before.mode = (mode_t)strtoul(before, NULL, 8),
                             .after = { (mode_t)mode, (uid_t)uid, (gid_t)gid, (uint64_t)size,
                                        (uint64_t)offset } };
    snprintf(change.before.digest, sizeof change.before.digest, "%s", before);
    snprintf(change.after.digest, sizeof change.after.digest, "%s", after);
    changes_add(reversal, &change);
    return 0;
}

static int load(int dir_fd, const char *id, struct changes *reversal, struct error *err)
{
    reversal->spool_fd = openat(dir_fd, id, O_RDONLY | O_CLOEXEC);
    if (reversal->spool_fd < 0 && errno == ENOENT)
        return fail(err, ENOENT, "there is no apply from sandbox '%s' to undo", id);
    if (reversal->spool_fd < 0)
        return fail(err, errno, "cannot open the undo record: %m");
    scoped_json *index = read_index(reversal->spool_fd);
    scoped_free char *project = json_name_value(json_object_get(index, "project"));
    scoped_free char *name = xformat("undo/%s", id);
    if (ledger_check(index, name, err) < 0 ||
        (reversal->project_fd = host_open_project(project ? project : "", err)) < 0)
        return error_result(err);
    const char *key;
    json_t *value;
    reversal->folders = json_object();
    json_object_foreach (json_object_get(index, "folders"), key, value) {
        scoped_free char *path = ledger_path(key);
        json_object_set_nocheck(reversal->folders, path, value);
    }
    json_object_foreach (ledger_files(index), key, value) {
        if (load_change(reversal, key, value, err) < 0)
            return error_result(err);
    }
    changes_sort(reversal);
    return 0;
}

/* A file may also be as it was before, if the apply or an undo was cut short. */
static int check_unedited(const struct changes *reversal, struct error *err)
{
    scoped_strings edited = { 0 };
    for (size_t i = 0; i < reversal->count; i++) {
        const struct change *change = &reversal->items[i];
        scoped_buffer bytes = { 0 };
        struct version now;
        if (host_read(reversal->project_fd, change->path, &now, &bytes, err) < 0 ||
            spool_get(reversal->spool_fd, &change->after, &bytes, err) < 0)
            return error_result(err);
        if (!version_equal(&now, &change->before) && !version_equal(&now, &change->after))
            strings_add(&edited, change->path);
    }
    if (!edited.count)
        return 0;
    scoped_free char *names = paths_describe(&edited);
    return fail(err, EBUSY, "%s changed on the host after the apply, and an undo would lose that",
                names);
}

static int reverse(const struct store *store, int dir_fd, const char *id, bool dry_run,
                   struct changes *reversal, struct error *err)
{
    if (load(dir_fd, id, reversal, err) < 0)
        return error_result(err);
    if (check_unedited(reversal, err) < 0 || writer_check(reversal, err) < 0)
        return fail_context(err, "nothing was undone");
    if (dry_run)
        return 0;
    if (writer_run(reversal, store, err) < 0)
        return fail_context(err, "the undo stopped part of the way, and can be run again");
    unlinkat(dir_fd, id, 0);
    return 0;
}

int undo_last(const struct store *store, const char *id, bool dry_run, struct changes *reversal,
              struct error *err)
{
    if (record_check_id(id, err) < 0)
        return error_result(err);
    scoped_fd dir_fd = lock_folder(store, err);
    return dir_fd < 0 ? error_result(err) : reverse(store, dir_fd, id, dry_run, reversal, err);
}

int undo_write_reversibly(const struct store *store, const struct record *record,
                          const struct changes *changes, struct error *err)
{
    const char *id = record->id;
    scoped_free char *draft = xformat("%s.new", id), *earlier = xformat("%s.old", id);
    scoped_fd dir_fd = lock_folder(store, err);
    if (dir_fd < 0)
        return error_result(err);
    forget_old(dir_fd);
    scoped_fd fd = openat(dir_fd, draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(err, errno, "cannot save the way back, so nothing was applied: %m");
    if (save(fd, record->project, changes, err) < 0) {
        unlinkat(dir_fd, draft, 0);
        return fail_context(err, "nothing was applied");
    }
    unlinkat(dir_fd, earlier, 0);
    renameat(dir_fd, id, dir_fd, earlier);
    if (renameat(dir_fd, draft, dir_fd, id) < 0 || fsync(dir_fd) < 0)
        return fail(err, errno, "cannot save the way back, so nothing was applied: %m");
    if (writer_run(changes, store, err) == 0) {
        unlinkat(dir_fd, earlier, 0);
        return 0;
    }
    scoped_changes reversal = CHANGES_EMPTY;
    if (reverse(store, dir_fd, id, false, &reversal, &(struct error){ 0 }) < 0)
        return fail_context(err, "only part was applied (see `cubby apply --undo %s`)", id);
    renameat(dir_fd, earlier, dir_fd, id);
    return fail_context(err, "nothing was applied");
}
