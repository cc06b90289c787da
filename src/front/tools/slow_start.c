#include "front/tools/slow_start.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/random.h"
#include "sandbox/one_off.h"
#include "sandbox/project/shared.h"

#define REMEMBERED_MS HOUR_MS
#define POLL_MS 20

struct slow_start {
    LIST_ENTRY(slow_start) entry;
    int (*handle)(struct call *call, struct error *err);
    struct caller caller;
    struct call call;
    struct strings notices;
    char *tenant, *sandbox_id, *job_id;
    bool makes;  /* The call named no sandbox. */
    int done_fd; /* Once it is readable, the thread has let go of all the above. */
    int result;
    struct error failure;

    /* Under the lock. */
    const struct caller *waiter; /* Who made the call, until they stop waiting. */
    unsigned users;
    bool arrived;
    char news[200];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, slow_start) starts;

static void start_free(struct slow_start *start)
{
    LIST_REMOVE(start, entry);
    json_t *const values[] = { start->call.args, start->call.result, start->call.images,
                               start->call.audit };
    for (size_t i = 0; i < COUNT_OF(values); i++)
        json_decref(values[i]);
    strings_fini(&start->notices);
    free(start->tenant);
    free(start->sandbox_id);
    free(start->job_id);
    fd_drop(&start->done_fd);
    fd_drop(&start->caller.cancel_fd);
    free(start);
}

static void release(struct slow_start *start, bool forget)
{
    pthread_mutex_lock(&lock);
    if (!--start->users && forget)
        start_free(start);
    pthread_mutex_unlock(&lock);
}

/* One that has ended is kept for a while, for whoever asks what became of it. */
static void forget_ended(uint64_t age_ms)
{
    for (struct slow_start *start = LIST_FIRST(&starts), *next; start; start = next) {
        next = LIST_NEXT(start, entry);
        if (!start->users && fd_is_readable(start->done_fd) &&
            clock_now_ms() - start->call.began_ms >= age_ms)
            start_free(start);
    }
}

/* With no `job_id`, any that is still making that sandbox. The caller releases it. */
static struct slow_start *find(const struct caller *caller, const char *sandbox_id,
                               const char *job_id)
{
    struct slow_start *start;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (start, &starts, entry)
        if (text_equal(start->sandbox_id, sandbox_id) &&
            text_equal(start->tenant, caller->tenant ? caller->tenant : "") &&
            (job_id ? text_equal(start->job_id, job_id)
                    : start->makes && !start->arrived && !fd_is_readable(start->done_fd)))
            break;
    if (start)
        start->users++;
    pthread_mutex_unlock(&lock);
    return start;
}

static bool is_being_made(const struct caller *caller, const char *id)
{
    struct slow_start *start = id ? find(caller, id, NULL) : NULL;
    if (start)
        release(start, false);
    return start;
}

int slow_start_await_sandbox(const struct call *call, struct error *err)
{
    while (is_being_made(call->caller, arg_text(call->args, "sandbox_id")))
        if (fd_pause(POLL_MS, call->caller->cancel_fd, err) < 0)
            return error_result(err);
    return 0;
}

static void pass_progress(void *user, const char *text, uint64_t done, uint64_t total)
{
    struct slow_start *start = user;
    pthread_mutex_lock(&lock);
    snprintf(start->news, sizeof start->news, " (%s)", text);
    if (start->waiter)
        caller_progress(start->waiter, text, done, total);
    pthread_mutex_unlock(&lock);
}

static void *run(void *user)
{
    struct slow_start *start = user;
    start->result = slow_start_await_sandbox(&start->call, &start->failure) < 0
                        ? error_result(&start->failure)
                        : start->handle(&start->call, &start->failure);
    eventfd_write(start->done_fd, 1);
    return NULL;
}

/* Takes `sandbox_id`. NULL on failure. */
static struct slow_start *begin(const struct call *call, char *sandbox_id,
                                int (*handle)(struct call *, struct error *), struct error *err)
{
    const struct caller *from = call->caller;
    struct slow_start *start = xalloc(sizeof *start);
    *start = (struct slow_start){ .handle = handle,
                                  .tenant = xstrdup(from->tenant ? from->tenant : ""),
                                  .sandbox_id = sandbox_id,
                                  .makes = !arg_text(call->args, "sandbox_id"),
                                  .job_id = random_name("job-", 8),
                                  .done_fd = eventfd(0, EFD_CLOEXEC),
                                  .waiter = from,
                                  .users = 1 };
    start->caller = (struct caller){ from->context,
                                     eventfd(0, EFD_CLOEXEC),
                                     pass_progress,
                                     start,
                                     from->tenant ? start->tenant : NULL,
                                     .notices = &start->notices };
    start->call =
        (struct call){ &start->caller, call->settings, json_deep_copy(call->args), json_object(),
                       json_array(),   json_object(),  .began_ms = call->began_ms, .start = start };
    pthread_t thread;
    pthread_mutex_lock(&lock);
    forget_ended(REMEMBERED_MS);
    LIST_INSERT_HEAD(&starts, start, entry);
    pthread_mutex_unlock(&lock);
    if (start->done_fd >= 0 && start->caller.cancel_fd >= 0 &&
        pthread_create(&thread, NULL, run, start) == 0) {
        pthread_detach(thread);
        return start;
    }
    release(start, true);
    error_set(err, EAGAIN, "the server has too much to do; try again");
    return NULL;
}

