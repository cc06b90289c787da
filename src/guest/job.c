#include "guest/job.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "guest/interpreter.h"
#include "guest/net/net.h"
#include "guest/pause.h"
#include "guest/pressure.h"

#define KILL_REPEAT_MS 20
/* How long output may trail the command, as with `> >(tee log)`, and how much of it. */
#define DRAIN_MS 20
#define DRAIN_BYTES_MAX (2 * MIB)
#define JOBS_ENDED_MAX 256
#define JOBS_SPENT_MAX 16
#define JOBS_WITH_PROCESSES_MAX 512
#define OUTPUT_DISK_MAX GIB

static void notify(struct job *job)
{
    for (struct job_listener *next, *at = LIST_FIRST(&job->listeners); at; at = next) {
        next = LIST_NEXT(at, entry);
        at->changed(at->user);
    }
}

/* Ends the job if nothing is left to wait for, and tells the listeners either way. */
static void advance(struct job *job)
{
    bool silent = job->streams[STREAM_OUT].fd < 0 && job->streams[STREAM_ERR].fd < 0;
    if (job->status == JOB_RUNNING && job->command_ended && (silent || job->drained) &&
        !(job->stopping && job->reaper)) {
        job->status = job->stopped_early && !job->limit ? JOB_STOPPED : JOB_EXITED;
        if (job->limit == LIMIT_TIME)
            job->exit_code = EXIT_TIMED_OUT;
        job->ended_ms = clock_now_ms();
        timer_stop(job->drain);
        artifacts_collect(&job->artifacts, job->id);
        notify(job);
        control_report_jobs(job->guest, job->id);
    } else {
        notify(job);
    }
}

/* For a job whose last process has gone. The keepers hear of that even if it had ended before. */
static void advance_and_report(struct job *job)
{
    if (job->status != JOB_RUNNING)
        control_report_jobs(job->guest, NULL);
    advance(job);
}

static void close_stream(struct job_stream *stream)
{
    watch_free(take(stream->watch));
    fd_drop(&stream->fd);
}

void job_attach(struct job *job, struct channel *channel)
{
    job->attached = channel;
    for (int i = 0; i < STREAM_COUNT; i++)
        if (job->streams[i].watch)
            watch_set(job->streams[i].watch, !channel || channel_room(channel) ? WATCH_READ : 0);
}

/* Keeps the output of all jobs within its share of the disk. */
static void job_trim_output(struct guest *guest)
{
    uint64_t used = 0;
    struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        for (int i = 0; i < STREAM_COUNT; i++)
            used += output_disk_bytes(&job->streams[i].output);
    int64_t allowed = OUTPUT_DISK_MAX;
    if (guest->config.disk_watched) {
        struct disk_space space = disk_space_at("/");
        allowed = MIN(allowed, (int64_t)used + disk_room(&space, used));
    }
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        for (int i = 0; i < STREAM_COUNT && (int64_t)used > allowed; i++) {
            uint64_t size = output_disk_bytes(&job->streams[i].output);
            if (size >= MIB) {
                output_shrink(&job->streams[i].output);
                used -= size;
            }
        }
    }
}

static void deliver(struct job_stream *stream, const char *data, size_t size)
{
    struct job *job = stream->job;
    if (job->attached) {
        scoped_buffer message = { 0 };
        message_begin(&message, JOB_OUTPUT);
        message_add_number(&message, FIELD_STREAM, (uint64_t)(stream - job->streams));
        message_add_bytes(&message, FIELD_DATA, data, size);
        channel_send(job->attached, &message);
        job_attach(job, job->attached);
        return;
    }
    if (job->input.terminal && !job->input.raw)
        input_hear(&job->input, (struct bytes){ data, size });
    job->spoke_ms = clock_now_ms();
    uint64_t before = output_disk_bytes(&stream->output);
    output_append(&stream->output, data, size);
    if (output_disk_bytes(&stream->output) / MIB != before / MIB)
        job_trim_output(job->guest);
}

static ssize_t read_stream(struct job_stream *stream)
{
    static char block[64 * KIB];
    struct job *job = stream->job;
    ssize_t got = read(stream->fd, block, sizeof block);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return got;
    if (got > 0) {
        /* A program that was refused a process usually says so before it cleans up. */
        pressure_check_processes(job->guest->pressure);
        job->late_bytes += job->command_ended ? (uint64_t)got : 0;
        deliver(stream, block, (size_t)got);
    } else {
        close_stream(stream);
    }
    return got;
}

static void on_output(void *user, unsigned events)
{
    (void)events;
    struct job_stream *stream = user, *errors = &stream->job->streams[STREAM_ERR];
    /* What was said on stderr before an answer on stdout arrives before it. */
    if (stream->job->attached && stream != errors && errors->fd >= 0)
        read_stream(errors);
    read_stream(stream);
    advance(stream->job);
}

static void on_drain(void *user)
{
    struct job *job = user;
    bool waiting = false;
    for (int i = 0; i < STREAM_COUNT; i++)
        waiting |= job->streams[i].fd >= 0 && fd_wait(job->streams[i].fd, POLLIN, 0) > 0;
    job->drained = !waiting || job->late_bytes > DRAIN_BYTES_MAX;
    if (!job->drained)
        timer_start(job->drain, DRAIN_MS);
    advance(job);
}

