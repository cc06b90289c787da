#include "guest/interpreter.h"

#include <signal.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "guest/census.h"
#include "guest/interpreter_record.h"
#include "guest/pressure.h"
#include "guest/workload.h"

/* A signal can come just before the code begins, or be swallowed, so it is repeated. */
#define INTERRUPT_EVERY_MS 500
#define INTERRUPTS_MAX (JOB_TERM_GRACE_MS / INTERRUPT_EVERY_MS)

struct queued_call {
    TAILQ_ENTRY(queued_call) entry;
    struct job *job;
    struct strings argv, env;
    struct buffer request;
};

struct interpreter {
    LIST_ENTRY(interpreter) entry;
    struct guest *guest;
    char *name; /* NULL if it is not live. */
    TAILQ_HEAD(, queued_call) queue;
    struct timer *next_call, *interrupter;
    bool ended_idle; /* No call has been told yet. */

    struct job *holder; /* The latest call, or NULL while there is no process. */
    pid_t pid;          /* 0 until it is ready. */
    uint64_t newest_pid_before;
    unsigned interrupts;
    int fd;
    struct watch *watch;
    struct buffer in, out;
};

static void dequeue(struct interpreter *interpreter, struct queued_call *call)
{
    TAILQ_REMOVE(&interpreter->queue, call, entry);
    strings_fini(&call->argv);
    strings_fini(&call->env);
    buffer_fini(&call->request);
    free(call);
}

static void hang_up(struct interpreter *interpreter)
{
    watch_free(take(interpreter->watch));
    fd_drop(&interpreter->fd);
    buffer_fini(&interpreter->in);
    buffer_fini(&interpreter->out);
}

/* Ids are given out in a circle. Where the kernel does not name the newest, all count as new. */
static bool is_between(uint64_t pid, uint64_t after, uint64_t last)
{
    if (!last)
        return true;
    return after <= last ? pid > after && pid <= last : pid > after || pid <= last;
}

/* Signals what the latest call started. Earlier calls' processes are part of the state. */
static void signal_offspring(const struct interpreter *interpreter, int signal)
{
    scoped_census census;
    census_take(&census);
    uint64_t newest = pressure_newest_pid(interpreter->guest->pressure);
    pid_t reaper = interpreter->holder->reaper;
    for (size_t i = 0; i < census.count; i++) {
        const struct process *process = &census.processes[i];
        if (process->reaper == reaper && process->pid != reaper &&
            process->pid != interpreter->pid &&
            is_between((uint64_t)process->pid, interpreter->newest_pid_before, newest))
            kill(process->pid, signal);
    }
}

static bool is_running(const struct interpreter *interpreter)
{
    scoped_census census;
    census_take(&census);
    const struct process *process = census_find(&census, interpreter->pid);
    pid_t reaper = interpreter->holder->reaper;
    return process && process->reaper == reaper && process->pid != reaper;
}

static void interrupt(void *user)
{
    struct interpreter *interpreter = user;
    if (interpreter->interrupts++ >= INTERRUPTS_MAX || !is_running(interpreter)) {
        job_kill(interpreter->holder, interpreter->holder->limit, 0);
        return;
    }
    kill(interpreter->pid, SIGINT);
    signal_offspring(interpreter, interpreter->interrupts == 1 ? SIGTERM : SIGKILL);
    timer_start(interpreter->interrupter, INTERRUPT_EVERY_MS);
}

static void end_call(struct interpreter *interpreter, int exit_code)
{
    struct job *job = interpreter->holder;
    if (!interpreter->name || job->command_ended || job->stopping || !job->reaper ||
        job->report_fd < 0)
        return;
    if (interpreter->interrupts) {
        timer_stop(interpreter->interrupter);
        signal_offspring(interpreter, SIGKILL);
        job->interpreter_news |= INTERPRETER_INTERRUPTED;
    }
    job_finish(job, exit_code);
    timer_start(interpreter->next_call, 0);
}

