#include "sandbox/sandbox.h"

#include <stdio.h>

#include "base/clock.h"
#include "keeper/keeper.h"
#include "link/protocol_watch.h"
#include "store/losses.h"

#define PATIENCE_MS (2 * MINUTE_MS)
#define WATCHER_PATIENCE_MS (2 * SECOND_MS) /* A keeper is silent while its box boots. */
#define STARTS_MAX 3
#define TOGETHER_MAX (16 * KIB) /* Fits in a socket that nobody is reading yet. */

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
    scoped_sandbox locked = SANDBOX_CLOSED;
    if (sandbox_open_locked(sandbox->caller, sandbox->record.id, &locked, err) < 0)
        return error_result(err);
    if (!store_holds(sandbox->store, sandbox->record.id, sandbox->dir_fd))
        return fail_as(err, REASON_NO_SANDBOX, ENOENT, "sandbox '%s' was destroyed during the call",
                       sandbox->record.id);
    /* Somebody may have started it while we waited. Or a keeper is on its way in or out. */
    for (uint64_t deadline_ms = clock_now_ms() + locked.record.boot_timeout_ms;
         store_is_running(locked.dir_fd);) {
        int result = sandbox_ask_running_keeper(sandbox, request, wire, reply, err);
        if (!failed_as(result, err, REASON_DISCONNECTED) || clock_now_ms() > deadline_ms)
            return result;
        store_await_stopped(locked.dir_fd, 20);
    }
    if (sandbox_boot(&locked, err) < 0)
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
