/* The control channel: the keeper's configuration and orders, and our news of jobs. */
#include "guest/control.h"

#include <sys/times.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/asks.h"
#include "guest/census.h"
#include "guest/job.h"
#include "guest/keepers.h"
#include "guest/net/net.h"
#include "guest/pause.h"
#include "guest/pressure.h"

#define PERIOD_MIN_MS 250
/* A server that only polls uses less. One tick can be charged for a moment's work, so it is noise.
 */
#define BUSY_CPU_PERCENT 1
#define BUSY_TICKS_MIN 2

struct usage {
    uint64_t cpu_ticks, written_bytes;
};

struct activity {
    struct guest *guest;
    struct timer *timer;
    struct usage last;
};

/* To any file or pipe, with those of the children that it has reaped. The count of bytes sent to
 * disk would miss a log that grows within one page. */
static uint64_t bytes_written_by(pid_t pid)
{
    scoped_buffer io = { 0 };
    scoped_free char *path = xformat("/proc/%d/io", pid);
    if (file_read(AT_FDCWD, path, 4 * KIB, &io) < 0)
        return 0;
    return text_number_after(buffer_text(&io), "wchar:", 0);
}

/* Only jobs count, so a display does not. */
static struct usage measure(const struct guest *guest)
{
    struct usage usage = { 0 };
    const struct job *job;
    scoped_census census;
    census_take(&census);
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        for (size_t i = 0; job->reaper && i < census.count; i++) {
            if (census.processes[i].reaper != job->reaper)
                continue;
            usage.cpu_ticks += census.processes[i].cpu_ticks;
            usage.written_bytes += bytes_written_by(census.processes[i].pid);
        }
    }
    return usage;
}

/* Several looks fall within the idle time, so that one late look stops nothing. */
static uint64_t period_ms(const struct guest *guest)
{
    return MIN(MAX(guest->config.idle_ms / 4, PERIOD_MIN_MS), ACTIVITY_PERIOD_MAX_MS);
}

static bool has_only_leftovers(const struct guest *guest)
{
    unsigned live = job_live_set(guest);
    return live && !(live & LIVE_JOBS);
}

/* Call when a job has started or ended. */
static void activity_watch(struct activity *activity)
{
    if (has_only_leftovers(activity->guest))
        timer_start(activity->timer, period_ms(activity->guest));
    else
        timer_stop(activity->timer);
}

static void on_tick(void *user)
{
    struct activity *activity = user;
    struct guest *guest = activity->guest;
    if (!has_only_leftovers(guest))
        return;
    struct usage last = activity->last, now = activity->last = measure(guest);
    uint64_t period_ticks = period_ms(guest) * (uint64_t)sysconf(_SC_CLK_TCK) / SECOND_MS;
    /* A sum falls when a job's last process ends. That wraps around, and counts as work too. */
    if (now.written_bytes != last.written_bytes ||
        now.cpu_ticks - last.cpu_ticks >=
            MAX(period_ticks * BUSY_CPU_PERCENT / 100, BUSY_TICKS_MIN)) {
        keepers_note_work(guest);
        control_report_jobs(guest, NULL);
    }
    activity_watch(activity);
}

struct activity *activity_new(struct guest *guest)
{
    struct activity *activity = xalloc(sizeof *activity);
    activity->guest = guest;
    activity->timer = timer_new(guest->loop, on_tick, activity);
    return activity;
}

/* A process's time passes to whoever reaps it, and in the end to us, so the sum does not fall. */
static void add_usage(struct buffer *reply)
{
    scoped_census census;
    struct tms own = { 0 };
    census_take(&census);
    times(&own);
    uint64_t ticks = (uint64_t)(own.tms_cutime + own.tms_cstime), bytes = 0, processes = 0;
    for (size_t i = 0; i < census.count; i++) {
        const struct process *process = &census.processes[i];
        if (!process->reaper)
            continue;
        ticks += process->cpu_ticks;
        bytes += census_memory_of(process->pid);
        processes += process->reaper != process->pid;
    }
    message_add_number(reply, FIELD_CPU_MS, ticks * SECOND_MS / (uint64_t)sysconf(_SC_CLK_TCK));
    message_add_number(reply, FIELD_MEMORY_BYTES, bytes);
    message_add_number(reply, FIELD_PROCESSES, processes);
}

