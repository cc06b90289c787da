/* A front end's connection to the worker carries one request. After KEEPER_DIAL it is relayed,
 * unread, to a channel of its own. */
#include "keeper/worker_parts.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "link/relay.h"

#define REQUEST_MAX (512 * KIB)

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

void client_deliver_findings(struct worker *worker, const struct message *measured)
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
            worker_copy_number(&reply, measured, fields[i]);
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
    worker_on_idle(worker);
    return 0;
}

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

void client_accept(void *user, unsigned events)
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
