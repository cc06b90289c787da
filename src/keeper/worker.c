/* The worker reads what an untrusted guest sends, so it runs under Landlock and a system call
 * filter, and starts with only the request socket and a socket to the supervisor.
 *
 * A front end's connection carries one request. After KEEPER_DIAL it is relayed, unread, to a
 * channel of its own. */
#include "keeper/worker.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/capability.h"
#include "base/clock.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "keeper/deadlines.h"
#include "keeper/egress/evdns_library.h"
#include "keeper/egress/host_tally.h"
#include "keeper/reconnect.h"
#include "keeper/refusals.h"
#include "keeper/sockets.h"
#include "keeper/worker_state.h"
#include "link/protocol_disk.h"
#include "link/protocol_net.h"
#include "link/protocol_watch.h"
#include "link/relay.h"

#define REQUEST_MAX (512 * KIB)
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

static void on_idle(void *user)
{
    struct worker *worker = user;
    /* A request that comes now goes unanswered, and its front end starts the sandbox again. */
    watch_set(worker->requests_watch, 0);
    worker->leaving = true;
    tell_supervisor(worker, CONTROL_IDLE);
}

/* Front ends */

static void client_free(struct client *client)
{
    watch_free(client->watch);
    fd_drop(&client->fd);
    worker_net_call_ended(client);
    buffer_fini(&client->bytes);
    if (client->counted) {
        client->worker->clients--;
        worker_note_activity(client->worker);
    }
    free(client);
}

/* A reply is far smaller than a fresh socket's buffer, so this never has to wait. */
static bool client_send(const struct client *client, const struct buffer *message)
{
    return send(client->fd, message->data, message->length, MSG_NOSIGNAL) >= 0;
}

void client_reply(struct client *client, const struct buffer *reply)
{
    client_send(client, reply);
    client_free(client);
}

void client_fail(struct client *client, const struct error *err)
{
    scoped_buffer reply = { 0 };
    message_from_error(&reply, err);
    client_reply(client, &reply);
}

static void on_relay_done(void *user, struct relay_totals totals)
{
    (void)totals;
    client_free(user);
}

void client_join_guest(struct client *client)
{
    struct worker *worker = client->worker;
    const struct message *request = &client->request;
    struct channel *channel = channel_open(worker->link);
    if (!channel) {
        struct error err;
        error_set(&err, EAGAIN, "the sandbox has %d calls in progress; wait for some to end",
                  LINK_CHANNELS_MAX);
        client_fail(client, &err);
        return;
    }
    scoped_buffer reply = { 0 };
    message_begin(&reply, MESSAGE_OK);
    /* A caller that has given up may have left its request behind the dial. */
    if (!client_send(client, &reply)) {
        channel_close(channel);
        client_free(client);
        return;
    }
    const char *job = message_text(request, FIELD_JOB);
    refusals_begin_job(worker->refusals, job);
    if (job && message_number(request, FIELD_TIMEOUT_MS))
        deadlines_add(worker->deadlines, job, message_number(request, FIELD_TIMEOUT_MS));
    relay_new(channel, fd_move(&client->fd),
              (struct relay_options){ .done = on_relay_done, .user = client });
}

static int ask_for_findings(struct client *client, const struct message *request, struct error *err)
{
    struct worker *worker = client->worker;
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_MEASURE);
    message_add_number(&message, FIELD_SERIAL, client->serial = ++worker->serial);
    message_add_number(&message, FIELD_SIZE, message_number(request, FIELD_SIZE));
    if (packet_send(worker->supervisor_fd, &message, -1) < 0)
        return fail(err, ECONNRESET, "the sandbox is stopping");
    LIST_INSERT_HEAD(&worker->measuring, client, entry);
    return 0;
}

static void copy_number(struct buffer *to, const struct message *from, uint8_t tag)
{
    if (message_has(from, tag))
        message_add_number(to, tag, message_number(from, tag));
}

static void deliver_findings(struct worker *worker, const struct message *measured)
{
    static const uint8_t fields[] = { FIELD_DISK_BYTES, FIELD_DISK_TOTAL, FIELD_DISK_AVAILABLE,
                                      FIELD_AGE_MS, FIELD_RESERVE };
    scoped_buffer reply = { 0 };
    for (struct client *next, *client = LIST_FIRST(&worker->measuring); client; client = next) {
        next = LIST_NEXT(client, entry);
        if (client->serial > message_number(measured, FIELD_SERIAL))
            continue;
        message_begin(&reply, MESSAGE_OK);
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            copy_number(&reply, measured, fields[i]);
        refusals_report(worker->refusals, &client->request, &reply);
        LIST_REMOVE(client, entry);
        client_reply(client, &reply);
    }
}

static void report_hosts(struct client *client)
{
    scoped_buffer reply = { 0 };
    host_tally_report(client->worker->hosts, &reply);
    client_reply(client, &reply);
}

static int stop_if_unused(struct client *client, struct error *err)
{
    struct worker *worker = client->worker;
    bool may_be_working = worker->live & (LIVE_PROCESSES | LIVE_VARIABLES) &&
                          clock_now_ms() - worker->worked_ms < 2 * (uint64_t)ACTIVITY_PERIOD_MAX_MS;
    if (worker->clients || worker->jobs_running || may_be_working)
        return fail(err, EBUSY, "the sandbox is in use");
    scoped_buffer reply = { 0 };
    message_begin(&reply, MESSAGE_OK);
    client_reply(client, &reply);
    on_idle(worker);
    return 0;
}

