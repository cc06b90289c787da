/* Plain HTTP. Requests go on one at a time, each after it has been judged; responses come back
 * unread. A request stays in the channel until a server is there to take it, and is simply parsed
 * again after each wait. */
#include "keeper/egress/connection.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "keeper/egress/http.h"

#define BLOCK (256 * KIB)
/* How long a server may be silent once it has been told that no more is coming. */
#define LAST_WORDS_MS (10 * MINUTE_MS)
#define LAST_WORDS_BEFORE_NEXT_MS (30 * SECOND_MS)

struct forward {
    int fd; /* The server, or -1. */
    struct watch *watch;
    char *proxy_fields;
    struct buffer out; /* Judged, and not yet sent. */
    struct http_body body;
    bool used;      /* This server has been sent a request. */
    bool timing;    /* The present head's time is running. */
    bool finished;  /* Nothing more goes to this server; it is answering what it has. */
    bool succeeded; /* A request awaits the end of this server, and needs another. */
    bool upgrading; /* A WebSocket was asked for, and the status has not come. */
    bool upgraded;
    bool unanswered; /* Nothing has come since the last request. */
    struct buffer status;
};

enum step { STEP_AGAIN, STEP_WAIT, STEP_LEFT /* The connection is no longer ours. */ };

static void forget_server(struct forward *forward)
{
    watch_free(forward->watch);
    fd_drop(&forward->fd);
    free(forward->proxy_fields);
    buffer_fini(&forward->out);
    buffer_fini(&forward->status);
    *forward = (struct forward){ .fd = -1 };
}

void forward_free(struct forward *forward)
{
    if (forward)
        forget_server(forward);
    free(forward);
}

static enum step refuse(struct connection *connection, struct ruling ruling)
{
    connection_refuse(connection, ruling);
    return STEP_LEFT;
}

bool forward_awaits_head(const struct forward *forward)
{
    return forward->timing && !forward->finished;
}

static void await_last_words(struct connection *connection)
{
    timer_start(connection->timer,
                connection->forward->succeeded ? LAST_WORDS_BEFORE_NEXT_MS : LAST_WORDS_MS);
}

static enum step finish_server(struct connection *connection, bool succeeded)
{
    struct forward *forward = connection->forward;
    shutdown(forward->fd, SHUT_WR);
    forward->finished = true;
    forward->succeeded = succeeded;
    await_last_words(connection);
    return STEP_WAIT;
}

static enum step await_input(struct connection *connection)
{
    if (!channel_ended(connection->channel))
        return STEP_WAIT;
    if (connection->forward->fd >= 0)
        return finish_server(connection, false);
    connection_free(connection);
    return STEP_LEFT;
}

static enum step open_tunnel(struct connection *connection, const struct http_request *request)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    channel_consume(connection->channel, request->head_size);
    channel_write(connection->channel, established, strlen(established));
    connection_open(connection);
    return STEP_LEFT;
}

static bool allows_request(const struct connection *connection, const struct http_request *request,
                           struct ruling *ruling)
{
    const struct network_policy *policy = &connection->egress->policy;
    const struct request_summary summary = http_summary(request);
    *ruling = policy_judge_request(policy, &request->target, &summary);
    for (size_t i = 0; i < policy->secrets.count && ruling_allows(ruling); i++) {
        scoped_free char *name = secret_name(policy->secrets.items[i]);
        const char *placeholder = strings_lookup(&policy->placeholders, name);
        if (placeholder && secret_is_for(policy->secrets.items[i], &request->target) &&
            memmem(request->fields.data, request->fields.size, placeholder, strlen(placeholder)))
            *ruling = ruling_of(VERDICT_REQUEST, "the secret %.100s is sent only over HTTPS", name);
    }
    return ruling_allows(ruling);
}

/* For a request that has no server yet. */
static enum step route(struct connection *connection, const struct http_request *request)
{
    struct ruling ruling = egress_judge(connection->egress, connection->job, &request->target);
    bool misdirected = !connection->by_proxy &&
                       (request->connect ||
                        !host_is_same(request->target.host.text, connection->target.host.text));
    connection->target = request->target;
    connection->ruling = ruling;
    if (!ruling_allows(&ruling))
        return refuse(connection, ruling);
    if (misdirected)
        return refuse(connection, ruling_of(VERDICT_PROTOCOL, "an HTTP request for it came on a "
                                                              "connection to another host"));
    if (request->connect)
        return open_tunnel(connection, request);
    if (!allows_request(connection, request, &ruling))
        return refuse(connection, ruling);
    connection_dial(connection, false);
    return STEP_LEFT;
}

