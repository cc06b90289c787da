#include "storage/project/apply.h"

#include <signal.h>

#include "storage/project/base.h"
#include "storage/project/caution.h"
#include "storage/project/host.h"
#include "storage/project/ledger.h"
#include "storage/project/merge.h"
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

static void find_unseen(const struct changes *changes, const json_t *shown, struct strings *unseen)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        if (!ledger_says(shown, change->path, "after", change->after.digest) ||
            !ledger_says(shown, change->path, "before", change->before.digest))
            strings_add(unseen, change->path);
    }
}

/* A change that was shown and is gone must be gone because the host has it. */
static void find_withdrawn(const struct changes *changes, const struct changes *settled,
                           const json_t *shown, const struct strings *paths, struct strings *unseen)
{
    const char *key;
    json_t *value;
    json_object_foreach (ledger_files(shown), key, value) {
        scoped_free char *path = ledger_path(key);
        if (changes->count && paths_cover(paths, path) && !json_object_get(value, "taken") &&
            !changes_find(changes, path) && !changes_find(settled, path))
            strings_add(unseen, path);
    }
}

static int refuse_unseen(const char *id, const json_t *shown, const struct strings *unseen,
                         struct error *err)
{
    scoped_free char *names = paths_describe(unseen);
    if (!json_object_get(shown, "ignored"))
        return fail_as(err, REASON_NOT_REVIEWED, EPERM,
                       "the changes have not been reviewed; run `cubby diff %s` first", id);
    return fail_as(err, REASON_NOT_REVIEWED, EPERM,
                   "the last diff did not show %s as it is now; run `cubby diff %s` again", names,
                   id);
}

/* It merges again, since an edit may have followed a rename of which half is now held back. */
static int settle_conflicts(const struct box_spec *spec, const struct apply_request *request,
                            struct changes *changes, struct error *err)
{
    scoped_strings conflicts = { 0 };
    if (merge_changes(changes, MERGE_SOURCE_WINS, box_cancel_fd(spec), err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        if (!change->conflict)
            continue;
        const struct change *listed =
            request->listed ? changes_find(request->listed, change->path) : NULL;
        if (listed && !listed->conflict)
            return fail(err, EBUSY,
                        "your changes to '%.300s' now conflict with the sandbox's; if it was "
                        "renamed to a file that is held back, take that too",
                        change->path);
        strings_add(&conflicts, change->path);
        if (request->conflicts == CONFLICTS_HOST_WINS)
            change->result = change->target;
        else if (!change->result.mode)
            change->result = change->after;
    }
    if (!conflicts.count || request->conflicts != CONFLICTS_REFUSE)
        return 0;
    scoped_free char *names = paths_describe(&conflicts);
    return fail(err, EBUSY,
                "the host and the sandbox made conflicting changes to %s. Give --force to take the "
                "sandbox's side or --keep-host to keep yours, or run `cubby sync --markers %s` and "
                "settle it inside. To apply only the rest, name their paths",
                names, spec->record->id);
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

static bool waits_to_be_named(const struct change *change, const void *user)
{
    const struct apply_request *request = user;
    return (change->caution && !is_named(change, &request->paths)) ||
           (request->listed && !changes_find(request->listed, change->path));
}

/* The sandbox decides whether a file is executable, and whether a new one is private. */
static void settle_ownership(struct change *change, const struct stat *project, mode_t mask)
{
    const struct version *old = &change->target;
    struct version *new = &change->result;
    new->uid = old->mode ? old->uid : project->st_uid;
    new->gid = old->mode ? old->gid : project->st_gid;
    if (!S_ISREG(new->mode))
        return;
    mode_t executable = new->mode &S_IXUSR;
    mode_t mode = S_ISREG(old->mode) ? old->mode & ACCESSPERMS
                                     : (new->mode & 0755 & ~mask) | 0600 | executable;
    if (!executable)
        mode &= ~(mode_t)0111;
    else if (!(mode & S_IXUSR))
        mode |= S_IXUSR | (mode & 0044) >> 2;
    new->mode = S_IFREG | mode;
}

/* `all` has those that the host had already, so that an undo gives them back to the sandbox too. */
static int write_changes(const struct box_spec *spec, const struct changes *applied,
                         struct changes *all, struct error *err)
{
    struct stat project;
    if (fstat(applied->project_fd, &project) < 0)
        return fail(err, errno, "cannot read the project's folder: %m");
    mode_t mask = umask(0077);
    umask(mask);
    for (size_t i = 0; i < applied->count; i++) {
        changes_add(all, &applied->items[i]);
        settle_ownership(&all->items[all->count - 1], &project, mask);
    }
    changes_sort(all);
    all->folders = json_incref(applied->folders);
    all->project_fd = fcntl(applied->project_fd, F_DUPFD_CLOEXEC, 0);
    all->spool_fd = fcntl(applied->spool_fd, F_DUPFD_CLOEXEC, 0);
    return undo_write_reversibly(spec, all, err);
}

/* From now on the two sides have these in common. If that is not saved, the next apply finds
 * them settled and tries again. */
static int note_taken(const struct box_spec *spec, struct record *record, const struct changes *all,
                      json_t *shown, struct error *err)
{
    for (size_t i = 0; i < all->count; i++)
        if (ledger_entry(shown, all->items[i].path))
            json_put(ledger_entry(shown, all->items[i].path), "taken", json_true());
    review_release_checkpoints(record);
    if (base_amend_ancestor(spec, record, all, err) < 0 ||
        ledger_save(shown, spec->dir_fd, LEDGER_SHOWN, err) < 0)
        return fail_context(err, "the changes were applied, but that could not be noted");
    return 0;
}

static int plan(const struct box_spec *spec, const struct apply_request *request,
                const json_t *shown, struct changes *applied, struct changes *held,
                struct changes *settled, struct error *err)
{
    scoped_strings unseen = { 0 };
    scoped_fd project_fd = host_open_project(spec->record->project, err);
    const struct scan_options options = { request->paths,
                                          json_is_true(json_object_get(shown, "ignored")),
                                          request->guest };
    if (project_fd < 0 || review_changes(spec, &options, applied, settled, err) < 0 ||
        check_paths_match(applied, &request->paths, err) < 0)
        return error_result(err);
    find_unseen(applied, shown, &unseen);
    find_withdrawn(applied, settled, shown, &request->paths, &unseen);
    changes_move_if(applied, held, waits_to_be_named, request);
    if (settle_conflicts(spec, request, applied, err) < 0 || writer_check(applied, err) < 0)
        return error_result(err);
    return unseen.count && !request->dry_run ? refuse_unseen(spec->record->id, shown, &unseen, err)
                                             : 0;
}

int apply_changes(const struct box_spec *spec, struct record *record,
                  const struct apply_request *request, struct changes *applied,
                  struct changes *held, struct error *err)
{
    scoped_json *shown = ledger_load(spec->dir_fd, LEDGER_SHOWN, err);
    scoped_changes settled = CHANGES_EMPTY;
    if (!shown || plan(spec, request, shown, applied, held, &settled, err) < 0)
        return fail_context(err, "nothing was applied");
    if (request->dry_run || !(applied->count + settled.count))
        return 0;

    /* Ctrl-C takes effect once the project is whole again. */
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &old);
    int result = write_changes(spec, applied, &settled, err) < 0
                     ? error_result(err)
                     : note_taken(spec, record, &settled, shown, err);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return result;
}
