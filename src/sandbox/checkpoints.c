#include "sandbox/checkpoints.h"

#include <ctype.h>

#include "keeper/keeper.h"
#include "sandbox/discover.h"
#include "sandbox/gate.h"
#include "sandbox/pause.h"
#include "sandbox/project/review.h"
#include "storage/layers/layers.h"
#include "storage/project/base.h"

#define NAMES_SUGGESTED 10

void checkpoint_result_fini(struct checkpoint_result *result)
{
    strings_fini(&result->names);
}

static int check_name(const char *name, struct error *err)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) ||
           (length && name[length] && strchr("._-", name[length])))
        length++;
    if (!length || name[length] || length > CHECKPOINT_NAME_MAX)
        return fail(err, EINVAL,
                    "'%.80s' is not a checkpoint name; use 1 to %d letters, digits, '.', '_' and "
                    "'-', starting with a letter or digit",
                    name, CHECKPOINT_NAME_MAX);
    return 0;
}

static int index_of(const struct record *record, const char *name)
{
    const struct strings *names = &record->checkpoints;
    return names->count ? text_index((const char *const *)names->items, name) : -1;
}

static int find(const struct record *record, const char *name, struct error *err)
{
    const struct strings *names = &record->checkpoints;
    int index = index_of(record, name);
    if (index >= 0)
        return index;
    error_set(err, ENOENT, "sandbox '%s' has no checkpoint '%.80s'; %s", record->id, name,
              names->count ? "its newest are" : "it has none");
    for (size_t i = 0; i < MIN(names->count, NAMES_SUGGESTED); i++)
        error_append(err, "%s %s", i ? "," : "", names->items[names->count - 1 - i]);
    return error_result(err);
}

static void remove_item(struct strings *list, size_t index)
{
    free(list->items[index]);
    memmove(list->items + index, list->items + index + 1, (list->count-- - index) * sizeof(char *));
}

static void forget(struct record *record, int index)
{
    struct strings *models = &record->model_checkpoints;
    for (size_t i = models->count; i-- > 0;)
        if (text_equal(models->items[i], record->checkpoints.items[index]))
            remove_item(models, i);
    json_object_del(record->checkpoint_bases, record->checkpoints.items[index]);
    remove_item(&record->checkpoints, (size_t)index);
    remove_item(&record->checkpoint_snapshots, (size_t)index);
}

static const struct backend *capable_backend(const struct sandbox *sandbox, struct error *err)
{
    const struct backend *backend = sandbox->backend;
    if (!backend->storage)
        error_set(err, ENOTSUP, "the %s backend has no checkpoints or forks", backend->name);
    else if (sandbox->record.files_in_memory)
        error_set(
            err, ENOTSUP,
            "this sandbox's files are in memory, where they cannot be kept, because the state "
            "directory is on an overlay; put --state-dir on a volume");
    else
        return backend;
    return NULL;
}

static int stop(struct sandbox *sandbox, const char *also, bool *stopped, struct error *err)
{
    *stopped = box_is_running(sandbox->dir_fd, &sandbox->record);
    if (sandbox_stop_on_request(sandbox, also, err) < 0)
        return error_result(err);
    /* It tells the calls that this cut short why, and starts the idle time afresh. */
    store_write_stop_note(sandbox->dir_fd, LIMIT_NONE,
                          "a checkpoint, restore or fork stopped the sandbox");
    return 0;
}

static int freeze(struct sandbox *sandbox, const struct backend *backend, bool *stopped,
                  struct error *err)
{
    if (stop(sandbox, NULL, stopped, err) < 0)
        return error_result(err);
    return backend->storage->freeze(sandbox->store, sandbox->dir_fd, &sandbox->record, err);
}

static void release(void *hold)
{
    wire_fini(&((struct hold *)hold)->wire);
}

/* 1 if it has been done, and 0 if the box is to be stopped instead: that takes no time and no
 * space, and an idle one loses nothing by it. */
static int copy_while_running(struct sandbox *sandbox, const struct backend *backend,
                              struct error *err)
{
    struct hold hold = { WIRE_CLOSED };
    const struct box_spec spec = sandbox_spec(sandbox);
    if (!backend->storage->copy || !store_is_running(sandbox->dir_fd))
        return 0;
    int result = sandbox_hold(sandbox, &hold, err);
    if (result < 0 || !hold.busy) {
        release(&hold);
        return result < 0 && err->code == ECANCELED ? result : 0;
    }
    if (backend->storage->copy(&spec, &sandbox->record,
                               &(struct copy_terms){ hold.room_bytes, release, &hold }, err) == 0)
        return 1;
    if (backend->storage->settle(&spec))
        keeper_sweep_later(sandbox->store);
    if (err->reason != REASON_NO_ROOM)
        return fail_context(err, "cannot save the running sandbox's files");
    caller_notice(sandbox->caller, "There was no room on disk to copy the sandbox's files while it "
                                   "ran, so it was stopped instead.");
    return 0;
}

