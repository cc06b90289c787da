#include "keeper/egress/connection.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/fd.h"
#include "keeper/egress/http.h"
#include "keeper/egress/tls.h"
#include "link/relay.h"
#include "policy/address.h"

#define OPENING_MAX KIB
#define FIRST_BYTE_MS 500 /* How long a refusal waits to learn the client's protocol. */
#define LINGER_MS (2 * SECOND_MS)

static void report(struct connection *connection)
{
    const struct egress_observer *observer = &connection->egress->observer;
    observer->ruled(observer->user, &connection->target, &connection->ruling, connection->cause);
    connection->reported = true;
}

static void drop_server(struct connection *connection)
{
    remote_dial_cancel(take(connection->dial));
    forward_free(take(connection->forward));
}

void connection_free(struct connection *connection)
{
    if (connection->target.port && !connection->reported) {
        connection->ruling.verdict = VERDICT_ABANDONED;
        report(connection);
    }
    drop_server(connection);
    if (connection->relay)
        relay_cut(connection->relay);
    channel_close(connection->channel);
    timer_free(connection->timer);
    LIST_REMOVE(connection, entry);
    connection->egress->connection_count--;
    free(connection);
}

void connection_review(struct connection *connection)
{
    if (!connection->target.port || !ruling_allows(&connection->ruling))
        return;
    struct ruling now = egress_judge(connection->egress, connection->job, &connection->target);
    /* One that was granted had its address left unjudged, so being allowed is not enough. */
    if (now.verdict == connection->ruling.verdict)
        return;
    if (!ruling_allows(&now)) {
        connection->ruling = now;
        report(connection);
    }
    connection_free(connection);
}

/* Refusing */

/* Closing at once would reset a client that is still writing, and lose the explanation. */
static void linger(struct connection *connection)
{
    channel_consume(connection->channel, channel_input(connection->channel).size);
    if (channel_ended(connection->channel))
        connection_free(connection);
}

static void write_tls_alert(struct buffer *out, bool denied)
{
    enum { ALERT = 21, FATAL = 2, ACCESS_DENIED = 49, INTERNAL_ERROR = 80 };
    const uint8_t record[] = { ALERT, 3, 3, 0, 2, FATAL, denied ? ACCESS_DENIED : INTERNAL_ERROR };
    buffer_append(out, record, sizeof record);
}

static void add_u32(struct buffer *out, size_t number)
{
    buffer_append(out, &(uint32_t){ htonl((uint32_t)number) }, sizeof(uint32_t));
}

/* A banner and a disconnect packet (RFC 4253), whose text ssh prints. */
static void write_ssh_disconnect(struct buffer *out, const char *text)
{
    enum { DISCONNECT = 1, HOST_NOT_ALLOWED = 1, ALIGNMENT = 8 };
    static const char zeros[2 * ALIGNMENT];
    size_t payload = 1 + 4 + 4 + strlen(text) + 4;
    size_t padding = 2 * ALIGNMENT - (4 + 1 + payload) % ALIGNMENT;
    buffer_append_text(out, "SSH-2.0-cubby\r\n");
    add_u32(out, 1 + payload + padding);
    buffer_append(out, (uint8_t[]){ (uint8_t)padding, DISCONNECT }, 2);
    add_u32(out, HOST_NOT_ALLOWED);
    add_u32(out, strlen(text));
    buffer_append_text(out, text);
    add_u32(out, 0);
    buffer_append(out, zeros, padding);
}

/* A refusal in the protocol that the client's first bytes suggest. */
static void refusal_reply_write(struct buffer *out, struct bytes first,
                                const struct endpoint *target, const struct ruling *ruling)
{
    bool denied = ruling->verdict != VERDICT_UNREACHABLE;
    scoped_free char *text = refusal_sentence(target, ruling);
    if (!first.size)
        buffer_printf(out, "%s\r\n", text);
    else if (first.data[0] == TLS_HANDSHAKE)
        write_tls_alert(out, denied);
    else if (first.size >= 4 && memcmp(first.data, "SSH-", 4) == 0)
        write_ssh_disconnect(out, text);
    else
        http_write_refusal(target, ruling, out);
}

