/* The worker reads what an untrusted guest sends, so it runs under Landlock and a system call
 * filter, and starts with only the request socket and sockets to the supervisor and cubby-egress.
 * It can open no file and connect nowhere. */
#include "keeper/worker.h"

#include <sys/prctl.h>

#include "base/capability.h"
#include "base/clock.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "keeper/worker_parts.h"

#define ACTIVE_EVERY_MS 250

static void tell_supervisor(const struct worker *worker, uint8_t type)
{
    scoped_buffer message = { 0 };
    message_begin(&message, type);
    message_add_number(&message, FIELD_KEEPERS, worker->keepers);
    message_add_number(&message, FIELD_LIVE, worker->live);
    message_add_number(&message, FIELD_GUEST, worker->guest);
    packet_send(worker->supervisor_fd, &message, -1);
}

void worker_note_activity(struct worker *worker)
{
    uint64_t now_ms = clock_now_ms();
    if (worker->clients || worker->jobs_running)
        timer_stop(worker->idle);
    else
        timer_start(worker->idle, worker->record->idle_ms);
    if (now_ms - worker->active_sent_ms >= ACTIVE_EVERY_MS) {
        worker->active_sent_ms = now_ms;
        tell_supervisor(worker, CONTROL_ACTIVE);
    }
}

void worker_on_idle(void *user)
{
    struct worker *worker = user;
    /* A request that comes now goes unanswered, and its front end starts the sandbox again. */
    watch_set(worker->requests_watch, 0);
    worker->leaving = true;
    tell_supervisor(worker, CONTROL_IDLE);
}

void worker_copy_number(struct buffer *to, const struct message *from, uint8_t tag)
{
    if (message_has(from, tag))
        message_add_number(to, tag, message_number(from, tag));
}

/* The guest */

static void pass_on_kill(const struct worker *worker, const struct message *news)
{
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_KILLED);
    message_add_number(&message, FIELD_LIMIT, message_number(news, FIELD_LIMIT));
    packet_send(worker->supervisor_fd, &message, -1);
}

static void pass_on_space(const struct worker *worker, const struct message *news)
{
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_SPACE);
    worker_copy_number(&message, news, FIELD_DISK_TOTAL);
    worker_copy_number(&message, news, FIELD_DISK_AVAILABLE);
    worker_copy_number(&message, news, FIELD_DISK_UNUSED);
    worker_copy_number(&message, news, FIELD_DISK_WRITTEN);
    packet_send(worker->supervisor_fd, &message, -1);
}

static void pass_on_live(struct worker *worker, const struct message *news)
{
    uint64_t before = worker->live;
    worker->live = message_number(news, FIELD_LIVE) & (LIVE_JOBS | LIVE_PROCESSES | LIVE_VARIABLES);
    worker->guest = message_number(news, FIELD_GUEST);
    if (worker->ready && worker->live != before)
        tell_supervisor(worker, CONTROL_LIVE);
}

static void on_control(void *user)
{
    struct worker *worker = user;
    struct message news;
    int received;
    while ((received = channel_receive(worker->control, KIB, &news)) > 0) {
        if (news.type == CONTROL_KILLED)
            pass_on_kill(worker, &news);
        if (news.type == CONTROL_SPACE)
            pass_on_space(worker, &news);
        if (news.type != CONTROL_JOBS)
            continue;
        pass_on_live(worker, &news);
        /* No request goes out sooner: until the guest has answered, one that had lost the session
         * would take it for a new one, and run the request again. */
        if (!worker->ready) {
            watch_set(worker->requests_watch, WATCH_READ);
            tell_supervisor(worker, CONTROL_READY);
        }
        worker->ready = true;
        bool jobs_running = message_number(&news, FIELD_COUNT) > 0;
        bool only_company = worker->keepers &&
                            worker->keepers != message_number(&news, FIELD_KEEPERS) &&
                            jobs_running == worker->jobs_running && !message_has(&news, FIELD_JOB);
        worker->jobs_running = jobs_running;
        worker->keepers = message_number(&news, FIELD_KEEPERS);
        if (only_company)
            continue;
        worker->worked_ms = clock_now_ms();
        deadlines_remove(worker->deadlines, message_text(&news, FIELD_JOB));
        worker_net_job_ended(worker, message_text(&news, FIELD_JOB));
        worker_note_activity(worker);
    }
    if (received < 0 || channel_ended(worker->control))
        loop_quit(worker->loop);
}

static void on_overdue(void *user, const char *job, bool ignored)
{
    struct worker *worker = user;
    scoped_buffer order = { 0 };
    message_begin(&order, CONTROL_OVERDUE);
    message_add_text(&order, FIELD_JOB, job);
    if (ignored)
        tell_supervisor(worker, CONTROL_OVERDUE);
    else
        channel_send(worker->control, &order);
}

static void on_guest_channel(void *user, struct channel *channel)
{
    egress_accept(((struct worker *)user)->egress, channel);
}