static int handle_request(struct client *client, const struct message *request, struct error *err)
{
    client->counted = !message_has(request, FIELD_WATCHING);
    if (client->counted) {
        client->worker->clients++;
        worker_note_activity(client->worker);
    }
    switch (request->type) {
    case KEEPER_HOSTS:
        report_hosts(client);
        return 0;
    case KEEPER_DIAL:
        if (message_has(request, FIELD_GRANT))
            return worker_net_grant(client, err);
        client_join_guest(client);
        return 0;
    case KEEPER_NETWORK:
        return worker_net_switch(client, err);
    case KEEPER_PUBLISH:
        return worker_net_publish(client, err);
    case KEEPER_STOP_IF_UNUSED:
        return stop_if_unused(client, err);
    case KEEPER_FINDINGS:
        return ask_for_findings(client, request, err);
    default:
        return fail(err, ENOTSUP,
                    "this sandbox was started by an older cubby that lacks request %u; restart it",
                    request->type);
    }
}

/* Not a byte past its end, since what follows is for the guest. Returns as the last read did. */
static ssize_t read_request(struct client *client)
{
    struct buffer *bytes = &client->bytes;
    ssize_t got = 1;
    for (size_t missing; got > 0 && bytes->length <= REQUEST_MAX &&
                         (missing = message_missing(bytes->data, bytes->length));)
        got = buffer_read(bytes, client->fd, MIN(missing, 64 * KIB));
    return got;
}

static void on_request(void *user, unsigned events)
{
    (void)events;
    struct client *client = user;
    struct message request;
    struct error err;
    ssize_t got = read_request(client);
    if (got < 0 && errno == EAGAIN)
        return;
    ssize_t length = message_parse(client->bytes.data, client->bytes.length, &request);
    if (got <= 0 || length < 0 || client->bytes.length > REQUEST_MAX || client->worker->leaving) {
        client_free(client);
    } else if (length > 0) {
        watch_free(take(client->watch));
        client->request = request;
        if (handle_request(client, &client->request, &err) < 0)
            client_fail(client, &err);
    }
}

static void on_connection(void *user, unsigned events)
{
    struct worker *worker = user;
    int fd = accept4(worker->requests_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return;
    struct client *client = xalloc(sizeof *client);
    *client = (struct client){ .worker = worker, .fd = fd };
    client->watch = watch_new(worker->loop, fd, WATCH_READ, on_request, client);
    on_request(client, events);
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
    copy_number(&message, news, FIELD_DISK_TOTAL);
    copy_number(&message, news, FIELD_DISK_AVAILABLE);
    copy_number(&message, news, FIELD_DISK_UNUSED);
    copy_number(&message, news, FIELD_DISK_WRITTEN);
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
    copy_number(&config, ready, FIELD_LAYERED);
    copy_number(&config, ready, FIELD_DISK_WATCHED);
    copy_number(&config, ready, FIELD_REPORTS_SPACE);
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
    if (worker->lifeline)
        lifeline_use(worker->lifeline, fd);
    if (!worker->link)
        open_link(worker, worker->lifeline ? worker->lifeline_fd : fd, ready);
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
        deliver_findings(worker, &message);
    else if (message.type == NET_RESOLVER_FILES)
        egress_load_resolver(worker->egress, passed_fd);
    else if (message.type == MESSAGE_OK || message.type == MESSAGE_ERROR)
        worker_net_switched(worker, &message);
    else if (message.type == CONTROL_BREACH && channel_room(worker->control))
        channel_write(worker->control, storage.data, MESSAGE_HEADER + message.size);
}

static int confine(struct error *err)
{
    /* Any sandbox may be given a network later, and confinement cannot be loosened. */
    scoped_free char *library_path = evdns_library_path();
    scoped_fd library = open(library_path, O_PATH | O_CLOEXEC);
    const struct landlock_rule readable[] = { { library } };
    if (capability_keep_only(0) < 0)
        return fail(err, errno, "cannot drop capabilities: %m");
    if (landlock_confine(readable, COUNT_OF(readable), err) < 0)
        return error_result(err);
    return filter_install(&filter_worker, err);
}

void worker_run(const struct record *record, enum carriage carriage, int requests_fd,
                int supervisor_fd)
{
    struct worker worker = { .record = record,
                             .loop = loop_new(),
                             .requests_fd = requests_fd,
                             .supervisor_fd = supervisor_fd };
    struct rlimit files;
    struct error err;
    prctl(PR_SET_NAME, "cubby-worker");
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    worker.idle = timer_new(worker.loop, on_idle, &worker);
    worker.deadlines = deadlines_new(worker.loop, on_overdue, &worker);
    worker.requests_watch = watch_new(worker.loop, requests_fd, 0, on_connection, &worker);
    watch_new(worker.loop, supervisor_fd, WATCH_READ, on_supervisor, &worker);
    worker_net_init(&worker);
    const struct lifeline_handler handler = { on_dropped, on_restored, on_dismissed, &worker };
    if (carriage != CARRIAGE_DIRECT &&
        !(worker.lifeline =
              lifeline_new(worker.loop, carriage == CARRIAGE_NOISY, handler, &worker.lifeline_fd)))
        return;
    if (confine(&err) == 0)
        loop_run(worker.loop);
}