static void explain(struct connection *connection)
{
    scoped_buffer answer = { 0 };
    refusal_reply_write(&answer, channel_input(connection->channel), &connection->target,
                        &connection->ruling);
    channel_send(connection->channel, &answer);
    channel_shutdown(connection->channel);
    connection->stage = LINGERING;
    timer_start(connection->timer, LINGER_MS);
    linger(connection);
}

void connection_refuse(struct connection *connection, struct ruling ruling)
{
    drop_server(connection);
    connection->ruling = ruling;
    connection->stage = REFUSING;
    report(connection);
    timer_start(connection->timer, FIRST_BYTE_MS);
    if (channel_input(connection->channel).size)
        explain(connection);
}

/* Reaching the server */

static void on_relay_done(void *user, struct relay_totals totals)
{
    (void)totals;
    struct connection *connection = user;
    connection->relay = NULL;
    connection_free(connection);
}

void connection_relay(struct connection *connection, int fd)
{
    drop_server(connection);
    timer_stop(connection->timer);
    connection->stage = RELAYING;
    connection->relay =
        relay_new(take(connection->channel), fd,
                  (struct relay_options){ true, on_relay_done, connection, .lend = true });
}

/* Takes `server_fd`. */
static void hand_to_interceptor(struct connection *connection, int server_fd)
{
    const struct egress *egress = connection->egress;
    int fd = interceptor_take(egress->interceptor, &egress->policy, &connection->target,
                              connection->cause, server_fd);
    close(server_fd);
    if (fd < 0) {
        connection_refuse(
            connection,
            ruling_of(VERDICT_UNREACHABLE, "cubby-intercept is not running; --debug-log says why"));
        return;
    }
    report(connection);
    connection_relay(connection, fd);
}

static void on_dialled(void *user, const struct dial_result *result)
{
    struct connection *connection = user;
    connection->dial = NULL;
    if (result->fd < 0) {
        connection_refuse(connection, result->failure);
        return;
    }
    if (connection->intercepted) {
        hand_to_interceptor(connection, result->fd);
        return;
    }
    report(connection);
    if (connection->forward)
        forward_connected(connection, result);
    else
        connection_relay(connection, result->fd);
}

void connection_dial(struct connection *connection, bool tls)
{
    const struct egress *egress = connection->egress;
    timer_stop(connection->timer);
    connection->stage = DIALLING;
    connection->reported = false;
    connection->intercepted = tls && policy_inspection(&egress->policy, &connection->target);
    connection->dial = remote_dial_start(
        egress->queue_fd,
        &(struct dial_plan){ egress->loop, connection->target,
                             .granted = connection->ruling.verdict == VERDICT_GRANTED, tls,
                             on_dialled, connection,
                             strings_contain(&egress->policy.allow_private, FAKE_IP_WORD) });
}

/* Judging */

static void dial_by_name(struct connection *connection, const struct host *name)
{
    if (*name->text)
        connection->target.host = *name;
    connection_dial(connection, true);
}

/* A private service may speak any protocol, unless there are rules for its requests. */
static bool may_pass_unread(const struct connection *connection)
{
    return connection->ruling.verdict == VERDICT_GRANTED &&
           policy_inspection(&connection->egress->policy, &connection->target) !=
               INSPECT_EVERYTHING;
}

static void judge_hello(struct connection *connection, struct bytes input)
{
    const char *host = connection->target.host.text;
    struct host name;
    struct address address;
    int result = tls_server_name(input, &name);
    if (result == 0 && channel_ended(connection->channel))
        connection_free(connection);
    else if (result < 0)
        connection_refuse(connection,
                          ruling_of(VERDICT_PROTOCOL, "the TLS hello is malformed or over 32 KiB"));
    else if (result > 0 &&
             (*name.text ? host_is_same(name.text, host) : address_parse(host, &address)))
        dial_by_name(connection, &name);
    else if (result > 0)
        connection_refuse(
            connection, ruling_of(VERDICT_PROTOCOL,
                                  "the TLS server name (%s) must be the host that is connected to",
                                  *name.text ? name.text : "none"));
}

static void sniff(struct connection *connection)
{
    struct bytes input = channel_input(connection->channel);
    if (input.size && input.data[0] == TLS_HANDSHAKE)
        judge_hello(connection, input);
    else if (input.size && may_pass_unread(connection))
        connection_dial(connection, false);
    else if (input.size)
        forward_start(connection);
    else if (channel_ended(connection->channel))
        connection_free(connection);
}