/* Makes present_snapshot() name the present files. */
static int save(struct sandbox *sandbox, const struct backend *backend, bool *stopped,
                struct error *err)
{
    int copied = copy_while_running(sandbox, backend, err);
    return copied ? MIN(copied, 0) : freeze(sandbox, backend, stopped, err);
}

static const char *present_snapshot(const struct record *record)
{
    return record->upper_copy ? record->upper_copy : record->snapshot;
}

/* The new snapshot lies over the one that it replaces, and would keep every rewritten file of that.
 * The saved record names the old checkpoint until the caller saves the merged one. */
static int drop_replaced(struct sandbox *sandbox, const struct backend *backend, int index,
                         struct error *err)
{
    struct record *record = &sandbox->record;
    if (discover_save(sandbox, err) < 0)
        return error_result(err);
    forget(record, index);
    scoped_free char *frozen = text_copy(record->snapshot);
    /* If this fails, the space is only freed later. */
    backend->storage->compact(sandbox->store, sandbox->dir_fd, record, &(struct error){ 0 });
    if (!record->snapshot) /* This backend's snapshots do not lie over each other. */
        record->snapshot = take(frozen);
    return 0;
}

/* What `checkpoint_bases` is to say of the present files. In doubt they have work. */
static json_t *describe_project(struct sandbox *sandbox)
{
    scoped_unapplied work = { 0 };
    const struct record *record = &sandbox->record;
    bool has_work =
        project_unapplied(sandbox, &work, &(struct error){ 0 }) < 0 || unapplied_in_files(&work);
    return json_pack("{s:s, s:s, s:b}", "base", record->base, "ancestor", record->ancestor, "work",
                     has_work);
}

void checkpoint_choose_bases(const struct record *source, const char *name, struct record *record)
{
    const json_t *saved = name ? json_object_get(source->checkpoint_bases, name) : NULL;
    base_assign(&record->base, text_copy(name ? json_member_text(saved, "base") : source->base));
    base_assign(&record->ancestor,
                text_copy(name ? json_member_text(saved, "ancestor") : source->ancestor));
}

static int add(struct sandbox *sandbox, const struct backend *backend, const char *name,
               bool replace, bool *stopped, struct error *err)
{
    struct record *record = &sandbox->record;
    int index = index_of(record, name);
    if (index >= 0 && !replace)
        return fail(err, EEXIST,
                    "sandbox '%s' has a checkpoint '%s'; choose another name, or give %s",
                    record->id, name, sandbox->caller->context->wording->replace);
    if (index < 0 && record->checkpoints.count >= CHECKPOINTS_MAX)
        return fail(err, EDQUOT, "sandbox '%s' has %d checkpoints, the most allowed; delete one",
                    record->id, CHECKPOINTS_MAX);
    if (record->project && project_prepare(sandbox, err) < 0)
        return error_result(err);
    scoped_json *project = record->project ? describe_project(sandbox) : NULL;
    if (save(sandbox, backend, stopped, err) < 0 ||
        (index >= 0 && drop_replaced(sandbox, backend, index, err) < 0))
        return error_result(err);
    if (project && !record->checkpoint_bases)
        record->checkpoint_bases = json_object();
    json_put(record->checkpoint_bases, name, take(project));
    if (sandbox->caller->context->from_tool && !record->made_by_model)
        strings_add(&record->model_checkpoints, name);
    strings_add(&record->checkpoints, name);
    strings_add(&record->checkpoint_snapshots, present_snapshot(record));
    return 0;
}

/* A checkpoint that was copied from a running box does not. */
static bool may_lie_beneath(const struct sandbox *sandbox, const char *snapshot)
{
    scoped_stack stack = { 0 };
    if (!sandbox->backend->storage->copy ||
        frozen_stack_load(&stack, sandbox->store, sandbox->record.snapshot, &(struct error){ 0 }) <
            0)
        return true;
    for (size_t i = 0; i < stack.count; i++)
        if (text_equal(stack.items[i].name, snapshot) || *stack.items[i].source)
            return true;
    return false;
}

