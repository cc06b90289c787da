/* The worker reads what an untrusted guest sends, so it runs under Landlock and a system call
 * filter, and starts with only the request socket and sockets to the supervisor and cubby-egress.
 * It can open no file and connect nowhere.
 *
 * A front end's connection carries one request. After KEEPER_DIAL it is relayed, unread, to a
 * channel of its own. */
#include "keeper/worker.h"

#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/capability.h"
#include "base/clock.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "keeper/deadlines.h"
#include "keeper/egress/egress.h"
#include "keeper/egress/host_tally.h"
#include "keeper/published.h"
#include "keeper/reconnect.h"
#include "keeper/refusals.h"
#include "keeper/sockets.h"
#include "link/protocol.h"
#include "link/relay.h"
#include "store/record.h"

#define REQUEST_MAX (512 * KIB)
#define ACTIVE_EVERY_MS 250
#define CONFIGURE_MS (30 * SECOND_MS)
#define GRANT_SLACK_MS MINUTE_MS
#define GRANT_UNTIMED_MS HOUR_MS

struct worker {
    const struct record *record; /* As it was at the start. */
    struct loop *loop;
    struct link *link;
    struct reconnector *reconnector; /* NULL if the link has one stream for good. */
    int reconnector_fd;
    uint64_t keepers; /* As the guest counts them. */
    struct channel *control;
    struct deadlines *deadlines;
    struct timer *idle;
    struct watch *requests_watch;
    int requests_fd, supervisor_fd;
    LIST_HEAD(, client) measuring;
    uint64_t serial, active_sent_ms;
    size_t clients;
    bool leaving; /* It has been idle for too long. */
    bool ready, jobs_running;
    uint64_t live, guest; /* FIELD_LIVE and FIELD_GUEST, as last reported. */
    uint64_t worked_ms;   /* When a job or a background process last did something. */

    struct egress *egress;
    struct refusals *refusals;
    struct host_tally *hosts;
    struct published *published;
    struct client *switching; /* Whose KEEPER_NETWORK is under way. */
    uint64_t mode;
};

/* A front end's connection. */
struct client {
    LIST_ENTRY(client) entry; /* While waiting for a measurement. */
    struct worker *worker;
    int fd;
    struct watch *watch;
    struct buffer bytes;
    struct message request; /* In `bytes`, once it is whole. */
    bool counted;           /* In `clients`. One that only watches is not. */
    uint64_t serial;
};

static void tell_supervisor(const struct worker *worker, uint8_t type)
{
    scoped_buffer message = { 0 };
    message_begin(&message, type);
    message_add_number(&message, FIELD_KEEPERS, worker->keepers);
    message_add_number(&message, FIELD_LIVE, worker->live);
    message_add_number(&message, FIELD_GUEST, worker->guest);
    packet_send(worker->supervisor_fd, &message, -1);
}

static void worker_note_activity(struct worker *worker)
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

/* The call that was to start a job is over. If it started none, its grant must end. */
static void worker_net_call_ended(const struct client *client)
{
    scoped_buffer order = { 0 };
    if (!message_has(&client->request, FIELD_GRANT))
        return;
    message_begin(&order, NET_CHECK_JOB);
    message_add_text(&order, FIELD_JOB, message_text(&client->request, FIELD_JOB));
    channel_send(client->worker->control, &order);
}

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

static void client_reply(struct client *client, const struct buffer *reply)
{
    client_send(client, reply);
    client_free(client);
}

static void client_fail(struct client *client, const struct error *err)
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

static void client_join_guest(struct client *client)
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
        message_add_number(&reply, FIELD_PUBLISHED, worker->published != NULL);
        refusals_report(worker->refusals, &client->request, &reply);
        LIST_REMOVE(client, entry);
        client_reply(client, &reply);
    }
}

