#include "storage/project/migrate.h"

#include "storage/project/base.h"
#include "storage/project/host.h"
#include "storage/project/ledger.h"
#include "storage/project/scanner.h"

/* What its applies wrote: `files` of { before, after }, with `taken` unless that was undone. */
#define LEDGER_APPLIED "review-applied.json"

/* Where the host's file has changed since the sandbox was made, nobody has what both began with. */
static int find_exceptions(const struct box_spec *spec, struct changes *changes,
                           struct changes *exceptions, struct error *err)
{
    scoped_json *applied = ledger_load(spec->dir_fd, LEDGER_APPLIED, err);
    if (!applied || (changes->project_fd = host_open_project(spec->record->project, err)) < 0 ||
        scan_changes(spec, &(struct scan_options){ 0 }, changes, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes->count; i++) {
        struct change change = changes->items[i];
        struct host_entry host;
        if (host_look(changes->project_fd, change.path, &host, err) < 0)
            return error_result(err);
        bool taken = ledger_says(applied, change.path, "taken", change.after.digest);
        bool ours = ledger_says(applied, change.path, "after", change.before.digest) ||
                    ledger_says(applied, change.path, "before", change.before.digest);
        if (!taken)
            change.after = version_unknown();
        if (taken ||
            (change.before.mode && host.changed_ms > spec->record->project_since_ms && !ours))
            changes_add(exceptions, &change);
    }
    exceptions->spool_fd = fd_move(&changes->spool_fd);
    return 0;
}

int migrate_project(const struct box_spec *spec, struct record *record, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY, exceptions = CHANGES_EMPTY;
    if (!record->project || record->base)
        return 0;
    if (record->project_sent)
        return fail(err, ENOTSUP,
                    "this checkpoint was made on another machine, so its changes to the project "
                    "cannot be told; restore one that was made here");
    if (!(record->base = base_take(spec, NULL, err)))
        return error_result(err);
    base_assign(&record->ancestor, xstrdup(record->base));
    if (find_exceptions(spec, &changes, &exceptions, err) == 0 &&
        base_amend_ancestor(spec, record, &exceptions, err) == 0)
        return 0;
    base_assign(&record->base, NULL);
    base_assign(&record->ancestor, NULL);
    return fail_context(err, "cannot give sandbox '%s' a fixed copy of its project", record->id);
}
