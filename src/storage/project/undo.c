/*
 * undo/ID, undo/ID.1 and so on in the state directory are a sandbox's applies, oldest first. Each
 * is a spool, followed by an index in JSON and then by the index's offset as 20 digits. The index
 * is a ledger (ledger.h) of the changes that lead back, with `project`, `folders` and `created_ms`,
 * which is the sandbox's. Besides its two digests, an entry has
 *
 *   saved      the host's file before the apply: [mode, uid, gid, size, offset]
 *   written    its file after the apply, as [digest, mode, size, offset]
 *   ancestor   the same for the sandbox's ancestor before the apply
 *   taken      and after it
 *
 * The last three and `created_ms` may be missing.
 */
#include "storage/project/undo.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "storage/project/base.h"
#include "storage/project/host.h"
#include "storage/project/ledger.h"
#include "storage/project/merge.h"
#include "storage/project/migrate.h"
#include "storage/project/writer.h"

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

/* The number of the newest record, or -1. `*count` gets how many there are. */
static long find_newest(int dir_fd, const char *id, int *count)
{
    scoped_strings names = { 0 };
    long newest = -1;
    *count = 0;
    folder_list(dir_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *rest = text_starts(names.items[i], id) ? names.items[i] + strlen(id) : "-";
        long number = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
        if (*rest && number <= 0)
            continue;
        newest = MAX(newest, number);
        ++*count;
    }
    return newest;
}

static char *record_name(const char *id, long number)
{
    return number ? xformat("%s.%ld", id, number) : xstrdup(id);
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

static int save_change(int fd, json_t *index, int spool_fd, const struct change *change,
                       struct error *err)
{
    static const char *const members[] = { "saved", "written", "ancestor", "taken" };
    struct version versions[] = { change->target, change->result, change->before, change->after };
    json_t *entry = ledger_put(index, change->path, change->result.digest, change->target.digest);
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        struct version *one = &versions[i];
        if (i >= 2 && version_equal(one, one - 2))
            one->offset = one[-2].offset;
        else if (spool_copy(spool_fd, fd, one, err) < 0)
            return error_result(err);
        json_int_t size = (json_int_t)one->size, offset = (json_int_t)one->offset;
        json_put(entry, members[i],
                 i ? json_pack("[siII]", one->digest, one->mode, size, offset)
                   : json_pack("[iIIII]", one->mode, (json_int_t)one->uid, (json_int_t)one->gid,
                               size, offset));
    }
    return 0;
}