static void call_off(const struct slow_start *start)
{
    eventfd_write(start->caller.cancel_fd, 1);
    fd_wait(start->done_fd, POLLIN, -1);
}

/* These are for one that has ended. */
static void pass_notices(struct call *call, struct slow_start *start)
{
    for (size_t i = 0; i < start->notices.count; i++)
        caller_notice(call->caller, "%s", start->notices.items[i]);
}

static int pass_result(struct call *call, struct slow_start *start, struct error *err)
{
    pass_notices(call, start);
    json_object_update_new(call->result, json_deep_copy(start->call.result));
    json_object_update_new(call->audit, json_deep_copy(start->call.audit));
    json_array_extend(call->images, start->call.images);
    call->unbounded = start->call.unbounded;
    *err = start->failure;
    return start->result;
}

static void report_unstarted(struct call *call, struct slow_start *start, bool stopped)
{
    json_object_update_new(call->result,
                           json_pack("{s:s, s:s, s:s, s:s, s:b, s:s, s:b, s:b, s:i}", "sandbox_id",
                                     start->sandbox_id, "job_id", start->job_id, "status",
                                     stopped ? "stopped" : "running", "stdout", "",
                                     "stdout_truncated", false, "stderr", "", "stderr_truncated",
                                     false, "timed_out", false, "duration_ms", 0));
    json_put(call->audit, "sandbox", json_string(start->sandbox_id));
    json_put(call->audit, "job_id", json_string(start->job_id));
    pthread_mutex_lock(&lock);
    if (stopped)
        json_put_number(call->result, "exit_code", 128 + SIGTERM);
    call_add_note(call,
                  stopped ? "It was stopped while its sandbox was being prepared%s."
                          : "Its sandbox is still being prepared%s, and it starts then. Wait for "
                            "it with sandbox_check.",
                  start->news);
    pthread_mutex_unlock(&lock);
}

static bool is_ready(const struct call *call, const char *id)
{
    struct error ignored;
    if (is_being_made(call->caller, id))
        return false;
    const struct store *store = context_store(call->caller->context, &ignored);
    scoped_fd fd = store ? store_find(store, id, &ignored) : -1;
    return fd >= 0 && store_is_running(fd);
}

int slow_start_handle(struct call *call, int (*handle)(struct call *call, struct error *err),
                      struct error *err)
{
    const char *named = arg_text(call->args, "sandbox_id");
    if (!named && one_off_is_quick(call->settings))
        return handle(call, err);
    scoped_free char *id = named                            ? xstrdup(named)
                           : call->settings->projects.count ? project_shared_id(call->caller)
                                                            : sandbox_new_id();
    if (is_ready(call, id))
        return handle(call, err);
    struct slow_start *start = begin(call, take(id), handle, err);
    if (!start)
        return error_result(err);

    uint64_t wait_ms = (uint64_t)(arg_number(call->args, "wait_seconds") * SECOND_MS);
    int ended = fd_await(start->done_fd, POLLIN,
                         MAX(call->began_ms + wait_ms, clock_now_ms() + MIN(wait_ms, SECOND_MS)),
                         call->caller->cancel_fd, err);
    pthread_mutex_lock(&lock);
    bool leaves = !ended && !start->arrived;
    if (leaves)
        start->waiter = NULL;
    pthread_mutex_unlock(&lock);
    if (!leaves && ended <= 0 &&
        fd_await(start->done_fd, POLLIN, NO_DEADLINE, call->caller->cancel_fd, err) < 0)
        call_off(start);
    if (leaves)
        report_unstarted(call, start, false);
    int result = leaves ? 0 : pass_result(call, start, err);
    release(start, !leaves);
    return result;
}

const char *slow_start_sandbox_id(const struct call *call)
{
    return call->start ? call->start->sandbox_id : NULL;
}

const char *slow_start_job_id(const struct call *call)
{
    return call->start ? call->start->job_id : NULL;
}

bool slow_start_arrive(struct call *call)
{
    if (!call->start)
        return false;
    pthread_mutex_lock(&lock);
    call->start->arrived = true;
    bool alone = !call->start->waiter;
    pthread_mutex_unlock(&lock);
    return alone;
}

int slow_start_await(struct call *call, uint64_t wait_ms, bool stop, struct error *err)
{
    struct slow_start *start =
        find(call->caller, arg_text(call->args, "sandbox_id"), arg_text(call->args, "job_id"));
    if (!start)
        return 0;
    if (stop)
        call_off(start);
    int result =
        fd_await(start->done_fd, POLLIN, clock_now_ms() + wait_ms, call->caller->cancel_fd, err);
    const char *job_id = result > 0 ? json_member_text(start->call.result, "job_id") : NULL;
    bool started = job_id && text_equal(job_id, start->job_id);
    bool unstarted =
        !result || (result > 0 && start->result < 0 && start->failure.code == ECANCELED);
    if (started)
        pass_notices(call, start);
    else if (unstarted)
        report_unstarted(call, start, result);
    else if (result > 0)
        result = pass_result(call, start, err); /* It failed, or its install did. */
    release(start, started);
    return result < 0 ? result : !started;
}

void slow_start_end_all(void)
{
    struct slow_start *start;
    LIST_FOREACH (start, &starts, entry)
        call_off(start);
    forget_ended(0);
}
