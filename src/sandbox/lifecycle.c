#include "sandbox/sandbox.h"

#include <sys/file.h>

#include "base/clock.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "sandbox/discover.h"
#include "sandbox/project.h"
#include "sandbox/project/review.h"
#include "sandbox/project/sync.h"
#include "storage/project/base.h"
#include "storage/project/migrate.h"
#include "store/losses.h"

int sandbox_boot(struct sandbox *sandbox, struct error *err)
{
    struct context *context = sandbox->caller->context;
    const struct backend *backend = sandbox->backend;
    if (backend->prepare) {
        backend->prepare();
        backend->await_prepared();
    }
    struct box_spec spec = sandbox_spec(sandbox);
    bool fork = sandbox->used_at_once && backend->await && !context->settings->has_secrets &&
                !sandbox->record.network.secrets.count;
    if (migrate_project(&spec, &sandbox->record, err) < 0 ||
        keeper_start(&spec, fork ? KEEPER_FORK : KEEPER_SPAWN, &sandbox->report, err) < 0)
        return fail_as(err, REASON_START_FAILED, err->code, "cannot start the sandbox: %s",
                       err->text);
    if (!sandbox->record.project_sent)
        return 0;
    if (sandbox->settling)
        return 0; /* The box died during what follows, which goes on in the new one. */
    sandbox->settling = true;
    project_link_own_path(sandbox);
    int result = project_send(sandbox, err);
    sandbox->settling = false;
    return result;
}

int sandbox_stop_on_request(struct sandbox *sandbox, const char *also, struct error *err)
{
    scoped_strings known = { 0 };
    sandbox_report_losses(sandbox);
    if (keeper_stop(sandbox->dir_fd, sandbox->caller->cancel_fd, err) < 0)
        return error_result(err);
    if (also)
        losses_add(sandbox->dir_fd, also);
    losses_take(sandbox->dir_fd, sandbox->caller->context->from_tool, &known);
    return 0;
}

static int stop_and_boot(struct sandbox *sandbox, struct error *err)
{
    return sandbox_stop_on_request(sandbox, NULL, err) < 0 ? error_result(err)
                                                           : sandbox_boot(sandbox, err);
}

int sandbox_restart(const struct caller *caller, const char *id, struct sandbox *sandbox,
                    struct error *err)
{
    if (sandbox_open_locked(caller, id, sandbox, err) < 0)
        return error_result(err);
    if (sandbox->record.files_in_memory)
        return fail(err, ENOTSUP,
                    "this sandbox's files are in memory and a restart would lose them, because "
                    "the state directory is on an overlay; put --state-dir on a volume");
    scoped_sync_result synced = SYNC_RESULT_EMPTY;
    if (stop_and_boot(sandbox, err) < 0)
        return error_result(err);
    if (sandbox->record.project && project_sync(sandbox, false, &synced, err) < 0)
        caller_notice(caller,
                      "The sandbox has restarted, but may lack the host's later changes: %s.",
                      err->text);
    return synced.needs_restart ? stop_and_boot(sandbox, err) : 0;
}

/* `verb` is "reset" or "destroy". Checkpoints outlast a reset. */
static int refuse_if_unapplied(struct sandbox *sandbox, const char *verb, struct error *err)
{
    const char *discard = sandbox->caller->context->wording->discard, *id = sandbox->record.id;
    scoped_unapplied work = { 0 };
    if (project_unapplied(sandbox, &work, err) < 0)
        return err->code == ECANCELED ? error_result(err)
                                      : fail(err, EPERM,
                                             "cannot tell whether sandbox '%s' has unapplied "
                                             "changes: %.600s. To %s it anyway, give %s",
                                             id, err->text, verb, discard);
    if (!(text_equal(verb, "reset") ? unapplied_in_files(&work) : unapplied_any(&work)))
        return 0;
    scoped_free char *advice = project_apply_advice(sandbox), *what = unapplied_describe(&work);
    return fail(
        err, EPERM,
        "sandbox '%s' has unapplied changes to its project (%.300s). %.500s. To lose them, give %s",
        id, what, advice, discard);
}

/* First so that a refusal ends no process, and again for what they wrote meanwhile, where that can
 * be read without the box. */
static int stop_unless_unapplied(struct sandbox *sandbox, const char *verb, struct error *err)
{
    if (!sandbox->record.project)
        return 0;
    bool was_running = store_is_running(sandbox->dir_fd);
    if (refuse_if_unapplied(sandbox, verb, err) < 0)
        return error_result(err);
    if (!was_running || sandbox->record.project_sent)
        return 0;
    return sandbox_stop_on_request(sandbox, NULL, err) < 0
               ? error_result(err)
               : refuse_if_unapplied(sandbox, verb, err);
}

