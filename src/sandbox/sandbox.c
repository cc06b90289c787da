#include "sandbox/sandbox.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/utf8.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "sandbox/discover.h"
#include "sandbox/gate.h"
#include "sandbox/spare.h"

void context_init(struct context *context, const struct settings *settings)
{
    *context = (struct context){ .settings = settings, .store = STORE_CLOSED };
    pthread_mutex_init(&context->lock, NULL);
}

void context_fini(struct context *context)
{
    spare_free(context->spare);
    store_fini(&context->store);
    pthread_mutex_destroy(&context->lock);
}

const struct store *context_store(struct context *context, struct error *err)
{
    pthread_mutex_lock(&context->lock);
    bool open = context->store.fd >= 0 ||
                store_open(&context->store, context->settings->state_dir, err) == 0;
    pthread_mutex_unlock(&context->lock);
    return open ? &context->store : NULL;
}

void caller_progress(const struct caller *caller, const char *text, uint64_t done, uint64_t total)
{
    if (caller->progress)
        caller->progress(caller->user, text, done, total);
}

void caller_notice(const struct caller *caller, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args);
    va_end(args);
    scoped_free char *safe = utf8_printable(text);
    if (!caller->notices)
        fprintf(stderr, "cubby: %s\n", safe);
    else if (!strings_contain(caller->notices, safe))
        strings_add(caller->notices, safe);
}

void sandbox_fini(struct sandbox *sandbox)
{
    /* Closing is not enough while a child that another thread forked still has a copy. */
    if (sandbox->dir_fd >= 0)
        flock(sandbox->dir_fd, LOCK_UN);
    fd_drop(&sandbox->dir_fd);
    record_fini(&sandbox->record);
}

struct box_spec sandbox_spec(const struct sandbox *sandbox)
{
    return (struct box_spec){ sandbox->store, &sandbox->record, sandbox->dir_fd,
                              sandbox->caller ? &sandbox->caller->cancel_fd : NULL };
}

static int load_record(struct sandbox *sandbox, const char *id, struct error *err)
{
    sandbox->backend = NULL;
    if (record_load(&sandbox->record, sandbox->dir_fd, err) == 0 &&
        (sandbox->backend = backend_find(sandbox->record.backend, err)))
        return 0;
    if (err->reason != REASON_NO_DOCUMENT)
        return fail_context(err, "cannot use sandbox '%s'", id);
    if (!store_holds(sandbox->store, id, sandbox->dir_fd))
        return store_deny_existence(id, err);
    return fail_as(
        err, REASON_DAMAGED, EBADMSG,
        "cannot use sandbox '%s': its record is missing; remove it with `cubby rm --discard`", id);
}

/* The record of a sandbox that is to be destroyed may be damaged. It is then left zeroed. */
static int admit(struct sandbox *sandbox, const char *id, enum operation operation,
                 struct error *err)
{
    record_fini(&sandbox->record);
    bool whole = load_record(sandbox, id, err) == 0;
    if (!whole && (err->reason != REASON_DAMAGED || operation != OPERATION_DESTROY))
        return error_result(err);
    if (!gate_shows(sandbox->caller, &sandbox->record))
        return store_deny_existence(id, err);
    return gate_admit(sandbox->caller, id, whole ? &sandbox->record : NULL, operation, err);
}

/* Takes the lock of a sandbox that has passed the gate. It may change or expire meanwhile. */
static int lock_and_admit(struct sandbox *sandbox, const char *id, enum operation operation,
                          struct error *err)
{
    const struct caller *caller = sandbox->caller;
    fd_replace(&sandbox->dir_fd,
               store_lock_visible(sandbox->store, id, caller->tenant, caller->cancel_fd, err));
    if (sandbox->dir_fd < 0 || admit(sandbox, id, operation, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(sandbox);
    spec.cancel_fd = NULL; /* A scan that is cut short would keep the sandbox for nothing. */
    if (!custody_retire_if_due(&spec)) {
        bool may_have_been_kept = sandbox->record.temporary && sandbox->record.project;
        return may_have_been_kept ? admit(sandbox, id, operation, err) : 0;
    }
    flock(sandbox->dir_fd, LOCK_UN);
    keeper_sweep_later(sandbox->store); /* It had no keeper to delete it. */
    scoped_fd successor = store_find_visible(sandbox->store, id, caller->tenant, err);
    return successor < 0
               ? successor
               : fail_as(err, REASON_NO_SANDBOX, ENOENT, "sandbox '%s' has just expired", id);
}

int sandbox_open_for(const struct caller *caller, const char *id, enum operation operation,
                     bool lock, struct sandbox *sandbox, struct error *err)
{
    *sandbox = (struct sandbox){ .caller = caller, .dir_fd = -1 };
    /* The gate comes before the lock too, so that nobody waits for what is not theirs. */
    if (!(sandbox->store = context_store(caller->context, err)) ||
        discover_one(caller, id, err) < 0 ||
        (sandbox->dir_fd = store_find_visible(sandbox->store, id, caller->tenant, err)) < 0 ||
        admit(sandbox, id, operation, err) < 0)
        return error_result(err);
    return lock ? lock_and_admit(sandbox, id, operation, err) : 0;
}

int sandbox_open(const struct caller *caller, const char *id, struct sandbox *sandbox,
                 struct error *err)
{
    return sandbox_open_for(caller, id, OPERATION_USE, false, sandbox, err);
}

int sandbox_open_locked(const struct caller *caller, const char *id, struct sandbox *sandbox,
                        struct error *err)
{
    return sandbox_open_for(caller, id, OPERATION_USE, true, sandbox, err);
}
