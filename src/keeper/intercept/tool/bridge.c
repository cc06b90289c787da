#include "keeper/intercept/tool/bridge.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "link/protocol.h"
#include "policy/address.h"

#define BLOCK (128 * KIB) /* Read at a time, and let wait for the other side. More than a head. */
#define ROUNDS_MAX 16     /* Before other connections get a turn. */
#define HANDSHAKE_MS (30 * SECOND_MS)
#define LINGER_MS (2 * SECOND_MS)
#define LAST_WORDS_MS (10 * MINUTE_MS) /* Of silence, once the client has no more to say. */

struct side {
    int fd;
    SSL *ssl;
    struct watch *watch;
    struct buffer *in, *out;
    unsigned awaits;
    bool ready;        /* The handshake is done. */
    bool ended, clean; /* Nothing more will come from it. */
    bool deaf;         /* It takes nothing more, though its answer may be there to read. */
    int problem;       /* OpenSSL's reason for a failure. */
};

struct bridge {
    const struct bridges *bridges;
    struct exchange exchange;
    struct side client, server;
    struct timer *deadline, *turn;
    char *cause;
    bool reported, lingering, half_closed;
};

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned size, void *user)
{
    (void)ssl;
    (void)user;
    static const unsigned char ours[] = "\010http/1.1\010http/1.0";
    return size && SSL_select_next_proto((unsigned char **)chosen, length, ours, sizeof ours - 1,
                                         offered, size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, BLOCK);
    return context;
}

