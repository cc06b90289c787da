#include "sandbox/sandbox.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "sandbox/discover.h"
#include "sandbox/gate.h"
#include "sandbox/one_off.h"
#include "store/losses.h"
#include "store/settings_network.h"

#define PATIENCE_MS (2 * MINUTE_MS)
#define WATCHER_PATIENCE_MS (2 * SECOND_MS) /* A keeper is silent while its box boots. */
#define STARTS_MAX 3
#define TOGETHER_MAX (16 * KIB) /* Fits in a socket that nobody is reading yet. */

void context_init(struct context *context, const struct settings *settings,
                  const struct wording *wording)
{
    *context = (struct context){ .settings = settings, .wording = wording, .store = STORE_CLOSED };
    pthread_mutex_init(&context->lock, NULL);
    pthread_mutex_init(&context->shared_lock, NULL);
}

void context_fini(struct context *context)
{
    spare_free(take(context->spare));
    /* No keeper can tell whether these have work. Any that has is refused, and stays. */
    for (size_t i = 0; i < context->sent_ids.count; i++)
        sandbox_destroy(&(struct caller){ context, -1 }, context->sent_ids.items[i], false,
                        &(struct error){ 0 });
    strings_fini(&context->sent_ids);
    json_decref(context->shared_ids);
    pthread_mutex_destroy(&context->shared_lock);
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
        say("%s", text);
    else if (!strings_contain(caller->notices, safe))
        strings_add(caller->notices, safe);
}

/* Closing is not enough while a child that another thread forked still has a copy. */
void sandbox_unlock(struct sandbox *sandbox)
{
    if (sandbox->dir_fd >= 0)
        flock(sandbox->dir_fd, LOCK_UN);
    sandbox->locked = false;
}

void sandbox_fini(struct sandbox *sandbox)
{
    sandbox_unlock(sandbox);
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
    sandbox->locked = sandbox->dir_fd >= 0;
    if (sandbox->dir_fd < 0 || admit(sandbox, id, operation, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(sandbox);
    spec.cancel_fd = NULL; /* A scan that is cut short would keep the sandbox for nothing. */
    if (!expiry_retire_if_due(&spec)) {
        bool may_have_been_kept = sandbox->record.temporary && sandbox->record.project;
        return may_have_been_kept ? admit(sandbox, id, operation, err) : 0;
    }
    sandbox_unlock(sandbox);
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
        admit(sandbox, id, operation, err) < 0 ||
        (lock && lock_and_admit(sandbox, id, operation, err) < 0)) {
        sandbox_fini(sandbox);
        return error_result(err);
    }
    return 0;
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

int sandbox_ask_running_keeper(const struct sandbox *sandbox, const struct buffer *request,
                               struct wire *wire, struct message *reply, struct error *err)
{
    int fd = keeper_connect(sandbox->dir_fd);
    if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED))
        return fail_as(err, REASON_DISCONNECTED, ECONNRESET, "sandbox '%s' is not running",
                       sandbox->record.id);
    if (fd < 0)
        return fail(err, errno, "cannot reach sandbox '%s': %m", sandbox->record.id);
    wire_fini(wire);
    bool watching = sandbox->caller->watching;
    scoped_buffer marked = { 0 };
    if (watching) {
        buffer_append(&marked, request->data, request->length);
        message_add_number(&marked, FIELD_WATCHING, true);
    }
    wire_init(wire, fd, sandbox->caller->cancel_fd, watching ? WATCHER_PATIENCE_MS : PATIENCE_MS);
    wire->check = keeper_check_awake;
    if (keeper_check_supervised(fd, err) < 0 ||
        wire_send(wire, watching ? &marked : request, err) < 0 ||
        wire_expect(wire, MESSAGE_OK, reply, err) < 0)
        return error_result(err);
    wire->patience_ms = PATIENCE_MS;
    return 0;
}

