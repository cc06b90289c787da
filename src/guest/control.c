/* The control channel: the keeper's configuration and orders, and our news of jobs. */
#include "base/clock.h"
#include "guest/activity.h"
#include "guest/job.h"
#include "guest/keepers.h"
#include "guest/net/net.h"
#include "guest/pressure.h"
#include "link/protocol_disk.h"
#include "link/protocol_net.h"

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
    message_add_number(&message, FIELD_COUNT, job_count_running(guest));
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
    bool over = job && job->command_ended && (!job->owner || !job->stopping);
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
        .disk_watched = message_number(request, FIELD_DISK_WATCHED),
        .reports_space = message_number(request, FIELD_REPORTS_SPACE),
    };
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
