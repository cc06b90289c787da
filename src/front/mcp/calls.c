#include "front/mcp/calls.h"

#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/units.h"
#include "front/thread.h"
#include "sandbox/ticket.h"

#define HEARTBEAT_MS (2 * SECOND_MS)
#define NEWS_EVERY_MS 200

struct running_call {
    LIST_ENTRY(running_call) entry;
    struct calls *calls;
    struct call_plan plan; /* With references of its own to the JSON. */
    struct caller caller;
    struct elicitation elicitation;
    bool cancelled, answered;
    uint64_t began_ms, progress_at_ms, progress_count;
};

struct calls {
    struct context *context;
    void (*notify)(void *user, const json_t *message);
    void *user;
    pthread_mutex_t lock; /* For the list, and each call's flags and progress. */
    LIST_HEAD(, running_call) list;
    size_t count;
};

struct calls *calls_new(struct context *context, void (*notify)(void *user, const json_t *message),
                        void *user)
{
    struct calls *calls = xalloc(sizeof *calls);
    *calls = (struct calls){ .context = context, .notify = notify, .user = user };
    pthread_mutex_init(&calls->lock, NULL);
    return calls;
}

void calls_free(struct calls *calls)
{
    pthread_mutex_destroy(&calls->lock);
    free(calls);
}

/* Under the lock, so that none follows the response. */
static void send_progress(struct running_call *call, const char *text, uint64_t quiet_ms)
{
    uint64_t now_ms = clock_now_ms();
    if (!call->plan.progress_token || call->cancelled || call->answered ||
        now_ms - call->progress_at_ms < quiet_ms)
        return;
    call->progress_at_ms = now_ms;
    json_t *params = json_pack("{s:o}", "progressToken", json_deep_copy(call->plan.progress_token));
    json_put_number(params, "progress", ++call->progress_count);
    if (call->plan.revision >= REVISION_2025_03_26)
        json_put(params, "message", json_text(text));
    scoped_json *message = json_pack("{s:s, s:s, s:o}", "jsonrpc", "2.0", "method",
                                     "notifications/progress", "params", params);
    call->calls->notify(call->calls->user, message);
}

static void on_news(void *user, const char *text, uint64_t done, uint64_t total)
{
    struct running_call *call = user;
    scoped_free char *line =
        total ? xformat("%s: %s of %s", text, units_size(done).text, units_size(total).text)
              : xstrdup(text);
    pthread_mutex_lock(&call->calls->lock);
    send_progress(call, line, call->progress_count ? NEWS_EVERY_MS : 0);
    pthread_mutex_unlock(&call->calls->lock);
}

static bool on_question(void *user, const char *text)
{
    struct running_call *call = user;
    return questions_ask(call->plan.questions, &call->elicitation, text);
}

bool calls_tick(struct calls *calls)
{
    struct running_call *call;
    pthread_mutex_lock(&calls->lock);
    LIST_FOREACH (call, &calls->list, entry) {
        uint64_t seconds = (clock_now_ms() - call->began_ms) / SECOND_MS;
        scoped_free char *text = xformat("working for %ju s", (uintmax_t)seconds);
        send_progress(call, text, HEARTBEAT_MS);
    }
    bool any = calls->count > 0;
    pthread_mutex_unlock(&calls->lock);
    return any;
}

static void call_free(struct running_call *call)
{
    struct calls *calls = call->calls;
    ticket_free(call->caller.ticket);
    json_decref((json_t *)call->plan.params);
    json_decref(call->elicitation.instead);
    pthread_mutex_lock(&calls->lock);
    LIST_REMOVE(call, entry);
    json_decref((json_t *)call->plan.id);
    json_decref((json_t *)call->plan.progress_token);
    fd_drop(&call->caller.cancel_fd);
    free(call);
    calls->count--;
    pthread_mutex_unlock(&calls->lock);
}

static void *run_call(void *user)
{
    struct running_call *call = user;
    const struct call_plan *plan = &call->plan;
    struct tool_reply reply =
        tool_call(plan->tool, &call->caller, json_object_get(plan->params, "arguments"));
    ticket_end(call->caller.ticket);
    pthread_mutex_lock(&call->calls->lock);
    bool cancelled = call->cancelled;
    call->answered = true;
    pthread_mutex_unlock(&call->calls->lock);
    plan->done(plan->user, cancelled
                               ? NULL
                               : shape_response(plan->revision, plan->id, false,
                                                call->elicitation.instead
                                                    ? take(call->elicitation.instead)
                                                    : shape_tool_reply(plan->revision, &reply)));
    tool_reply_fini(&reply);
    call_free(call);
    return NULL;
}

int calls_start(struct calls *calls, const struct call_plan *plan, struct error *err)
{
    struct running_call *call = xalloc(sizeof *call);
    *call = (struct running_call){
        .calls = calls,
        .plan = *plan,
        .caller = { calls->context, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), on_news, call,
                    .tenant = plan->tenant, .connection = plan->connection,
                    .confirm = plan->questions ? on_question : NULL },
        .began_ms = clock_now_ms(),
        .progress_at_ms = clock_now_ms(),
    };
    call->elicitation =
        (struct elicitation){ plan->revision, plan->params, call->caller.cancel_fd };
    int failed = call->caller.cancel_fd < 0 ? errno : 0;
    call->caller.ticket =
        tool_take_ticket(plan->tool, &call->caller, json_object_get(plan->params, "arguments"));
    json_incref((json_t *)plan->id);
    json_incref((json_t *)plan->params);
    json_incref((json_t *)plan->progress_token);
    pthread_mutex_lock(&calls->lock);
    LIST_INSERT_HEAD(&calls->list, call, entry);
    bool too_many = ++calls->count > CALLS_MAX;
    pthread_mutex_unlock(&calls->lock);
    if (!too_many && !failed && !(failed = thread_start(run_call, call)))
        return 0;
    call_free(call);
    if (too_many)
        return fail(err, EAGAIN, "%d calls are in progress; wait for some to end", CALLS_MAX);
    return fail(err, failed, "cannot take another call now: %m");
}

void calls_cancel(struct calls *calls, const json_t *id)
{
    struct running_call *call;
    pthread_mutex_lock(&calls->lock);
    LIST_FOREACH (call, &calls->list, entry) {
        if (!id || json_equal(id, call->plan.id)) {
            call->cancelled = true;
            eventfd_write(call->caller.cancel_fd, 1);
        }
    }
    pthread_mutex_unlock(&calls->lock);
}

bool calls_wait(struct calls *calls, uint64_t timeout_ms)
{
    for (uint64_t deadline_ms = clock_now_ms() + timeout_ms;; clock_sleep_ms(1)) {
        /* Never blocks: a call may hold the lock while it writes to a client that stopped reading.
         */
        if (pthread_mutex_trylock(&calls->lock) == 0) {
            bool none = !calls->count;
            pthread_mutex_unlock(&calls->lock);
            if (none)
                return true;
        }
        if (clock_now_ms() >= deadline_ms)
            return false;
    }
}