static void report_hosts(struct client *client)
{
    scoped_buffer reply = { 0 };
    host_tally_report(client->worker->hosts, &reply);
    published_report(client->worker->published, &reply);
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

static int worker_net_grant(struct client *client, struct error *err);

static int worker_net_switch(struct client *client, struct error *err);

static void on_visitor(void *user)
{
    worker_note_activity(user);
}

static int worker_net_publish(struct client *client, struct error *err)
{
    struct worker *worker = client->worker;
    scoped_buffer reply = { 0 };
    if (!worker->published)
        worker->published = published_new(worker->link, on_visitor, worker);
    int port =
        published_add(worker->published, (uint16_t)message_number(&client->request, FIELD_PORT),
                      message_number(&client->request, FIELD_AS_IS), err);
    if (port < 0)
        return port;
    message_begin(&reply, MESSAGE_OK);
    message_add_text(&reply, FIELD_HOST, published_host(worker->published));
    message_add_number(&reply, FIELD_PORT, (uint64_t)port);
    client_reply(client, &reply);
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
    case KEEPER_UNPUBLISH:
        published_remove(client->worker->published, (uint16_t)message_number(request, FIELD_PORT));
        report_hosts(client);
        return 0;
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

static void worker_net_job_ended(struct worker *worker, const char *job);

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
    copy_number(&config, ready, FIELD_LAYERED);
    copy_number(&config, ready, FIELD_LIVE_FOLDERS);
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
    if (worker->reconnector)
        reconnector_use(worker->reconnector, fd);
    if (!worker->link)
        open_link(worker, worker->reconnector ? worker->reconnector_fd : fd, ready);
}

static void worker_net_switched(struct worker *worker, const struct message *answer);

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
    else if (message.type == MESSAGE_OK || message.type == MESSAGE_ERROR)
        worker_net_switched(worker, &message);
    else if (message.type == CONTROL_BREACH && channel_room(worker->control))
        channel_write(worker->control, storage.data, MESSAGE_HEADER + message.size);
}

/* The worker's part in the network: it keeps the egress policy, the guest's listeners and the
 * box's NAT in step. A tighter policy holds before the guest is told, so the guest has no say. */

/* One NET_CONFIGURE on its way. */
struct guest_request {
    struct channel *channel;
    struct timer *timer;
    struct client *client;
    void (*done)(struct client *client, const struct error *failure);
};

static void guest_request_finish(struct guest_request *guest_request, const struct error *failure)
{
    channel_close(guest_request->channel);
    timer_free(guest_request->timer);
    if (guest_request->client)
        guest_request->done(guest_request->client, failure);
    free(guest_request);
}

static void on_guest_request_timeout(void *user)
{
    guest_request_finish(user,
                         &(struct error){ ETIMEDOUT, "the sandbox did not set up its network" });
}

static void on_guest_request_reply(void *user)
{
    struct guest_request *guest_request = user;
    struct message reply;
    struct error err;
    int received = channel_receive(guest_request->channel, 2 * KIB, &reply);
    if (received > 0 && reply.type == MESSAGE_OK) {
        guest_request_finish(guest_request, NULL);
    } else if (received > 0) {
        message_to_error(&reply, &err);
        guest_request_finish(guest_request, &err);
    } else if (received < 0 || channel_ended(guest_request->channel)) {
        on_guest_request_timeout(guest_request);
    }
}

/* `done` runs later, if there is a client. */
static void configure_guest(struct worker *worker, struct client *client,
                            void (*done)(struct client *, const struct error *))
{
    scoped_buffer message = { 0 };
    struct guest_request *guest_request = xalloc(sizeof *guest_request);
    *guest_request =
        (struct guest_request){ channel_open(worker->link),
                                timer_new(worker->loop, on_guest_request_timeout, guest_request),
                                client, done };
    timer_start(guest_request->timer, guest_request->channel ? CONFIGURE_MS : 0);
    if (!guest_request->channel)
        return;
    message_begin(&message, NET_CONFIGURE);
    message_add_number(&message, FIELD_SERIAL, ++worker->serial);
    /* Other keepers of this box still judge by the old policy. */
    message_add_number(&message, FIELD_ALONE, client && client == worker->switching);
    egress_describe(worker->egress, &message);
    channel_bind(guest_request->channel, on_guest_request_reply, guest_request);
    channel_send(guest_request->channel, &message);
}

/* What the egress reports */

static void on_ruled(void *user, const struct endpoint *target, const struct ruling *ruling,
                     const char *job)
{
    struct worker *worker = user;
    scoped_buffer message = { 0 };
    if (!ruling_allows(ruling) && ruling->verdict != VERDICT_ABANDONED &&
        !refusals_add(worker->refusals, target, ruling, job))
        return;
    host_tally_add(worker->hosts, target, ruling);
    message_begin(&message, NET_AUDIT);
    message_add_text(&message, FIELD_HOST, target->host.text);
    message_add_number(&message, FIELD_PORT, target->port);
    message_add_number(&message, FIELD_VERDICT, ruling->verdict);
    if (worker->record->audit_log)
        packet_send(worker->supervisor_fd, &message, -1);
}