static void on_link_lost(void *user, const char *reason)
{
    (void)reason;
    loop_quit(((struct worker *)user)->loop);
}

static void open_link(struct worker *worker, int fd, const struct message *ready)
{
    worker->link = link_new(worker->loop, fd, LINK_KEEPER,
                            (struct link_handler){ on_guest_channel, on_link_lost, worker });
    worker->control = channel_open(worker->link);
    channel_bind(worker->control, on_control, worker);
    scoped_buffer config = { 0 };
    message_begin(&config, GUEST_CONTROL);
    message_add_number(&config, FIELD_MAX_PROCESSES, worker->record->limits.pids);
    message_add_number(&config, FIELD_MAX_FILE_BYTES, worker->record->limits.disk_bytes);
    message_add_number(&config, FIELD_IDLE_MS, worker->record->idle_ms);
    message_add_text(&config, FIELD_USER, worker->record->user);
    message_add_number(&config, FIELD_ONE_ID, !worker->record->ids.sub_count);
    message_add_number(&config, FIELD_NO_SUDO, worker->record->wrap.server != NULL);
    message_add_number(&config, FIELD_CPUS, limits_whole_cpus(&worker->record->limits));
    worker_copy_number(&config, ready, FIELD_LAYERED);
    worker_copy_number(&config, ready, FIELD_LIVE_FOLDERS);
    worker_copy_number(&config, ready, FIELD_DISK_WATCHED);
    worker_copy_number(&config, ready, FIELD_REPORTS_SPACE);
    egress_describe(worker->egress, &config);
    channel_send(worker->control, &config);
}

static void on_dropped(void *user)
{
    tell_supervisor(user, CONTROL_DROPPED);
}

static void on_restored(void *user)
{
    tell_supervisor(user, CONTROL_RESTORED);
}

static void on_dismissed(void *user)
{
    tell_supervisor(user, CONTROL_DISMISSED);
    loop_quit(((struct worker *)user)->loop);
}

/* The supervisor */

static void take_stream(struct worker *worker, int fd, const struct message *ready)
{
    if (worker->reconnector)
        reconnector_use(worker->reconnector, fd);
    if (!worker->link)
        open_link(worker, worker->reconnector ? worker->reconnector_fd : fd, ready);
}

static void on_supervisor(void *user, unsigned events)
{
    (void)events;
    struct worker *worker = user;
    scoped_buffer storage = { 0 };
    scoped_fd passed_fd = -1;
    struct message message;
    if (packet_receive(worker->supervisor_fd, &storage, &message, &passed_fd) < 0)
        loop_quit(worker->loop);
    else if (message.type == CONTROL_READY)
        take_stream(worker, fd_move(&passed_fd), &message);
    else if (message.type == CONTROL_MEASURED)
        client_deliver_findings(worker, &message);
    else if (message.type == MESSAGE_OK || message.type == MESSAGE_ERROR)
        worker_net_switched(worker, &message);
    else if (message.type == CONTROL_BREACH && channel_room(worker->control))
        channel_write(worker->control, storage.data, MESSAGE_HEADER + message.size);
}

/* Starting */

static int confine(struct error *err)
{
    if (capability_keep_only(0) < 0)
        return fail(err, errno, "cannot drop capabilities: %m");
    if (landlock_confine(NULL, 0, err) < 0)
        return error_result(err);
    return filter_install(&filter_worker, err);
}

void worker_run(const struct record *record, enum transport transport, int requests_fd,
                int supervisor_fd, const int queue_fds[2])
{
    struct worker worker = { .record = record,
                             .loop = loop_new(),
                             .requests_fd = requests_fd,
                             .supervisor_fd = supervisor_fd,
                             .refusals = refusals_new(),
                             .hosts = host_tally_new(),
                             .mode = record->network.mode };
    struct error err;
    prctl(PR_SET_NAME, "cubby-worker");
    fd_allow_many();
    worker.idle = timer_new(worker.loop, worker_on_idle, &worker);
    worker.deadlines = deadlines_new(worker.loop, on_overdue, &worker);
    worker.requests_watch = watch_new(worker.loop, requests_fd, 0, client_accept, &worker);
    watch_new(worker.loop, supervisor_fd, WATCH_READ, on_supervisor, &worker);
    worker.egress =
        egress_new(worker.loop, queue_fds,
                   (struct egress_observer){ worker_net_ruled, worker_net_changed, &worker });
    egress_set_policy(worker.egress, &record->network);
    const struct reconnector_handler handler = { on_dropped, on_restored, on_dismissed, &worker };
    if (transport != TRANSPORT_DIRECT &&
        !(worker.reconnector = reconnector_new(worker.loop, transport == TRANSPORT_NOISY, handler,
                                               &worker.reconnector_fd)))
        return;
    if (confine(&err) == 0)
        loop_run(worker.loop);
}