static void end_command(struct job *job, int exit_code)
{
    job->command_ended = true;
    job->exit_code = exit_code;
    timer_stop(job->deadline);
    timer_start(job->drain, DRAIN_MS);
    pressure_judge(job->guest->pressure, job);
}

/* An interpreter outlives its call, so the job may have ended long before its first process. */
static void first_process_ended(struct job *job, int exit_code)
{
    interpreter_ended(job);
    if (!job->command_ended)
        end_command(job, exit_code);
}

static void read_report(struct job *job)
{
    int status = 0;
    ssize_t got;
    if (job->report_fd < 0)
        return;
    while ((got = read(job->report_fd, &status, sizeof status)) == sizeof status && status < 0)
        job->pid = -MAX(status, -INT_MAX);
    if (got < 0 && errno == EAGAIN && job->reaper)
        return;
    if (got == sizeof status) {
        job->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        first_process_ended(job, job->signal ? 128 + job->signal : WEXITSTATUS(status));
    }
    watch_free(take(job->report_watch));
    fd_drop(&job->report_fd);
}

static void on_report(void *user, unsigned events)
{
    (void)events;
    read_report(user);
    advance(user);
}

static void on_kill(void *user)
{
    struct job *job = user;
    scoped_census census;
    census_take(&census);
    if (!census_signal(&census, job->reaper, SIGKILL) && job->reaper == CENSUS_ORPHANS)
        job->reaper = 0;
    if (job->reaper)
        timer_start(job->killer, KILL_REPEAT_MS);
    else
        advance_and_report(job);
}

void job_kill(struct job *job, enum limit limit, uint64_t grace_ms)
{
    if (!job->command_ended && !job->stopping) {
        job->stopped_early = true;
        job->limit = limit;
    }
    if (!job->reaper || (job->stopping && grace_ms))
        return;
    if (limit && job->status != JOB_RUNNING && !job->stopping)
        control_report_killed(job->guest, limit);
    job->stopping = true;
    timer_start(job->killer, grace_ms);
    if (grace_ms) {
        scoped_census census;
        census_take(&census);
        /* A job stopped at birth may have no process yet to take the SIGTERM. */
        if (!census_signal(&census, job->reaper, SIGTERM))
            timer_start(job->killer, 0);
        census_signal(&census, job->reaper, SIGCONT);
    }
}

void job_stop(struct job *job, enum limit limit, uint64_t grace_ms)
{
    if (!interpreter_stop(job, limit))
        job_kill(job, limit, grace_ms);
}

void job_signal(const struct job *job, int signal)
{
    scoped_census census;
    census_take(&census);
    if (job->reaper)
        census_signal(&census, job->reaper, signal);
}

void job_resize(const struct job *job, const struct message *message)
{
    const struct winsize size = { .ws_row = (unsigned short)message_number(message, FIELD_ROWS),
                                  .ws_col =
                                      (unsigned short)message_number(message, FIELD_COLUMNS) };
    if (job->input.terminal)
        ioctl(job->streams[STREAM_OUT].fd, TIOCSWINSZ, &size);
}

static void on_deadline(void *user)
{
    struct job *job = user;
    /* What it would write as it ends must not go into half of a checkpoint. */
    if (pause_is_held(job->guest->pause))
        timer_start(job->deadline, KILL_REPEAT_MS);
    else
        job_stop(job, LIMIT_TIME, JOB_TERM_GRACE_MS);
}

void job_child_ended(struct guest *guest, pid_t pid, int status)
{
    struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        if (job->reaper == pid)
            break;
    if (!job)
        return;
    job->reaper = 0;
    input_close(&job->input);
    timer_stop(job->killer);
    read_report(job);
    first_process_ended(job, WIFSIGNALED(status) ? 128 + SIGKILL : 126);
    if (WIFSIGNALED(status)) {
        job->note = "The job's parent process was killed, so all its processes were stopped.";
        job->reaper = CENSUS_ORPHANS;
        job_stop(job, LIMIT_NONE, 0);
    }
    advance_and_report(job);
}

struct job *job_new(struct guest *guest, const char *id, uint64_t timeout_ms)
{
    struct job *job = xalloc(sizeof *job);
    job->guest = guest;
    job->started_ms = clock_now_ms();
    job->net_activity_before = net_activity(guest->net);
    job->report_fd = job->input.fd = -1;
    snprintf(job->id, sizeof job->id, "%s", id);
    job->deadline = timer_new(guest->loop, on_deadline, job);
    job->killer = timer_new(guest->loop, on_kill, job);
    job->drain = timer_new(guest->loop, on_drain, job);
    if (timeout_ms)
        timer_start(job->deadline, timeout_ms);
    for (int i = 0; i < STREAM_COUNT; i++) {
        job->streams[i] = (struct job_stream){ .job = job, .fd = -1 };
        output_init(&job->streams[i].output);
    }
    pressure_admit(guest->pressure, job);
    TAILQ_INSERT_TAIL(&guest->jobs, job, entry);
    return job;
}