/* The length of the record that it handled, 0 if that is not all there, or -1 for nonsense. */
static ssize_t handle_record(struct interpreter *interpreter)
{
    struct interpreter_record record;
    const struct bytes input = { buffer_text(&interpreter->in), interpreter->in.length };
    ssize_t length = interpreter_record_parse(input, &record);
    if (length <= 0)
        return length;
    if (record.kind == RECORD_READY) {
        interpreter->pid = (pid_t)MIN(record.number, INT32_MAX);
    } else if (record.kind == RECORD_DONE) {
        end_call(interpreter, (int)(record.number & 0xff));
    } else {
        buffer_fini(&interpreter->holder->value);
        buffer_append(&interpreter->holder->value, record.value.data, record.value.size);
    }
    return length;
}

/* False once the socket is of no more use. */
static bool receive(struct interpreter *interpreter)
{
    ssize_t got = buffer_read(&interpreter->in, interpreter->fd, 2 * CODE_VALUE_MAX), used;
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR);
    while ((used = handle_record(interpreter)) > 0)
        buffer_consume(&interpreter->in, (size_t)used);
    return used == 0;
}

static void transmit(struct interpreter *interpreter)
{
    struct buffer *out = &interpreter->out;
    ssize_t sent = write(interpreter->fd, out->data, out->length);
    if (sent > 0 || (errno != EAGAIN && errno != EINTR))
        buffer_consume(out, sent > 0 ? (size_t)sent : out->length);
    watch_set(interpreter->watch, WATCH_READ | (out->length ? WATCH_WRITE : 0));
}

static void on_socket(void *user, unsigned events)
{
    struct interpreter *interpreter = user;
    if (events & WATCH_WRITE && interpreter->out.length)
        transmit(interpreter);
    /* A runner exits when it finds its socket closed, and that ends the call. */
    if (!receive(interpreter))
        hang_up(interpreter);
}

static int start_process(struct interpreter *interpreter, const struct queued_call *call,
                         struct error *err)
{
    scoped_fd ours = -1, theirs = -1, out = -1, out_end = -1, errors = -1, errors_end = -1;
    if (fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0 || fd_set_nonblocking(ours) < 0 ||
        fd_pipe(&out, &out_end) < 0 || fd_pipe(&errors, &errors_end) < 0)
        return fail(err, errno, "cannot open the interpreter's streams: %m");
    struct job_plan plan = { .spawn = { .argv = call->argv.items,
                                        .env = call->env.items,
                                        .directory = WORKSPACE,
                                        .fds = { workload_null(), out_end, errors_end, theirs } },
                             .output_fds = { out, errors } };
    if (job_spawn(call->job, &plan, err) < 0)
        return error_result(err);
    fd_move(&out);
    fd_move(&errors);
    interpreter->fd = fd_move(&ours);
    interpreter->watch =
        watch_new(interpreter->guest->loop, interpreter->fd, WATCH_READ, on_socket, interpreter);
    return 0;
}

static void begin_call(struct interpreter *interpreter, const struct queued_call *call)
{
    struct job *job = call->job;
    struct error err;
    job->interpreter_news = interpreter->ended_idle ? INTERPRETER_WAS_GONE : 0;
    interpreter->ended_idle = false;
    interpreter->interrupts = 0;
    interpreter->newest_pid_before = pressure_newest_pid(interpreter->guest->pressure);
    pressure_admit(interpreter->guest->pressure, job);
    artifacts_begin(&job->artifacts);
    if (interpreter->holder) {
        interpreter->holder->interpreter = NULL;
        job_take_over(job, interpreter->holder);
    } else if (start_process(interpreter, call, &err) < 0) {
        output_append(&job->streams[STREAM_ERR].output, err.text, strlen(err.text));
        job->interpreter = NULL;
        job_finish(job, 125);
        timer_start(interpreter->next_call, 0);
        return;
    }
    interpreter->holder = job;
    buffer_append(&interpreter->out, call->request.data, call->request.length);
    transmit(interpreter);
}