bool bridges_init_tls(struct bridges *bridges)
{
    if (!(bridges->for_clients = new_context(TLS_server_method())) ||
        !(bridges->for_servers = new_context(TLS_client_method())))
        return false;
    SSL_CTX_set_num_tickets(bridges->for_clients, 0);
    SSL_CTX_set_alpn_select_cb(bridges->for_clients, choose_protocol, NULL);
    /* This leg never leaves the machine, so it takes the quickest cipher. */
    SSL_CTX_set_options(bridges->for_clients, SSL_OP_CIPHER_SERVER_PREFERENCE);
    /* A request has its own length, and a client that stops writing may still read. */
    SSL_CTX_set_options(bridges->for_clients, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_ciphersuites(
        bridges->for_clients,
        "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_verify(bridges->for_servers, SSL_VERIFY_PEER, NULL);
    return true;
}

static void side_fini(struct side *side)
{
    watch_free(side->watch);
    SSL_free(side->ssl);
    close(side->fd);
}

static void bridge_free(void *user)
{
    struct bridge *bridge = user;
    side_fini(&bridge->client);
    side_fini(&bridge->server);
    exchange_fini(&bridge->exchange);
    timer_free(bridge->deadline);
    timer_free(bridge->turn);
    free(bridge->cause);
    free(bridge);
}

static void report(struct bridge *bridge, struct ruling ruling)
{
    scoped_buffer message = { 0 };
    if (bridge->reported || ruling_allows(&ruling))
        return;
    bridge->reported = true;
    message_begin(&message, NET_REFUSAL);
    message_add_text(&message, FIELD_HOST, bridge->exchange.target.host.text);
    message_add_number(&message, FIELD_PORT, bridge->exchange.target.port);
    message_add_number(&message, FIELD_VERDICT, ruling.verdict);
    message_add_text(&message, FIELD_TEXT, ruling.why);
    message_add_text(&message, FIELD_CAUSE, bridge->cause);
    fd_write_all(bridge->bridges->worker_fd, message.data, message.length);
}

/* For a call that did not succeed. True if it has only to be tried again. */
static bool must_wait(struct side *side, int result)
{
    int error = SSL_get_error(side->ssl, result);
    side->awaits |= error == SSL_ERROR_WANT_READ    ? WATCH_READ
                    : error == SSL_ERROR_WANT_WRITE ? WATCH_WRITE
                                                    : 0;
    side->clean |= error == SSL_ERROR_ZERO_RETURN;
    side->problem = ERR_GET_REASON(ERR_peek_error());
    ERR_clear_error();
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

/* These three are true if they changed anything. */

static bool shake_hands(struct side *side)
{
    if (side->ready || side->ended)
        return false;
    int result = SSL_do_handshake(side->ssl);
    side->ready = result == 1;
    side->ended = !side->ready && !must_wait(side, result);
    return side->ready || side->ended;
}

static bool receive(struct side *side, const struct buffer *onward)
{
    bool changed = false;
    while (side->ready && !side->ended && side->in->length < BLOCK && onward->length < BLOCK) {
        int got = SSL_read(side->ssl, buffer_reserve(side->in, BLOCK), BLOCK);
        if (got <= 0 && must_wait(side, got))
            break;
        side->ended = got <= 0;
        side->in->length += (size_t)MAX(got, 0);
        changed = true;
    }
    return changed;
}

static bool transmit(struct side *side)
{
    size_t before = side->out->length;
    while (side->ready && !side->deaf && side->out->length) {
        int sent = SSL_write(side->ssl, side->out->data, (int)side->out->length);
        if (sent <= 0 && must_wait(side, sent))
            break;
        side->deaf = sent <= 0;
        buffer_consume(side->out, (size_t)MAX(sent, 0));
    }
    if (side->deaf)
        side->out->length = 0;
    return side->out->length != before;
}

static struct ruling explain_server(const struct side *server)
{
    long verified = SSL_get_verify_result(server->ssl);
    if (verified == X509_V_OK)
        return ruling_of(VERDICT_UNREACHABLE, "its TLS handshake failed");
    return ruling_of(VERDICT_UNREACHABLE,
                     "the host does not trust its certificate (%s); for a private authority, set "
                     "SSL_CERT_FILE where cubby starts",
                     X509_verify_cert_error_string(verified));
}

/* A client that only goes away, as browsers' spare connections do, has been refused nothing. */
static struct ruling explain_client(const struct side *client)
{
    if (client->problem == SSL_R_NO_APPLICATION_PROTOCOL)
        return ruling_of(
            VERDICT_PROTOCOL,
            "cubby reads the requests to this host, and takes HTTP/1 but not HTTP/2 or gRPC");
    if (client->problem == SSL_R_TLSV1_ALERT_UNKNOWN_CA ||
        client->problem == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE ||
        client->problem == SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN)
        return ruling_of(
            VERDICT_PROTOCOL,
            "cubby reads the requests to this host, and the program does not trust its "
            "certificate; start the program again, or give it the file in $SSL_CERT_FILE");
    return (struct ruling){ VERDICT_PUBLIC };
}

static bool step(struct bridge *bridge)
{
    struct side *client = &bridge->client, *server = &bridge->server;
    struct exchange *exchange = &bridge->exchange;
    bool changed = shake_hands(client);
    changed |= shake_hands(server);
    changed |= receive(client, server->out);
    changed |= receive(server, client->out);
    /* Nothing is read before the server is known to be the one that the secrets are for. */
    if (server->ready)
        exchange_advance(exchange);
    if (server->ended && server->ready)
        exchange_end(exchange, server->clean);
    else if (server->ended && client->in->length && exchange->stage != EXCHANGE_OVER)
        exchange_refuse(exchange, explain_server(server));
    report(bridge, exchange->refusal);
    changed |= transmit(client);
    changed |= transmit(server);
    return changed;
}

/* Closing at once would reset a client that is still writing, and lose the answer. */
static void linger(struct bridge *bridge)
{
    static char dropped[BLOCK];
    struct side *client = &bridge->client;
    if (!bridge->lingering) {
        if (!bridge->exchange.cut_short)
            SSL_shutdown(client->ssl);
        ERR_clear_error();
        shutdown(client->fd, SHUT_WR);
        watch_set(client->watch, WATCH_READ);
        watch_set(bridge->server.watch, 0);
        timer_start(bridge->deadline, LINGER_MS);
        bridge->lingering = true;
    }
    ssize_t got = read(client->fd, dropped, sizeof dropped);
    if (!got || (got < 0 && errno != EAGAIN))
        bridge_free(bridge);
}

/* For a client that has ended: whether it sent a whole request, and may be reading yet. */
static bool owes_answer(const struct bridge *bridge)
{
    const struct side *client = &bridge->client;
    if (!client->clean || fd_wait(client->fd, 0, 0) > 0)
        return false;
    if (bridge->exchange.stage == EXCHANGE_IDLE)
        return !bridge->server.ready && client->in->length;
    return bridge->exchange.request_body.state == BODY_DONE;
}

/* Whether the client has left or still reads is for the server to find out, as it would have. */
static void pass_on_end(struct bridge *bridge)
{
    timer_start(bridge->turn, SECOND_MS); /* To look for a hang-up. */
    if (!bridge->server.ready || bridge->client.in->length || bridge->half_closed)
        return;
    SSL_shutdown(bridge->server.ssl);
    ERR_clear_error();
    shutdown(bridge->server.fd, SHUT_WR);
    bridge->half_closed = true;
}

static void advance(void *user)
{
    struct bridge *bridge = user;
    struct side *client = &bridge->client, *server = &bridge->server;
    bool changed = !bridge->lingering, moved = false;
    for (unsigned round = 0; changed && round < ROUNDS_MAX; round++) {
        client->awaits = server->awaits = 0;
        moved |= changed = step(bridge);
    }
    if (!client->ready && client->ended)
        report(bridge, explain_client(client));
    bool said_all = client->ended && !changed && !server->out->length && !client->out->length;
    if (!client->deaf && bridge->exchange.stage == EXCHANGE_OVER && !client->out->length) {
        linger(bridge);
    } else if (client->deaf || (said_all && !owes_answer(bridge))) {
        if (client->ready && client->clean && !client->deaf &&
            bridge->exchange.stage == EXCHANGE_IDLE)
            SSL_shutdown(client->ssl); /* Or a strict client takes its answer for one cut short. */
        ERR_clear_error();
        bridge_free(bridge);
    } else {
        watch_set(client->watch, client->awaits);
        watch_set(server->watch, server->awaits);
        if (said_all)
            pass_on_end(bridge);
        if (moved && client->ended && server->ready)
            timer_start(bridge->deadline, LAST_WORDS_MS);
        else if (!client->ended && client->ready && server->ready)
            timer_stop(bridge->deadline);
        if (changed)
            timer_start(bridge->turn, 0);
    }
}

static void on_ready(void *user, unsigned events)
{
    (void)events;
    advance(user);
}

static bool side_init(struct side *side, SSL_CTX *context, struct bridge *bridge)
{
    side->watch = watch_new(bridge->bridges->loop, side->fd, 0, on_ready, bridge);
    return (side->ssl = SSL_new(context)) && SSL_set_fd(side->ssl, side->fd);
}

static bool expect_host(SSL *ssl, const char *host)
{
    static const unsigned char protocols[] = "\010http/1.1";
    if (SSL_set_alpn_protos(ssl, protocols, sizeof protocols - 1) != 0)
        return false;
    if (address_parse(host, &(struct address){ 0 }))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
    return SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host);
}

void bridge_start(const struct bridges *bridges, const struct endpoint *target, bool downloads_only,
                  const char *cause, const int fds[2])
{
    struct bridge *bridge = xalloc(sizeof *bridge);
    struct exchange *exchange = &bridge->exchange;
    *bridge = (struct bridge){
        bridges,
        .client = { fds[0], .in = &exchange->from_client, .out = &exchange->to_client },
        .server = { fds[1], .in = &exchange->from_server, .out = &exchange->to_server },
        .deadline = timer_new(bridges->loop, bridge_free, bridge),
        .turn = timer_new(bridges->loop, advance, bridge),
        .cause = xstrdup(cause)
    };
    exchange_init(exchange, &bridges->brief, target, downloads_only);
    if (!side_init(&bridge->client, bridges->for_clients, bridge) ||
        !side_init(&bridge->server, bridges->for_servers, bridge) ||
        !authority_vouch(&bridges->authority, target->host.text, bridge->client.ssl) ||
        !expect_host(bridge->server.ssl, target->host.text)) {
        ERR_clear_error();
        report(bridge, ruling_of(VERDICT_UNREACHABLE, "cubby could not set up TLS for it"));
        bridge_free(bridge);
        return;
    }
    SSL_set_accept_state(bridge->client.ssl);
    SSL_set_connect_state(bridge->server.ssl);
    timer_start(bridge->deadline, HANDSHAKE_MS);
    advance(bridge);
}