static enum step pass_head(struct connection *connection, struct bytes input)
{
    struct forward *forward = connection->forward;
    struct http_request request;
    const char *problem;
    int parsed = http_parse(input, &request, &problem);
    if (parsed == 0) {
        if (!forward->timing)
            timer_start(connection->timer, HANDSHAKE_MS);
        forward->timing = true;
        return await_input(connection);
    }
    timer_stop(connection->timer);
    forward->timing = false;
    if (!connection->by_proxy)
        request.target.port = connection->target.port;
    if (forward->fd < 0)
        return problem ? refuse(connection, ruling_of(VERDICT_PROTOCOL, "%s", problem))
                       : route(connection, &request);
    /* Only a server's very first bytes are sure to be a status, so an upgrade gets a new one. */
    if (problem || request.connect || !endpoint_equal(&request.target, &connection->target) ||
        (request.websocket && forward->used) ||
        !allows_request(connection, &request, &(struct ruling){ 0 }))
        return forward->unanswered ? STEP_WAIT : finish_server(connection, true);
    http_write_head(&request, HTTP_PORT, forward->proxy_fields, &forward->out);
    channel_consume(connection->channel, request.head_size);
    forward->body = request.body;
    forward->upgrading = request.websocket;
    forward->used = forward->unanswered = true;
    return STEP_AGAIN;
}

static enum step pass_body(struct connection *connection, struct bytes input)
{
    struct forward *forward = connection->forward;
    input.size = MIN(input.size, BLOCK);
    ssize_t size = http_body_scan(&forward->body, input);
    if (size < 0)
        return refuse(connection,
                      ruling_of(VERDICT_PROTOCOL, "the HTTP request's chunks are malformed"));
    buffer_append(&forward->out, input.data, (size_t)size);
    channel_consume(connection->channel, (size_t)size);
    return STEP_AGAIN;
}

static enum step flush(struct connection *connection)
{
    struct forward *forward = connection->forward;
    ssize_t sent = send(forward->fd, forward->out.data, forward->out.length, MSG_NOSIGNAL);
    if (sent < 0) /* After an error, its answer may still be there to read. */
        return errno == EAGAIN ? STEP_WAIT : finish_server(connection, false);
    buffer_consume(&forward->out, (size_t)sent);
    return STEP_AGAIN;
}

static enum step step(struct connection *connection)
{
    struct forward *forward = connection->forward;
    struct bytes input = channel_input(connection->channel);
    if (forward->finished)
        return STEP_WAIT;
    if (forward->out.length)
        return flush(connection);
    if (forward->upgraded) {
        watch_free(take(forward->watch));
        connection_relay(connection, fd_move(&forward->fd));
        return STEP_LEFT;
    }
    if (!input.size)
        return await_input(connection);
    if (forward->body.state != BODY_DONE)
        return pass_body(connection, input);
    return forward->upgrading ? STEP_WAIT : pass_head(connection, input);
}

void forward_advance(struct connection *connection)
{
    enum step result;
    while ((result = step(connection)) == STEP_AGAIN)
        continue;
    if (result == STEP_LEFT)
        return;
    struct forward *forward = connection->forward;
    if (channel_gone(connection->channel))
        connection_free(connection);
    else if (forward->watch)
        watch_set(forward->watch,
                  (channel_room(connection->channel) ? WATCH_READ : 0) |
                      (forward->out.length && !forward->finished ? WATCH_WRITE : 0));
}

/* The start of an answer to a request for a WebSocket. Returns as read() does. */
static ssize_t pass_status(struct connection *connection)
{
    struct forward *forward = connection->forward;
    struct buffer *status = &forward->status;
    ssize_t got = buffer_read(status, forward->fd, HTTP_STATUS_BYTES - status->length);
    if (got > 0)
        channel_write(connection->channel, status->data + status->length - got, (size_t)got);
    if (status->length == HTTP_STATUS_BYTES) {
        forward->upgrading = false;
        forward->upgraded = http_status((struct bytes){ status->data, status->length }) == 101;
    }
    return got;
}

/* False at the server's end. */
static bool pass_response(struct connection *connection)
{
    struct forward *forward = connection->forward;
    if (!channel_room(connection->channel))
        return true;
    ssize_t got = forward->upgrading ? pass_status(connection)
                                     : channel_write_from(connection->channel, forward->fd, true);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    forward->unanswered = false;
    if (forward->finished)
        await_last_words(connection);
    return true;
}

static void on_server(void *user, unsigned events)
{
    struct connection *connection = user;
    if (events & WATCH_READ && !pass_response(connection)) {
        if (!connection->forward->succeeded) {
            connection_free(connection);
            return;
        }
        forget_server(connection->forward);
    }
    forward_advance(connection);
}

void forward_connected(struct connection *connection, const struct dial_result *result)
{
    struct forward *forward = connection->forward;
    forward->fd = result->fd;
    forward->watch = watch_new(connection->egress->loop, result->fd, 0, on_server, connection);
    forward->proxy_fields = result->proxy_fields ? xstrdup(result->proxy_fields) : NULL;
    connection->stage = FORWARDING;
    forward_advance(connection);
}

void forward_start(struct connection *connection)
{
    connection->forward = xalloc(sizeof *connection->forward);
    *connection->forward = (struct forward){ .fd = -1, .timing = true };
    connection->stage = FORWARDING;
    forward_advance(connection);
}