static void interpreter_free(struct interpreter *interpreter)
{
    LIST_REMOVE(interpreter, entry);
    timer_free(interpreter->next_call);
    timer_free(interpreter->interrupter);
    free(interpreter);
}

static void run_next(void *user)
{
    struct interpreter *interpreter = user;
    struct queued_call *call = TAILQ_FIRST(&interpreter->queue);
    struct job *holder = interpreter->holder;
    if (!call && !holder && !interpreter->name) {
        interpreter_free(interpreter);
        return;
    }
    if (!call || (holder && (!holder->command_ended || holder->stopping)))
        return;
    if (holder && interpreter->fd < 0) {
        job_kill(holder, LIMIT_NONE, 0);
        return;
    }
    begin_call(interpreter, call);
    dequeue(interpreter, call);
}

static struct interpreter *find_or_make(struct guest *guest, const char *name)
{
    struct interpreter *interpreter;
    LIST_FOREACH (interpreter, &guest->interpreters, entry)
        if (name && interpreter->name && text_equal(interpreter->name, name))
            return interpreter;
    interpreter = xalloc(sizeof *interpreter);
    *interpreter = (struct interpreter){
        .guest = guest,
        .name = name ? xstrdup(name) : NULL,
        .next_call = timer_new(guest->loop, run_next, interpreter),
        .interrupter = timer_new(guest->loop, interrupt, interpreter),
        .fd = -1,
    };
    TAILQ_INIT(&interpreter->queue);
    LIST_INSERT_HEAD(&guest->interpreters, interpreter, entry);
    return interpreter;
}

void interpreter_call(struct job *job, const struct strings *argv, const struct strings *env,
                      struct bytes code, const char *name)
{
    struct queued_call *call = xalloc(sizeof *call);
    call->job = job;
    strings_extend(&call->argv, argv);
    strings_extend(&call->env, env);
    if (name)
        strings_assign(&call->env, "CUBBY_LIVE=1");
    buffer_printf(&call->request, "%zu " ARTIFACTS_FOLDER "/%s\n", code.size, job->id);
    buffer_append(&call->request, code.data, code.size);
    job->interpreter = find_or_make(job->guest, name);
    job->interpreter_news = INTERPRETER_QUEUED;
    TAILQ_INSERT_TAIL(&job->interpreter->queue, call, entry);
    run_next(job->interpreter);
}

static void withdraw(struct interpreter *interpreter, struct job *job)
{
    struct queued_call *call;
    TAILQ_FOREACH (call, &interpreter->queue, entry)
        if (call->job == job)
            break;
    if (call)
        dequeue(interpreter, call);
    job->interpreter = NULL;
    job_finish(job, 128 + SIGTERM);
}

bool interpreter_stop(struct job *job, enum limit limit)
{
    struct interpreter *interpreter = job->interpreter;
    if (!interpreter || !interpreter->name || job->stopping ||
        (job == interpreter->holder && limit != LIMIT_NONE && limit != LIMIT_TIME))
        return false;
    if (job->command_ended) {
        signal_offspring(interpreter, SIGKILL);
    } else if (!job->stopped_early) {
        job->stopped_early = true;
        job->limit = limit;
        if (job == interpreter->holder)
            interrupt(interpreter);
        else
            withdraw(interpreter, job);
    }
    return true;
}

void interpreter_ended(struct job *job)
{
    struct interpreter *interpreter = job->interpreter;
    if (!interpreter)
        return;
    /* The value of a one-off may still be in the socket. */
    if (!interpreter->name && interpreter->fd >= 0)
        receive(interpreter);
    if (interpreter->name && !job->command_ended)
        job->interpreter_news |= INTERPRETER_GONE;
    interpreter->ended_idle = job->command_ended;
    hang_up(interpreter);
    timer_stop(interpreter->interrupter);
    interpreter->holder = NULL;
    interpreter->pid = 0;
    job->interpreter = NULL;
    timer_start(interpreter->next_call, 0);
}