static int save(int fd, const struct record *record, const struct changes *changes,
                struct error *err)
{
    scoped_json *index = ledger_new();
    json_t *folders = json_object();
    json_put(index, "folders", folders);
    json_put(index, "project", json_name(record->project));
    json_put_number(index, "created_ms", record->created_ms);
    for (size_t i = 0; i < changes->count; i++) {
        if (save_change(fd, index, changes->spool_fd, &changes->items[i], err) < 0)
            return error_result(err);
        note_folders(folders, changes->project_fd, changes->items[i].path);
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

struct way_back {
    int fd;
    json_t *index;
};

static void way_back_fini(struct way_back *way)
{
    fd_drop(&way->fd);
    json_decref(way->index);
}
#define scoped_way_back scoped(way_back_fini) struct way_back

/* Copies a version from the record to a spool. 0 if the entry lacks it. */
static int load_version(const struct way_back *way, json_t *entry, const char *member, int spool_fd,
                        struct version *version, struct error *err)
{
    json_t *saved = json_object_get(entry, member);
    const char *digest = json_member_text(entry, "after");
    int mode;
    json_int_t uid = 0, gid = 0, size, offset;
    if (!saved)
        return 0;
    if ((json_unpack(saved, "[iIIII]", &mode, &uid, &gid, &size, &offset) < 0 &&
         json_unpack(saved, "[siII]", &digest, &mode, &size, &offset) < 0) ||
        !digest || (uint64_t)size > REVIEW_FILE_MAX)
        return fail(err, EBADMSG, "the undo record is damaged");
    *version =
        (struct version){ (mode_t)mode, (uid_t)uid, (gid_t)gid, (uint64_t)size, (uint64_t)offset };
    snprintf(version->digest, sizeof version->digest, "%s", digest);
    return spool_copy(way->fd, spool_fd, version, err) < 0 ? error_result(err) : 1;
}

static int load_change(const struct way_back *way, const char *path, json_t *entry,
                       struct changes *reversal, struct error *err)
{
    struct change change = { (char *)path };
    scoped_buffer bytes = { 0 };
    int spool_fd = reversal->spool_fd,
        saved = load_version(way, entry, "saved", spool_fd, &change.after, err);
    if (!saved || !json_member_text(entry, "before"))
        return fail(err, EBADMSG, "the undo record is damaged");
    if (saved < 0 || host_read(reversal->project_fd, path, &change.target, &bytes, err) < 0 ||
        spool_add(spool_fd, &change.target, &bytes, err) < 0)
        return error_result(err);
    change.before = text_equal(change.target.digest, json_member_text(entry, "before"))
                        ? change.target
                        : version_unknown();
    if (load_version(way, entry, "written", spool_fd, &change.before, err) < 0)
        return error_result(err);
    if (!version_equal(&change.before, &change.after))
        changes_add(reversal, &change);
    return 0;
}

/* With `partial`, only what that has written. */
static int load(struct way_back *way, int dir_fd, const char *name, const struct changes *partial,
                struct changes *reversal, struct error *err)
{
    if ((way->fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC)) < 0)
        return fail(err, errno, "cannot open the undo record: %m");
    way->index = read_index(way->fd);
    scoped_free char *project = json_name_value(json_object_get(way->index, "project"));
    scoped_free char *what = xformat("undo/%s", name);
    if (ledger_check(way->index, what, err) < 0 ||
        (reversal->project_fd = host_open_project(project ? project : "", err)) < 0 ||
        (reversal->spool_fd = spool_open(dir_fd, err)) < 0)
        return error_result(err);

    const char *key;
    json_t *value;
    reversal->folders = json_object();
    json_object_foreach (json_object_get(way->index, "folders"), key, value) {
        scoped_free char *path = ledger_path(key);
        json_object_set_nocheck(reversal->folders, path, value);
    }
    json_object_foreach (ledger_files(way->index), key, value) {
        scoped_free char *path = ledger_path(key);
        const struct change *tried = partial ? changes_find(partial, path) : NULL;
        if ((!tried || tried->written) && load_change(way, path, value, reversal, err) < 0)
            return error_result(err);
    }
    changes_sort(reversal);
    return 0;
}

static int plan(struct changes *reversal, struct error *err)
{
    scoped_strings edited = { 0 };
    if (merge_changes(reversal, MERGE_MARKERS, -1, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < reversal->count; i++)
        if (reversal->items[i].conflict)
            strings_add(&edited, reversal->items[i].path);
    scoped_free char *names = paths_describe(&edited);
    if (edited.count)
        return fail(err, EBUSY,
                    "%s changed on the host after the apply, and an undo would lose that; "
                    "take that edit back first",
                    names);
    return writer_check(reversal, err);
}

static bool is_unchanged(const struct change *change, const void *user)
{
    (void)user;
    return version_equal(&change->after, &change->target);
}

/* An ancestor goes back as the host's files do, and this returns its new name. A later sync may
 * have changed it too, and a checkpoint's may be from before the apply. */
static char *reverse_ancestor(const struct way_back *way, const struct box_spec *spec,
                              const char *top, bool is_present, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY, unchanged = CHANGES_EMPTY;
    scoped_view ancestor = { 0 };
    const char *key;
    json_t *entry;
    if ((changes.spool_fd = spool_open(spec->dir_fd, err)) < 0 ||
        base_open_view(spec->store, top, &ancestor, err) < 0)
        return NULL;
    json_object_foreach (ledger_files(way->index), key, entry) {
        scoped_free char *path = ledger_path(key);
        scoped_buffer bytes = { 0 };
        struct change change = { path };
        if (view_read_path(&ancestor, path, &change.target, &bytes, err) < 0 ||
            spool_add(changes.spool_fd, &change.target, &bytes, err) < 0)
            return NULL;
        change.before = change.target;
        if (load_version(way, entry, "taken", changes.spool_fd, &change.before, err) < 0 ||
            load_version(way, entry, json_object_get(entry, "ancestor") ? "ancestor" : "saved",
                         changes.spool_fd, &change.after, err) < 0)
            return NULL;
        changes_add(&changes, &change);
    }
    changes_sort(&changes);
    if (merge_changes(&changes, MERGE_MARKERS, -1, err) < 0)
        return NULL;
    for (struct change *change = changes.items; change < changes.items + changes.count; change++)
        change->after = !change->conflict ? change->result
                        : is_present      ? change->after
                                          : change->target;
    changes_move_if(&changes, &unchanged, is_unchanged, NULL);
    return changes.count ? base_amend(spec, top, &changes, err) : xstrdup(top);
}

static int reverse_ancestors(const struct way_back *way, const struct box_spec *spec,
                             struct record *record, struct error *err)
{
    scoped_json *reversed = json_object();
    const char *name;
    json_t *saved;
    json_object_foreach (record->checkpoint_bases, name, saved) {
        const char *old = json_member_text(saved, "ancestor");
        if (old && !json_object_get(reversed, old)) {
            scoped_free char *new = reverse_ancestor(way, spec, old, false, err);
            if (!new)
                return error_result(err);
            json_put(reversed, old, json_string(new));
        }
        if (old && !text_equal(old, json_member_text(reversed, old))) {
            json_object_set(saved, "ancestor", json_object_get(reversed, old));
            json_put(saved, "work", json_true());
        }
    }
    char *present = reverse_ancestor(way, spec, record->ancestor, true, err);
    if (!present)
        return error_result(err);
    base_assign(&record->ancestor, present);
    return base_amend_ancestor(spec, record, &CHANGES_EMPTY, err);
}

/* `dir_fd` is the folder of the sandbox that now has the id, which may be another. */
static int give_back(const struct way_back *way, const struct store *store, int dir_fd,
                     struct error *err)
{
    scoped_record record = { 0 };
    const struct box_spec spec = { store, &record, dir_fd };
    const json_t *created = json_object_get(way->index, "created_ms");
    scoped_free char *project = json_name_value(json_object_get(way->index, "project"));
    if (record_load(&record, dir_fd, err) < 0)
        return err->reason == REASON_DAMAGED ? 0 : error_result(err);
    if (!record.project || !text_equal(record.project, project) ||
        (record.project_sent && !record.ancestor) ||
        (created ? (uint64_t)json_integer_value(created) != record.created_ms
                 : !record.project_since_ms))
        return 0;
    return migrate_project(&spec, &record, err) < 0 ? error_result(err)
                                                    : reverse_ancestors(way, &spec, &record, err);
}

int undo_last(const struct store *store, const char *id, struct undo_request request,
              struct changes *reversal, struct error *err)
{
    if (record_check_id(id, err) < 0)
        return error_result(err);
    scoped_fd sandbox_fd = store_lock(store, id, err);
    scoped_fd dir_fd =
        sandbox_fd < 0 && err->reason != REASON_NO_SANDBOX ? -1 : lock_folder(store, err);
    if (dir_fd < 0)
        return error_result(err);
    int count;
    long newest = find_newest(dir_fd, id, &count);
    if (newest < 0)
        return fail(err, ENOENT, "there is no apply from sandbox '%s' to undo", id);

    /* The sandbox comes first, so that its changes are never taken for the host's when they are
     * not. */
    scoped_free char *name = record_name(id, newest);
    scoped_way_back way = { -1 };
    if (load(&way, dir_fd, name, NULL, reversal, err) < 0 || plan(reversal, err) < 0 ||
        (request.confirm && request.confirm(request.user, reversal, err) < 0) ||
        (!request.dry_run && sandbox_fd >= 0 && give_back(&way, store, sandbox_fd, err) < 0))
        return fail_context(err, "nothing was undone");
    if (request.dry_run)
        return count - 1;
    if (writer_run(reversal, store, err) < 0)
        return fail_context(err, "the undo stopped part of the way, and can be run again");
    unlinkat(dir_fd, name, 0);
    return count - 1;
}

int undo_write_reversibly(const struct box_spec *spec, struct changes *changes, struct error *err)
{
    const char *id = spec->record->id;
    scoped_fd dir_fd = lock_folder(spec->store, err);
    if (dir_fd < 0)
        return error_result(err);
    forget_old(dir_fd);
    scoped_free char *draft = xformat("%s.new", id),
                     *name = record_name(id, find_newest(dir_fd, id, &(int){ 0 }) + 1);
    scoped_fd fd = openat(dir_fd, draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && save(fd, spec->record, changes, err) < 0) {
        unlinkat(dir_fd, draft, 0);
        return fail_context(err, "nothing was applied");
    }
    if (fd < 0 || renameat(dir_fd, draft, dir_fd, name) < 0 || fsync(dir_fd) < 0)
        return fail(err, errno, "cannot save the way back, so nothing was applied: %m");
    if (writer_run(changes, spec->store, err) == 0)
        return 0;

    scoped_changes reversal = CHANGES_EMPTY;
    scoped_way_back way = { -1 };
    struct error later;
    if (load(&way, dir_fd, name, changes, &reversal, &later) < 0 || plan(&reversal, &later) < 0 ||
        writer_run(&reversal, spec->store, &later) < 0)
        return fail_context(err, "only part was applied (see `cubby apply --undo %s`)", id);
    unlinkat(dir_fd, name, 0);
    return fail_context(err, "nothing was applied");
}