static void watch_processes(struct job *job)
{
    struct loop *loop = job->guest->loop;
    job->report_watch = watch_new(loop, job->report_fd, WATCH_READ, on_report, job);
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct job_stream *stream = &job->streams[i];
        if (stream->fd >= 0 && fcntl(stream->fd, F_SETFL, O_NONBLOCK) == 0)
            stream->watch = watch_new(loop, stream->fd, WATCH_READ, on_output, stream);
    }
}

int job_spawn(struct job *job, struct job_plan *plan, struct error *err)
{
    pid_t reaper = spawn_start(&plan->spawn, &job->guest->config, &job->report_fd, err);
    if (reaper < 0)
        return error_result(err);
    job->reaper = reaper;
    for (int i = 0; i < STREAM_COUNT; i++)
        job->streams[i].fd = fd_move(&plan->output_fds[i]);
    watch_processes(job);
    return 0;
}

/* Reads what the pipes hold now, and no more, however fast they are refilled. */
static void collect_output(struct job *job)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct job_stream *stream = &job->streams[i];
        int waiting = 0;
        if (stream->fd < 0 || ioctl(stream->fd, FIONREAD, &waiting) < 0)
            continue;
        for (ssize_t got = 1; waiting > 0 && got > 0; waiting -= (int)got)
            got = read_stream(stream);
    }
}

void job_take_over(struct job *job, struct job *from)
{
    collect_output(from);
    job->reaper = from->reaper;
    job->written_before = from->written_before;
    job->report_fd = fd_move(&from->report_fd);
    from->reaper = 0;
    watch_free(take(from->report_watch));
    for (int i = 0; i < STREAM_COUNT; i++) {
        watch_free(take(from->streams[i].watch));
        job->streams[i].fd = fd_move(&from->streams[i].fd);
    }
    watch_processes(job);
}

void job_finish(struct job *job, int exit_code)
{
    collect_output(job);
    end_command(job, exit_code);
    job->drained = true;
    advance(job);
}

static void job_free(struct job *job)
{
    TAILQ_REMOVE(&job->guest->jobs, job, entry);
    for (int i = 0; i < STREAM_COUNT; i++) {
        close_stream(&job->streams[i]);
        output_fini(&job->streams[i].output);
    }
    input_close(&job->input);
    artifacts_fini(&job->artifacts);
    buffer_fini(&job->value);
    free(job->command);
    timer_free(job->deadline);
    timer_free(job->killer);
    timer_free(job->drain);
    free(job);
}

struct job *job_start(struct guest *guest, struct job_plan *plan, struct error *err)
{
    if (job_make_room(guest, err) < 0)
        return NULL;
    struct job *job = job_new(guest, plan->id, plan->timeout_ms);
    artifacts_find_outputs(&job->artifacts, plan->outputs_since, plan->home);
    if (plan->makes_artifacts)
        artifacts_begin(&job->artifacts);
    if (job_spawn(job, plan, err) < 0) {
        job_free(job);
        return NULL;
    }
    control_report_jobs(guest, NULL);
    return job;
}

/* Which jobs the guest remembers, and how much of their output. */

struct job *job_find(struct guest *guest, const char *id)
{
    struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        if (id && text_equal(job->id, id))
            return job;
    return NULL;
}

size_t job_count_running(const struct guest *guest)
{
    size_t count = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        count += job->status == JOB_RUNNING;
    return count;
}

unsigned job_live_set(const struct guest *guest)
{
    unsigned live = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        if (job->status == JOB_RUNNING)
            live |= LIVE_JOBS;
        if (job->reaper && job->interpreter)
            live |= LIVE_VARIABLES;
        else if (job->reaper && job->status != JOB_RUNNING)
            live |= LIVE_PROCESSES;
    }
    return live;
}

static bool forgettable(const struct job *job)
{
    return job->status != JOB_RUNNING && !job->reaper && LIST_EMPTY(&job->listeners);
}

static void forget_oldest(struct guest *guest, bool spent, size_t keep)
{
    size_t count = 0;
    struct job *job, *next;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        count += forgettable(job) && job->spent == spent;
    for (job = TAILQ_FIRST(&guest->jobs); job && count > keep; job = next) {
        next = TAILQ_NEXT(job, entry);
        if (forgettable(job) && job->spent == spent) {
            job_free(job);
            count--;
        }
    }
}

int job_make_room(struct guest *guest, struct error *err)
{
    if (job_count_running(guest) >= JOBS_RUNNING_MAX)
        return fail(err, EAGAIN, "%d jobs are running in this sandbox; stop one or wait for one",
                    JOBS_RUNNING_MAX);
    size_t with_processes = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        with_processes += job->reaper != 0;
    if (with_processes >= JOBS_WITH_PROCESSES_MAX)
        return fail(err, EAGAIN, "%d jobs still have processes; stop some or restart the sandbox",
                    JOBS_WITH_PROCESSES_MAX);
    forget_oldest(guest, true, JOBS_SPENT_MAX);
    forget_oldest(guest, false, JOBS_ENDED_MAX);
    return 0;
}