/* The present files may still lie over the checkpoint's, and keep even the deleted ones. */
static int delete_checkpoint(struct sandbox *sandbox, const struct backend *backend, int index,
                             bool *stopped, struct error *err)
{
    struct record *record = &sandbox->record;
    if (record->upper_copy) { /* Only the next copy would be made over it. */
        forget(record, index);
        if (!strings_contain(&record->checkpoint_snapshots, record->upper_copy))
            free(take(record->upper_copy));
        return 0;
    }
    bool compacts =
        record->snapshot && may_lie_beneath(sandbox, record->checkpoint_snapshots.items[index]);
    for (size_t i = 0; compacts && i < record->checkpoint_snapshots.count; i++)
        compacts = i == (size_t)index ||
                   !text_equal(record->checkpoint_snapshots.items[i], record->snapshot);
    if (compacts && (freeze(sandbox, backend, stopped, err) < 0 || discover_save(sandbox, err) < 0))
        return error_result(err);
    forget(record, index);
    if (compacts) /* If this fails, the space is only freed later. */
        backend->storage->compact(sandbox->store, sandbox->dir_fd, record, &(struct error){ 0 });
    return 0;
}

static int change_record(struct sandbox *sandbox, const struct backend *backend,
                         enum checkpoint_action action, const char *name, bool *stopped,
                         struct error *err)
{
    struct record *record = &sandbox->record;
    bool drops = (action == CHECKPOINT_REPLACE || action == CHECKPOINT_DELETE) &&
                 index_of(record, name) >= 0 && !strings_contain(&record->model_checkpoints, name);
    if (drops &&
        gate_admit(sandbox->caller, record->id, record, OPERATION_DROP_CHECKPOINT, err) < 0)
        return error_result(err);
    if (action == CHECKPOINT_ADD || action == CHECKPOINT_REPLACE)
        return add(sandbox, backend, name, action == CHECKPOINT_REPLACE, stopped, err);
    int index = find(record, name, err);
    if (index < 0)
        return index;
    if (action == CHECKPOINT_DELETE)
        return delete_checkpoint(sandbox, backend, index, stopped, err);
    if (stop(sandbox, "Another call put the sandbox's files back to a checkpoint.", stopped, err) <
        0)
        return error_result(err);
    checkpoint_choose_bases(record, name, record);
    return backend->storage->rewind(sandbox->store, sandbox->dir_fd, record,
                                    record->checkpoint_snapshots.items[index], err);
}

/* `before` is NULL if that could not be told. */
static void report_dropped(struct sandbox *sandbox, const struct unapplied *before)
{
    scoped_unapplied after = { 0 }, dropped = { 0 };
    if (!before) {
        caller_notice(sandbox->caller, "The restore may have dropped unapplied changes.");
        return;
    }
    if (unapplied_in_files(before))
        project_unapplied(sandbox, &after, &(struct error){ 0 });
    unapplied_subtract(before, &after, &dropped);
    scoped_free char *what = unapplied_describe(&dropped);
    if (*what)
        caller_notice(sandbox->caller, "The restore dropped unapplied %s.", what);
}

int checkpoint_act(const struct caller *caller, const char *id, enum checkpoint_action action,
                   const char *name, struct checkpoint_result *result, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_unapplied work = { 0 };
    const struct backend *backend;
    if (check_name(name, err) < 0 || sandbox_open_locked(caller, id, &sandbox, err) < 0 ||
        !(backend = capable_backend(&sandbox, err)))
        return error_result(err);
    bool drops = action == CHECKPOINT_RESTORE && sandbox.record.project;
    bool known = drops && project_unapplied(&sandbox, &work, err) == 0;
    if (change_record(&sandbox, backend, action, name, &result->stopped, err) < 0 ||
        discover_save(&sandbox, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(&sandbox);
    base_settle(&spec);
    bool has_garbage = backend->storage->settle(&spec);
    if (drops) {
        project_absorb_settled(&sandbox, &(struct error){ 0 }); /* Or a conflict may follow. */
        report_dropped(&sandbox, known ? &work : NULL);
    }
    sandbox_unlock(&sandbox);
    if (has_garbage)
        keeper_sweep_later(sandbox.store);
    strings_extend(&result->names, &sandbox.record.checkpoints);
    return 0;
}

const char *checkpoint_snapshot(struct sandbox *sandbox, const char *name, bool *stopped,
                                struct error *err)
{
    struct record *record = &sandbox->record;
    struct box_spec spec = sandbox_spec(sandbox);
    const struct backend *backend = capable_backend(sandbox, err);
    int index = backend && name ? find(record, name, err) : 0;
    if (!backend || index < 0 || (!name && record->project && project_prepare(sandbox, err) < 0) ||
        (!name && save(sandbox, backend, stopped, err) < 0))
        return NULL;
    /* Or each fork would leave the source a copy that no checkpoint names. */
    if (!name && record->upper_copy)
        backend->storage->compact(sandbox->store, sandbox->dir_fd, record, &(struct error){ 0 });
    if (!name && discover_save(sandbox, err) < 0)
        return NULL;
    backend->storage->settle(&spec); /* Also ends a checkpoint that a crash cut short. */
    return name ? record->checkpoint_snapshots.items[index] : present_snapshot(record);
}