static void on_egress_changed(void *user)
{
    configure_guest(user, NULL, NULL);
}

/* Grants */

static void on_grant_configured(struct client *client, const struct error *failure)
{
    if (failure)
        client_fail(client, failure);
    else
        client_join_guest(client);
}

static int worker_net_grant(struct client *client, struct error *err)
{
    const char *job = message_text(&client->request, FIELD_JOB);
    uint64_t timeout_ms = message_number(&client->request, FIELD_TIMEOUT_MS);
    scoped(policy_fini) struct network_policy policy = { 0 };
    policy_from_message(&policy, &client->request);
    if (!job)
        return fail(err, EPROTO, "a grant lacks its job");
    if (egress_grant(client->worker->egress, job, &policy,
                     timeout_ms ? timeout_ms + GRANT_SLACK_MS : GRANT_UNTIMED_MS, err) < 0)
        return error_result(err);
    configure_guest(client->worker, client, on_grant_configured);
    return 0;
}

static void worker_net_job_ended(struct worker *worker, const char *job)
{
    if (egress_revoke(worker->egress, job))
        configure_guest(worker, NULL, NULL);
    refusals_end_job(worker->refusals, job);
}

/* Changing the mode. NAT goes off before the guest is asked anything, and comes on only after the
 * guest has taken the tunnel's route away. */

static void finish_switch(struct client *client, const struct error *failure)
{
    scoped_buffer reply = { 0 };
    client->worker->switching = NULL;
    if (failure)
        message_from_error(&reply, failure);
    else
        message_begin(&reply, MESSAGE_OK);
    client_reply(client, &reply);
}

static void switch_nat(struct client *client, const struct error *failure)
{
    scoped_buffer message = { 0 };
    message_begin(&message, NET_SWITCH_NAT);
    if (failure)
        finish_switch(client, failure);
    else /* If this fails, so does the next read, which ends the worker. */
        packet_send(client->worker->supervisor_fd, &message, -1);
}

/* The supervisor's answer to NET_SWITCH_NAT. */
static void worker_net_switched(struct worker *worker, const struct message *answer)
{
    struct error err;
    if (!worker->switching)
        return;
    if (answer->type == MESSAGE_ERROR) {
        message_to_error(answer, &err);
        finish_switch(worker->switching, &err);
    } else if (worker->mode == NETWORK_NAT) {
        finish_switch(worker->switching, NULL);
    } else {
        configure_guest(worker, worker->switching, finish_switch);
    }
}

static int worker_net_switch(struct client *client, struct error *err)
{
    struct worker *worker = client->worker;
    scoped(policy_fini) struct network_policy policy = { 0 };
    if (worker->switching)
        return fail(err, EBUSY, "an earlier change of the network is still under way; try again");
    policy_from_message(&policy, &client->request);
    egress_set_policy(worker->egress, &policy);
    worker->mode = policy.mode;
    worker->switching = client;
    if (worker->mode == NETWORK_NAT)
        configure_guest(worker, client, switch_nat);
    else
        switch_nat(client, NULL);
    return 0;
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
    worker.idle = timer_new(worker.loop, on_idle, &worker);
    worker.deadlines = deadlines_new(worker.loop, on_overdue, &worker);
    worker.requests_watch = watch_new(worker.loop, requests_fd, 0, on_connection, &worker);
    watch_new(worker.loop, supervisor_fd, WATCH_READ, on_supervisor, &worker);
    worker.egress = egress_new(worker.loop, queue_fds,
                               (struct egress_observer){ on_ruled, on_egress_changed, &worker });
    egress_set_policy(worker.egress, &record->network);
    const struct reconnector_handler handler = { on_dropped, on_restored, on_dismissed, &worker };
    if (transport != TRANSPORT_DIRECT &&
        !(worker.reconnector = reconnector_new(worker.loop, transport == TRANSPORT_NOISY, handler,
                                               &worker.reconnector_fd)))
        return;
    if (confine(&err) == 0)
        loop_run(worker.loop);
}