static int start_on_use(struct sandbox *sandbox, const struct buffer *request, struct wire *wire,
                        struct message *reply, struct error *err)
{
    scoped_sandbox other = SANDBOX_CLOSED;
    struct sandbox *locked = sandbox->locked ? sandbox : &other;
    if (!sandbox->locked &&
        sandbox_open_locked(sandbox->caller, sandbox->record.id, locked, err) < 0)
        return error_result(err);
    if (!store_holds(sandbox->store, sandbox->record.id, sandbox->dir_fd))
        return fail_as(err, REASON_NO_SANDBOX, ENOENT, "sandbox '%s' was destroyed during the call",
                       sandbox->record.id);
    /* Somebody may have started it while we waited. Or a keeper is on its way in or out. */
    for (uint64_t deadline_ms = clock_now_ms() + locked->record.boot_timeout_ms;
         store_is_running(locked->dir_fd);) {
        int result = sandbox_ask_running_keeper(sandbox, request, wire, reply, err);
        if (!failed_as(result, err, REASON_DISCONNECTED) || clock_now_ms() > deadline_ms)
            return result;
        store_await_stopped(locked->dir_fd, 20);
    }
    if (sandbox_boot(locked, err) < 0)
        return error_result(err);
    return sandbox_ask_running_keeper(sandbox, request, wire, reply, err);
}

void sandbox_report_losses(const struct sandbox *sandbox)
{
    scoped_strings sentences = { 0 };
    losses_take(sandbox->dir_fd, sandbox->caller->context->from_tool, &sentences);
    for (size_t i = 0; i < sentences.count; i++)
        caller_notice(sandbox->caller, "%s", sentences.items[i]);
}

int sandbox_ask_keeper(struct sandbox *sandbox, const struct buffer *request, struct wire *wire,
                       struct message *reply, struct error *err)
{
    int result = sandbox_ask_running_keeper(sandbox, request, wire, reply, err);
    if (sandbox->caller->watching)
        return result;
    for (int starts = 0; failed_as(result, err, REASON_DISCONNECTED) && starts < STARTS_MAX;
         starts++)
        result = start_on_use(sandbox, request, wire, reply, err);
    sandbox_report_losses(sandbox);
    return result;
}

int sandbox_start(struct sandbox *sandbox, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_HOSTS); /* Any request that changes nothing would do. */
    return sandbox_ask_keeper(sandbox, &request, &wire, &reply, err);
}

int sandbox_ask_guest(struct sandbox *sandbox, const struct buffer *dial,
                      const struct buffer *request, struct wire *wire, struct error *err)
{
    scoped_buffer first = { 0 };
    struct message accepted;
    if (!dial)
        message_begin(&first, KEEPER_DIAL);
    else
        buffer_append(&first, dial->data, dial->length);
    /* The keeper passes on nothing before it has accepted, so both are still safe to repeat. A
     * watcher's dial gains a field, and must end the buffer. */
    bool together = first.length + request->length <= TOGETHER_MAX && !sandbox->caller->watching;
    if (together)
        buffer_append(&first, request->data, request->length);
    if (sandbox_ask_keeper(sandbox, &first, wire, &accepted, err) < 0)
        return error_result(err);
    return together ? 0 : wire_send(wire, request, err);
}

struct stop_note sandbox_why_stopped(const struct sandbox *sandbox)
{
    struct stop_note note = { 0 };
    /* The note is written just before the keeper goes, and a new keeper clears it. */
    for (int waits = 0; waits < 100; waits++) {
        bool stopped = store_await_stopped(sandbox->dir_fd, 10);
        if (store_read_stop_note(sandbox->dir_fd, &note))
            return note;
        scoped_fd successor = stopped ? -1 : keeper_connect(sandbox->dir_fd);
        if (stopped || (successor >= 0 && waits > 20))
            break;
    }
    snprintf(note.text, sizeof note.text,
             "the sandbox was restarted or destroyed, or its keeper was killed");
    return note;
}