void connection_open(struct connection *connection)
{
    drop_server(connection);
    connection->by_proxy = connection->reported = false;
    connection->ruling = egress_judge(connection->egress, connection->job, &connection->target);
    if (!ruling_allows(&connection->ruling)) {
        connection_refuse(connection, connection->ruling);
    } else if (connection->ruling.verdict == VERDICT_GRANTED &&
               !policy_inspection(&connection->egress->policy, &connection->target)) {
        connection_dial(connection, false);
    } else {
        connection->stage = SNIFFING;
        timer_start(connection->timer, may_pass_unread(connection) ? FIRST_BYTE_MS : HANDSHAKE_MS);
        sniff(connection);
    }
}

/* The guest's request */

static void answer_lookup(struct connection *connection)
{
    scoped_buffer reply = { 0 };
    connection->ruling = egress_judge(connection->egress, "", &connection->target);
    if (!ruling_allows(&connection->ruling))
        report(connection);
    message_begin(&reply, ruling_allows(&connection->ruling) ? MESSAGE_OK : MESSAGE_ERROR);
    channel_send(connection->channel, &reply);
    connection_free(connection);
}

static bool read_opening(struct connection *connection, const struct message *request)
{
    const char *host = message_text(request, FIELD_HOST), *job = message_text(request, FIELD_JOB);
    uint64_t port = message_number(request, FIELD_PORT);
    snprintf(connection->job, sizeof connection->job, "%s", job ? job : "");
    const char *cause = message_text(request, FIELD_CAUSE);
    snprintf(connection->cause, sizeof connection->cause, "%s", cause ? cause : "");
    connection->by_proxy = message_number(request, FIELD_BY_PROXY);
    if (request->type == NET_CONNECT && connection->by_proxy)
        return true;
    if (!host || !host_parse(bytes_of(host), &connection->target.host))
        return false;
    if (request->type != NET_CONNECT || port < 1 || port > UINT16_MAX)
        return request->type == NET_LOOKUP;
    connection->target.port = (unsigned)port;
    return true;
}

static void await_opening(struct connection *connection)
{
    struct message request;
    int received = channel_receive(connection->channel, OPENING_MAX, &request);
    if (received == 0 && !channel_ended(connection->channel))
        return;
    if (received <= 0 || !read_opening(connection, &request))
        connection_free(connection);
    else if (request.type == NET_LOOKUP)
        answer_lookup(connection);
    else if (connection->egress->connection_count > NET_CONNECTIONS_MAX)
        connection_refuse(connection, ruling_of(VERDICT_TOO_MANY, "%d connections are already open",
                                                NET_CONNECTIONS_MAX));
    else if (connection->by_proxy)
        forward_start(connection);
    else
        connection_open(connection);
}

static void on_channel(void *user)
{
    struct connection *connection = user;
    if (connection->stage == OPENING)
        await_opening(connection);
    else if (connection->stage == SNIFFING)
        sniff(connection);
    else if (connection->stage == FORWARDING)
        forward_advance(connection);
    else if (connection->stage == REFUSING && channel_input(connection->channel).size)
        explain(connection);
    else if (connection->stage == LINGERING)
        linger(connection);
}

static void on_timer(void *user)
{
    struct connection *connection = user;
    /* Browsers open connections ahead of need, so one that stays silent is no refusal. */
    bool began = (connection->stage == SNIFFING ||
                  (connection->stage == FORWARDING && forward_awaits_head(connection->forward))) &&
                 channel_input(connection->channel).size;
    if (connection->stage == REFUSING)
        explain(connection);
    else if (connection->stage == SNIFFING && !began && may_pass_unread(connection))
        connection_dial(connection, false); /* The server may be the one to speak first. */
    else if (began)
        connection_refuse(connection,
                          ruling_of(VERDICT_PROTOCOL, "its request was not complete after 30 s"));
    else
        connection_free(connection);
}

void egress_accept(struct egress *egress, struct channel *channel)
{
    struct connection *connection = xalloc(sizeof *connection);
    connection->egress = egress;
    connection->channel = channel;
    connection->timer = timer_new(egress->loop, on_timer, connection);
    timer_start(connection->timer, HANDSHAKE_MS);
    LIST_INSERT_HEAD(&egress->connections, connection, entry);
    egress->connection_count++;
    channel_bind(channel, on_channel, connection);
}
