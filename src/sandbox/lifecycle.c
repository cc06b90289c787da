#include "sandbox/sandbox.h"

#include <sys/file.h>

#include "base/clock.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "sandbox/discover.h"
#include "sandbox/project.h"
#include "storage/project/review.h"
#include "store/losses.h"

int sandbox_boot(struct sandbox *sandbox, struct error *err)
{
    struct context *context = sandbox->caller->context;
    const struct backend *backend = sandbox->backend;
    pthread_mutex_lock(&context->lock);
    if (!context->prepared && backend->prepare)
        backend->prepare();
    context->prepared = true;
    pthread_mutex_unlock(&context->lock);
    struct box_spec spec = sandbox_spec(sandbox);
    bool fork = sandbox->used_at_once && backend->await && !context->settings->has_secrets;
    if (keeper_start(&spec, fork ? KEEPER_FORK : KEEPER_SPAWN, &sandbox->report, err) < 0)
        return fail_as(err, REASON_START_FAILED, err->code, "cannot start the sandbox: %s",
                       err->text);
    return 0;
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

int sandbox_restart(const struct caller *caller, const char *id, struct sandbox *sandbox,
                    struct error *err)
{
    if (sandbox_open_locked(caller, id, sandbox, err) < 0)
        return error_result(err);
    if (sandbox->record.files_in_memory)
        return fail(err, ENOTSUP,
                    "this sandbox's files are in memory and a restart would lose them, because "
                    "the state directory is on an overlay; put --state-dir on a volume");
    return sandbox_stop_on_request(sandbox, NULL, err) < 0 ? error_result(err)
                                                           : sandbox_boot(sandbox, err);
}

int sandbox_reset(const struct caller *caller, const char *id, struct sandbox *sandbox,
                  struct error *err)
{
    if (sandbox_open_for(caller, id, OPERATION_RESET, true, sandbox, err) < 0 ||
        sandbox_stop_on_request(sandbox, "Another call reset the sandbox, which erases its files.",
                                err) < 0 ||
        sandbox->backend->reset(sandbox->store, sandbox->dir_fd, &sandbox->record, err) < 0)
        return error_result(err);
    /* No file is left that could be older than the host's, unless a checkpoint has one. */
    if (sandbox->record.project && !sandbox->record.checkpoints.count)
        sandbox->record.project_since_ms = clock_wall_ms();
    if (discover_save(sandbox, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(sandbox);
    sandbox->backend->tidy(&spec);
    return sandbox_boot(sandbox, err);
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
    flock(sandbox->dir_fd, LOCK_UN);
    if (!has_keeper)
        keeper_sweep_later(sandbox->store);
    return 0;
}

static int refuse_if_unapplied(const struct sandbox *sandbox, struct error *err)
{
    const char *discard = sandbox->caller->context->wording->discard;
    struct box_spec spec = sandbox_spec(sandbox);
    struct error failure;
    int unapplied = review_has_unapplied(&spec, &failure);
    if (unapplied < 0 && failure.code == ECANCELED)
        return fail(err, ECANCELED, "%s", failure.text);
    if (unapplied < 0)
        return fail(err, EPERM,
                    "cannot tell whether sandbox '%s' has unapplied changes: %.600s. To destroy it "
                    "anyway, give %s",
                    sandbox->record.id, failure.text, discard);
    if (!unapplied)
        return 0;
    scoped_free char *advice = project_apply_advice(sandbox);
    return fail(err, EPERM,
                "sandbox '%s' has unapplied changes to its project. %s. To lose them, give %s",
                sandbox->record.id, advice, discard);
}

/* First so that a refusal ends no process, and again for what they wrote meanwhile. */
static int stop_unless_unapplied(struct sandbox *sandbox, struct error *err)
{
    if (refuse_if_unapplied(sandbox, err) < 0)
        return error_result(err);
    if (!store_is_running(sandbox->dir_fd))
        return 0;
    return keeper_stop(sandbox->dir_fd, sandbox->caller->cancel_fd, err) < 0
               ? error_result(err)
               : refuse_if_unapplied(sandbox, err);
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
    if ((!discard && sandbox.record.project && stop_unless_unapplied(&sandbox, err) < 0) ||
        remove_sandbox(&sandbox, id, true, err) < 0)
        return error_result(err);
    if (!sandbox.record.temporary)
        fsync(sandbox.store->sandboxes_fd);
    return 0;
}

bool sandbox_end_one_off(struct sandbox *sandbox, struct strings *notes)
{
    struct error err;
    struct box_spec spec = sandbox_spec(sandbox);
    spec.cancel_fd = NULL; /* A scan that is cut short would keep the sandbox for nothing. */
    flock(sandbox->dir_fd, LOCK_EX);
    if (!store_holds(sandbox->store, sandbox->record.id, sandbox->dir_fd))
        return true;
    scoped_strings hidden = { 0 };
    project_report(sandbox, &hidden, notes);
    int result = sandbox->record.project ? keeper_stop(sandbox->dir_fd, -1, &err) : 0;
    if (result == 0 && expiry_keep_if_unapplied(&spec)) {
        scoped_free char *advice = project_apply_advice(sandbox);
        strings_adopt(notes, xformat("The project was changed, so sandbox %s is stopped and kept "
                                     "for %d days. %s.",
                                     sandbox->record.id, EXPIRY_KEPT_DAYS, advice));
        return false;
    }
    if (result == 0 && remove_sandbox(sandbox, sandbox->record.id, false, &err) == 0)
        return true;
    strings_adopt(notes, xformat("The sandbox could not be removed: %s.", err.text));
    return false;
}
