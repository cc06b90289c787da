#include "storage/project/apply.h"

#include "storage/project/caution.h"
#include "storage/project/host.h"
#include "storage/project/ledger.h"
#include "storage/project/undo.h"
#include "storage/project/writer.h"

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