static void add_job(const struct job *job, size_t command_max, struct buffer *reply)
{
    scoped_buffer row = { 0 };
    uint64_t now_ms = clock_now_ms();
    message_begin(&row, WATCH_ROW);
    message_add_text(&row, FIELD_JOB, job->id);
    scoped_free char *command = xformat("%.*s", (int)command_max, job->command ? job->command : "");
    message_add_text(&row, FIELD_TEXT, command);
    message_add_number(&row, FIELD_TRUNCATED,
                       strlen(command) >= MIN(command_max, WATCH_WHOLE_COMMAND_MAX));
    message_add_number(&row, FIELD_STATUS, job->status);
    message_add_number(&row, FIELD_EXIT_CODE, (uint64_t)job->exit_code);
    message_add_number(&row, FIELD_LIMIT, job->limit);
    message_add_number(&row, FIELD_AGE_MS, now_ms - job->started_ms);
    message_add_number(&row, FIELD_DURATION_MS,
                       (job->status == JOB_RUNNING ? now_ms : job->ended_ms) - job->started_ms);
    message_add_bytes(reply, FIELD_ROW, row.data, row.length);
}

static void add_jobs(const struct guest *guest, struct buffer *reply)
{
    size_t count = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        count++;
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        if (count > WATCH_JOBS_MAX && job->status != JOB_RUNNING)
            count--;
        else
            add_job(job, WATCH_COMMAND_MAX, reply);
    }
}

int status_report(struct guest *guest, struct channel *channel, const struct message *request,
                  struct error *err)
{
    (void)err;
    scoped_buffer reply = { 0 };
    message_begin(&reply, MESSAGE_OK);
    message_add_number(&reply, FIELD_AGE_MS, clock_now_ms());
    message_add_number(&reply, FIELD_COUNT, job_count_running(guest));
    add_usage(&reply);
    if (message_number(request, FIELD_ROW))
        add_jobs(guest, &reply);
    const struct job *job = job_find(guest, message_text(request, FIELD_JOB));
    if (job)
        add_job(job, WATCH_WHOLE_COMMAND_MAX, &reply);

    channel_send(channel, &reply);
    channel_close(channel);
    return 0;
}

struct control {
    LIST_ENTRY(control) entry;
    struct guest *guest;
    struct channel *channel;
};

static void tell_keepers(const struct guest *guest, const struct buffer *message)
{
    const struct control *control;
    LIST_FOREACH (control, &guest->controls, entry)
        channel_send(control->channel, message);
}

void control_report_jobs(struct guest *guest, const char *ended_id)
{
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_JOBS);
    /* A pause counts as a job, or idleness would end what it keeps. */
    message_add_number(&message, FIELD_COUNT,
                       job_count_running(guest) + pause_is_lasting(guest->pause));
    message_add_text(&message, FIELD_JOB, ended_id);
    message_add_number(&message, FIELD_KEEPERS, keepers_count(guest));
    message_add_number(&message, FIELD_LIVE, job_live_set(guest));
    message_add_number(&message, FIELD_GUEST, guest->first_keeper_ms);
    tell_keepers(guest, &message);
    activity_watch(guest->activity);
}

void control_report_killed(struct guest *guest, enum limit limit)
{
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_KILLED);
    message_add_number(&message, FIELD_LIMIT, limit);
    tell_keepers(guest, &message);
}