int sandbox_list(const struct caller *caller, struct sandbox_listing *listing, struct error *err)
{
    scoped_strings ids = { 0 };
    const struct store *store = context_store(caller->context, err);
    if (!store || discover_all(caller, err) < 0)
        return error_result(err);
    expiry_retire_all_due(store);
    if (folder_list(store->sandboxes_fd, &ids) < 0)
        return fail(err, errno, "cannot list the sandboxes: %m");
    strings_sort(&ids);
    *listing = (struct sandbox_listing){ xrealloc(NULL, ids.count, sizeof *listing->items), 0 };
    for (size_t i = 0; i < ids.count; i++) {
        struct error problem;
        struct sandbox_summary summary = { 0 };
        scoped_fd fd = store_find_visible(store, ids.items[i], caller->tenant, &problem);
        if (fd < 0 || store_is_spare(fd))
            continue;
        if (record_load(&summary.record, fd, &problem) < 0) {
            if (!store_holds(store, ids.items[i], fd))
                continue;
            summary.record.id = xstrdup(ids.items[i]);
            summary.problem = xstrdup(problem.text);
        }
        if (!gate_shows(caller, &summary.record)) {
            record_fini(&summary.record);
            continue;
        }
        summary.running = box_is_running(fd, &summary.record);
        listing->items[listing->count++] = summary;
    }
    return 0;
}

void sandbox_listing_fini(struct sandbox_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        record_fini(&listing->items[i].record);
        free(listing->items[i].problem);
        json_decref(listing->items[i].unapplied);
        free(listing->items[i].unapplied_text);
    }
    free(listing->items);
    *listing = (struct sandbox_listing){ 0 };
}

json_t *sandbox_describe(const struct record *record, bool running)
{
    uint64_t now_ms = clock_wall_ms();
    json_t *entry = json_object();
    json_put(entry, "sandbox_id", json_text(record->id));
    json_put(entry, "status", json_string(running ? "running" : "stopped"));
    json_put(entry, "backend", json_text(record->backend));
    json_put(entry, "image", json_text(record->image));
    if (record->user)
        json_put(entry, "user", json_format("%.*s", (int)strcspn(record->user, ":"), record->user));
    json_put(entry, "network", json_string(network_mode_names[record->network.mode]));
    scoped_strings hosts = { 0 };
    registries_abbreviate(&record->network.allow_hosts, &hosts);
    if (record->network.mode == NETWORK_WEB)
        json_put(entry, "allow_hosts", json_names(&hosts));
    json_put(entry, "temporary", json_boolean(record->temporary || record->kept_since_ms));
    json_put_number(entry, "age_seconds", (now_ms - MIN(now_ms, record->created_ms)) / SECOND_MS);
    json_put(entry, "owner", json_name(record->tenant));
    json_put(entry, "checkpoints", json_names(&record->checkpoints));
    json_put(entry, "project", json_name(record->project));
    if (record->project)
        json_put(entry, "apply", json_format("cubby apply %s", record->id));
    return entry;
}

static json_t *describe_summary(const struct sandbox_summary *item)
{
    if (item->problem)
        return json_pack("{s:s, s:s, s:o}", "sandbox_id", item->record.id, "status", "unreadable",
                         "problem", json_text(item->problem));
    json_t *entry = sandbox_describe(&item->record, item->running);
    json_put(entry, "unapplied", json_incref(item->unapplied));
    if (item->kept_until_ms)
        json_put(entry, "kept_until", json_string(clock_text(item->kept_until_ms).text));
    return entry;
}

json_t *sandbox_listing_json(const struct sandbox_listing *listing)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < listing->count; i++)
        json_array_append_new(entries, describe_summary(&listing->items[i]));
    return json_pack("{s:o}", "sandboxes", entries);
}

void sandbox_sweep_later(struct context *context)
{
    struct error ignored;
    const struct store *store =
        access(context->settings->state_dir, F_OK) == 0 ? context_store(context, &ignored) : NULL;
    if (store)
        keeper_sweep_later(store);
}
