#include "sandbox/project/review.h"

#include "keeper/expiry.h"
#include "sandbox/gate.h"
#include "sandbox/project/sync.h"
#include "storage/project/base.h"
#include "storage/project/merged.h"
#include "storage/project/migrate.h"

#define LISTING_PATIENCE_MS (2 * SECOND_MS)

int project_prepare(struct sandbox *sandbox, struct error *err)
{
    const struct box_spec spec = sandbox_spec(sandbox);
    if (review_check_project(&sandbox->record, err) < 0 ||
        migrate_project(&spec, &sandbox->record, err) < 0)
        return error_result(err);
    return sandbox->record.ancestor          ? 0
           : sandbox_start(sandbox, err) < 0 ? error_result(err)
                                             : project_send(sandbox, err);
}

int project_connect(struct sandbox *sandbox, struct wire *guest, struct error *err)
{
    scoped_buffer request = { 0 };
    message_begin(&request, GUEST_PROJECT);
    return sandbox_ask_guest(sandbox, NULL, &request, guest, err);
}

/* `*guest` stays NULL if the files can be read here. */
static int reach_files(struct sandbox *sandbox, struct wire *wire, struct wire **guest,
                       struct error *err)
{
    if (project_prepare(sandbox, err) < 0)
        return error_result(err);
    if (sandbox->record.project_sent && project_connect(sandbox, *guest = wire, err) < 0)
        return error_result(err);
    const struct box_spec spec = sandbox_spec(sandbox);
    return merged_absorb(&spec, &sandbox->record, *guest, err);
}

int project_review(struct sandbox *sandbox, struct scan_options options, struct changes *changes,
                   struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    const struct box_spec spec = sandbox_spec(sandbox);
    if (reach_files(sandbox, &wire, &options.guest, err) < 0)
        return error_result(err);
    return review_changes(&spec, &options, changes, NULL, err);
}

int project_apply(struct sandbox *sandbox, struct apply_request request, struct changes *applied,
                  struct changes *held, struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    const struct box_spec spec = sandbox_spec(sandbox);
    if (reach_files(sandbox, &wire, &request.guest, err) < 0)
        return error_result(err);
    return apply_changes(&spec, &sandbox->record, &request, applied, held, err);
}

int project_unapplied(struct sandbox *sandbox, struct unapplied *work, struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    struct wire *guest = NULL;
    const struct box_spec spec = sandbox_spec(sandbox);
    if (reach_files(sandbox, &wire, &guest, err) < 0)
        return error_result(err);
    return review_unapplied(&spec, guest, work, err);
}

int project_absorb_settled(struct sandbox *sandbox, struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    scoped_changes changes = CHANGES_EMPTY, settled = CHANGES_EMPTY;
    struct scan_options options = { 0 };
    const struct box_spec spec = sandbox_spec(sandbox);
    if (reach_files(sandbox, &wire, &options.guest, err) < 0 ||
        review_changes(&spec, &options, &changes, &settled, err) < 0)
        return error_result(err);
    settled.spool_fd = fd_move(&changes.spool_fd);
    return base_amend_ancestor(&spec, &sandbox->record, &settled, err);
}

static void examine(const struct caller *caller, struct sandbox_summary *item)
{
    struct error ignored;
    scoped_unapplied work = { 0 };
    const struct store *store = &caller->context->store;
    const struct caller watcher = { caller->context, caller->cancel_fd, .watching = true };
    scoped_sandbox sandbox = { &watcher, store,
                               store_find_visible(store, item->record.id, caller->tenant, &ignored),
                               .locked = true };
    if (sandbox.dir_fd < 0 ||
        store_await_lock(sandbox.dir_fd, LISTING_PATIENCE_MS, caller->cancel_fd, &ignored) < 0 ||
        !store_holds(store, item->record.id, sandbox.dir_fd) ||
        record_load(&sandbox.record, sandbox.dir_fd, &ignored) < 0 ||
        !gate_shows(caller, &sandbox.record) ||
        gate_admit(caller, item->record.id, &sandbox.record, OPERATION_SET_NETWORK, &ignored) < 0 ||
        (sandbox.record.project_sent && !sandbox.record.ancestor) ||
        project_unapplied(&sandbox, &work, &ignored) < 0)
        return;
    item->unapplied = json_pack("{s:I, s:I, s:I}", "files", (json_int_t)work.files.count, "refs",
                                (json_int_t)work.commits.count, "checkpoints",
                                (json_int_t)work.checkpoints.count);
    const struct box_spec spec = sandbox_spec(&sandbox);
    if (unapplied_any(&work))
        item->unapplied_text = unapplied_describe(&work);
    else if (item->record.kept_since_ms && !item->running)
        item->kept_until_ms = expiry_kept_until_ms(&spec);
}

void project_examine_all(const struct caller *caller, struct sandbox_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (listing->items[i].record.project && !listing->items[i].problem)
            examine(caller, &listing->items[i]);
}