void control_report_space(struct guest *guest, const struct disk_space *space,
                          uint64_t written_bytes)
{
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_SPACE);
    message_add_number(&message, FIELD_DISK_TOTAL, space->total_bytes);
    message_add_number(&message, FIELD_DISK_AVAILABLE, space->available_bytes);
    message_add_number(&message, FIELD_DISK_UNUSED, space->unused_bytes);
    message_add_number(&message, FIELD_DISK_WRITTEN, written_bytes);
    tell_keepers(guest, &message);
}

static void handle_overdue(struct guest *guest, const char *id)
{
    struct job *job = job_find(guest, id);
    /* One whose command has ended may only be waiting for a slow reader of its output. */
    bool over = job && job->command_ended && (!job->reaper || !job->stopping);
    if (job && job->status == JOB_RUNNING && !over)
        job_stop(job, LIMIT_TIME, 0);
    else
        control_report_jobs(guest, id);
}

static void check_job(struct guest *guest, const char *id)
{
    const struct job *job = job_find(guest, id);
    if (!job || job->status != JOB_RUNNING)
        control_report_jobs(guest, id);
}

static void handle_breach(struct guest *guest, const struct message *order)
{
    if (message_has(order, FIELD_MAX_FILE_BYTES))
        guest->config.max_file_bytes = message_number(order, FIELD_MAX_FILE_BYTES);
    else if (message_number(order, FIELD_LIMIT) == LIMIT_DISK)
        pressure_relieve_disk(guest->pressure);
    else
        pressure_relieve_memory(guest->pressure, (pid_t)message_number(order, FIELD_PID),
                                message_number(order, FIELD_WHOLE_JOB));
}

static void on_input(void *user)
{
    struct control *control = user;
    struct guest *guest = control->guest;
    struct message order;
    while (channel_receive(control->channel, 64 * KIB, &order) > 0) {
        if (order.type == CONTROL_OVERDUE)
            handle_overdue(guest, message_text(&order, FIELD_JOB));
        else if (order.type == NET_CHECK_JOB)
            check_job(guest, message_text(&order, FIELD_JOB));
        else if (order.type == CONTROL_BREACH)
            handle_breach(guest, &order);
    }
    if (!channel_ended(control->channel))
        return;
    channel_close(control->channel);
    LIST_REMOVE(control, entry);
    free(control);
}

int control_open(struct guest *guest, struct channel *channel, const struct message *request,
                 struct error *err)
{
    if (net_configure(guest->net, request, err) < 0)
        return error_result(err);
    guest->config = (struct guest_config){
        .max_processes = message_number(request, FIELD_MAX_PROCESSES),
        .disk_bytes = message_number(request, FIELD_MAX_FILE_BYTES),
        .max_file_bytes = message_number(request, FIELD_MAX_FILE_BYTES),
        .idle_ms = message_number(request, FIELD_IDLE_MS),
        .layered = message_number(request, FIELD_LAYERED),
        .live_folders = message_number(request, FIELD_LIVE_FOLDERS),
        .disk_watched = message_number(request, FIELD_DISK_WATCHED),
        .reports_space = message_number(request, FIELD_REPORTS_SPACE),
        .one_id = asks_fd() >= 0 && message_number(request, FIELD_ONE_ID),
        .no_sudo = message_number(request, FIELD_NO_SUDO),
        .cpus = (unsigned)message_number(request, FIELD_CPUS),
    };
    if (!account_parse(message_text(request, FIELD_USER), &guest->config.user))
        return fail(err, EPROTO, "the sandbox's user is not valid");
    if (!guest->first_keeper_ms)
        guest->first_keeper_ms = clock_wall_ms();
    struct control *control = xalloc(sizeof *control);
    *control = (struct control){ .guest = guest, .channel = channel };
    LIST_INSERT_HEAD(&guest->controls, control, entry);
    channel_bind(channel, on_input, control);
    pressure_greet_keeper(guest->pressure);
    control_report_jobs(guest, NULL);
    on_input(control);
    return 0;
}