int sandbox_reset(const struct caller *caller, const char *id, bool discard,
                  struct sandbox *sandbox, struct error *err)
{
    if (sandbox_open_for(caller, id, OPERATION_RESET, true, sandbox, err) < 0 ||
        (!discard && stop_unless_unapplied(sandbox, "reset", err) < 0) ||
        project_take_base(sandbox, err) < 0 ||
        sandbox_stop_on_request(sandbox, "Another call reset the sandbox, which erases its files.",
                                err) < 0 ||
        sandbox->backend->reset(sandbox->store, sandbox->dir_fd, &sandbox->record, err) < 0 ||
        discover_save(sandbox, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(sandbox);
    base_settle(&spec);
    sandbox->backend->tidy(&spec);
    if (sandbox_boot(sandbox, err) < 0)
        return error_result(err);
    project_introduce_user(sandbox);
    return 0;
}

/* Or another machine would find the box again before a sweep has deleted it. */
static int destroy_if_shared(const struct sandbox *sandbox, struct error *err)
{
    const struct backend *backend = sandbox->backend;
    struct box_spec spec = sandbox_spec(sandbox);
    return backend && backend->shared ? backend->destroy(&spec, err) : 0;
}

/* The sandbox is locked. Its keeper, if it has one, deletes the files after we let go. This cannot
 * be cancelled, since it is how a cancelled call cleans up. */
static int remove_sandbox(struct sandbox *sandbox, const char *id, bool wait, struct error *err)
{
    bool has_keeper = keeper_order(sandbox->dir_fd, KEEPER_STOP_FOR_GOOD);
    if (((wait || !has_keeper) && keeper_stop(sandbox->dir_fd, -1, err) < 0) ||
        (wait && destroy_if_shared(sandbox, err) < 0) ||
        store_discard(sandbox->store, id, NULL, err) < 0)
        return error_result(err);
    sandbox_unlock(sandbox);
    if (!has_keeper)
        keeper_sweep_later(sandbox->store);
    return 0;
}

int sandbox_destroy(const struct caller *caller, const char *id, bool discard, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (sandbox_open_for(caller, id, OPERATION_DESTROY, true, &sandbox, err) < 0)
        return error_result(err);
    if (!discard && !sandbox.record.id)
        return fail(
            err, EPERM,
            "the record of sandbox '%s' is damaged or missing, so it may have unapplied "
            "changes. What it wrote is in %.500s/sandboxes/%s. To lose that, give --discard",
            id, sandbox.store->path, id);
    if ((!discard && stop_unless_unapplied(&sandbox, "destroy", err) < 0) ||
        remove_sandbox(&sandbox, id, true, err) < 0)
        return error_result(err);
    if (!sandbox.record.temporary)
        fsync(sandbox.store->sandboxes_fd);
    return 0;
}

/* Stops it, and if it has work, keeps it and returns 1. */
static int keep_if_unapplied(struct sandbox *sandbox, struct error *err)
{
    scoped_unapplied work = { 0 };
    const struct box_spec spec = sandbox_spec(sandbox);
    bool sent = sandbox->record.project_sent;
    bool keep = sent && (project_unapplied(sandbox, &work, err) < 0 || unapplied_any(&work));
    if (keeper_stop(sandbox->dir_fd, -1, err) < 0)
        return error_result(err);
    return sent ? keep : expiry_keep_if_unapplied(&spec);
}

bool sandbox_end_one_off(struct sandbox *sandbox, struct strings *notes)
{
    struct error err;
    sandbox->locked = flock(sandbox->dir_fd, LOCK_EX) == 0;
    if (!store_holds(sandbox->store, sandbox->record.id, sandbox->dir_fd))
        return true;

    project_report(sandbox, NULL, notes);
    int result = sandbox->record.project ? keep_if_unapplied(sandbox, &err) : 0;
    if (result > 0) {
        scoped_free char *advice = project_apply_advice(sandbox);
        strings_adopt(notes,
                      xformat("The project was changed, so sandbox %s is stopped and kept. %s.",
                              sandbox->record.id, advice));
        return false;
    }
    if (result == 0 && remove_sandbox(sandbox, sandbox->record.id, false, &err) == 0)
        return true;
    strings_adopt(notes, xformat("The sandbox could not be removed: %s.", err.text));
    return false;
}
