#include "front/http/peers.h"

#include <ctype.h>
#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <poll.h>
#include <sys/queue.h>

#include "base/file.h"
#include "front/mcp/revision.h"
#include "front/mcp/session.h"

#define HEADERS_MAX (32 * KIB)
#define CONNECTION_BYTES (48 * KIB) /* For a head, and for what is read ahead. */
#define UNFINISHED_MAX (256 * MIB)  /* Of all the bodies that are still arriving. */
#define BACKLOG_MAX (64 * KIB)
#define CLOSING_MAX                                                                                \
    64 /* Connections that may be accepted before those that make room have gone.                  \
        */
#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

struct peer {
    TAILQ_ENTRY(peer) entry;
    struct peers *all;
    struct MHD_Connection *http;
    int fd;
    struct timer *deadline; /* For a whole request. The library's is for silence. */
    bool known;             /* It has shown a token. This grants nothing but patience. */
    bool suspended, closed;

    struct exchange {
        enum { IDLE, RECEIVING, ANSWERING } stage;
        const char *method, *path;
        struct buffer body, unsent;
        struct strings headers; /* For the answer: a name, a value, a name... */
        struct MHD_Response *response;
        unsigned status;
        bool keeps_body, too_large, stream_ended;
        const struct peer_flow *flow;
        void (*lost)(void *user);

        void *user;
    } now;
};

struct peers {
    struct peers_plan plan;
    struct MHD_Daemon *daemon;
    struct watch *watch;
    struct timer *turn;
    struct buffer cert, key;
    TAILQ_HEAD(, peer) list; /* The one that has waited longest for a request is first. */
    size_t count, unfinished_bytes;
    bool draining, resumed;
};

static void take_turn(void *user)
{
    struct peers *all = user;
    MHD_UNSIGNED_LONG_LONG after_ms;
    do {
        all->resumed = false;
        MHD_run(all->daemon);
    } while (all->resumed);
    if (MHD_get_timeout(all->daemon, &after_ms) == MHD_YES)
        timer_start(all->turn, after_ms);
}

static void on_ready(void *user, unsigned events)
{
    (void)events;
    take_turn(user);
}

static void suspend(struct peer *peer)
{
    if (!peer->suspended)
        MHD_suspend_connection(peer->http);
    peer->suspended = true;
}

/* The library does not wake a loop that is not its own. */
static void resume(struct peer *peer)
{
    if (!peer->suspended)
        return;
    MHD_resume_connection(peer->http);
    peer->suspended = false;
    peer->all->resumed = true;
    timer_start(peer->all->turn, 0);
}

static void stop_receiving(struct peer *peer)
{
    if (peer->now.keeps_body)
        peer->all->unfinished_bytes -= peer->now.body.length;
    peer->now.keeps_body = false;
}

static void let_go(struct peer *peer)
{
    stop_receiving(peer);
    buffer_fini(&peer->now.body);
    if (peer->now.lost)
        take(peer->now.lost)(peer->now.user);
}

/* The library then finds the connection ended, and frees it. */
void peer_close(struct peer *peer)
{
    if (peer->closed)
        return;
    peer->closed = true;
    peer->all->count--;
    TAILQ_REMOVE(&peer->all->list, peer, entry);
    shutdown(peer->fd, SHUT_RDWR);
    resume(peer);
    let_go(peer);
}

static void on_deadline(void *peer)
{
    peer_close(peer);
}

/* The stranger that has waited longest, or else an idle client, or else the newcomer itself. */
static struct peer *least_wanted(struct peer *newcomer)
{
    struct peer *each, *idle = NULL;
    TAILQ_FOREACH (each, &newcomer->all->list, entry) {
        if (each != newcomer && !each->known)
            return each;
        if (!idle && each->now.stage == IDLE)
            idle = each;
    }
    return idle;
}

static void on_connection(void *user, struct MHD_Connection *http, void **slot,
                          enum MHD_ConnectionNotificationCode news)
{
    struct peers *all = user;
    struct peer *peer = *slot;
    if (news == MHD_CONNECTION_NOTIFY_CLOSED) {
        peer_close(peer);
        timer_free(peer->deadline);
        free(peer);
        return;
    }
    peer = *slot = xalloc(sizeof *peer);
    *peer =
        (struct peer){ .all = all,
                       http,
                       MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                       timer_new(all->plan.loop, on_deadline, peer) };
    timer_start(peer->deadline, all->plan.settings->timeout_ms);
    TAILQ_INSERT_TAIL(&all->list, peer, entry);
    if (++all->count > all->plan.settings->max_connections)
        peer_close(least_wanted(peer));
}

static struct peer *peer_of(struct MHD_Connection *http)
{
    return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void on_completed(void *user, struct MHD_Connection *http, void **slot,
                         enum MHD_RequestTerminationCode how)
{
    (void)slot, (void)how;
    struct peers *all = user;
    struct peer *peer = peer_of(http);
    let_go(peer);
    buffer_fini(&peer->now.unsent);
    strings_fini(&peer->now.headers);
    MHD_destroy_response(peer->now.response);
    peer->now = (struct exchange){ IDLE };
    if (peer->closed)
        return;
    TAILQ_REMOVE(&all->list, peer, entry);
    TAILQ_INSERT_TAIL(&all->list, peer, entry);
    timer_start(peer->deadline, all->draining ? 0 : all->plan.settings->timeout_ms);
}

/* Sets a bit in `user` for each header that may come once, and the lowest for a repeat or a bad
 * name. The two ways to give a length count as one. */
static enum MHD_Result note_header(void *user, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind, (void)value;
    static const char *const single[] = { "Content-Length", "Transfer-Encoding",    "Host",
                                          "Origin",         "Authorization",        "Mcp-Method",
                                          "Mcp-Name",       "MCP-Protocol-Version", NULL };
    unsigned *seen = user;
    int index = text_index_any_case(single, name);
    unsigned bit = index < 0 ? 0 : 1U << MAX(index, 1);
    *seen |= bit | (*seen & bit || strpbrk(name, " \t"));
    return MHD_YES;
}

/* Whether a header is repeated, contradicted or misspelt, so a proxy might read it otherwise. */
static bool is_ambiguous(const struct peer *peer)
{
    unsigned seen = 0;
    const char *coding = peer_header(peer, "Transfer-Encoding");
    const char *length = peer_header(peer, "Content-Length");
    MHD_get_connection_values(peer->http, MHD_HEADER_KIND, note_header, &seen);
    return seen & 1 || (coding && strcasecmp(coding, "chunked") != 0) ||
           (text_equal(peer->now.method, "HEAD") &&
            (coding || (length && !text_equal(length, "0"))));
}

/* An answer that is given here, before the body, ends the connection. */
static void begin(struct peer *peer, const char *method, const char *target)
{
    const char *authority = *target == '/' ? NULL : strstr(target, "://");
    peer->now =
        (struct exchange){ RECEIVING, method, authority ? strchrnul(authority + 3, '/') : target };
    peer->now.keeps_body = tokens_check(peer->all->plan.tokens, peer_header(peer, "Authorization"));
    peer->known |= peer->now.keeps_body;
    timer_start(peer->deadline, peer->all->plan.settings->timeout_ms);
    if (MHD_get_connection_info(peer->http, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size >
        HEADERS_MAX)
        peer_refuse(peer, 400, "send at most 32 KiB of headers");
    else if (is_ambiguous(peer))
        peer_refuse(peer, 400, "send each header once, and the body's length one way");
    else if (peer->all->plan.adopt)
        peer->all->plan.adopt(peer->all->plan.user, peer);
}

/* A body that is not wanted is still read, or its sender might never see the refusal. */
static void receive(struct peer *peer, const char *data, size_t size)
{
    struct peers *all = peer->all;
    struct peer *each, *largest = peer;
    if (peer->now.flow) {
        if (!peer->now.flow->came(peer->now.user, (struct bytes){ data, size })) {
            timer_stop(peer->deadline);
            suspend(peer);
        }
        return;
    }
    if (peer->now.body.length + size > MCP_MESSAGE_MAX) {
        peer->now.too_large = true;
        let_go(peer);
    }
    if (!peer->now.keeps_body)
        return;
    buffer_append(&peer->now.body, data, size);
    if ((all->unfinished_bytes += size) <= UNFINISHED_MAX)
        return;
    TAILQ_FOREACH (each, &all->list, entry)
        if (each->now.keeps_body && each->now.body.length > largest->now.body.length)
            largest = each;
    peer_close(largest);
}

/* Runs for a request's head, for each piece of its body, at its end, and after a suspension. */
static enum MHD_Result on_request(void *user, struct MHD_Connection *http, const char *target,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **slot)
{
    (void)version, (void)slot;
    const struct peers *all = user;
    struct peer *peer = peer_of(http);
    if (peer->closed)
        return MHD_NO;
    if (peer->now.stage == IDLE) {
        begin(peer, method, target);
    } else if (*size) {
        receive(peer, data, *size);
        *size = 0;
    } else if (peer->now.stage == RECEIVING) {
        peer->now.stage = ANSWERING;
        stop_receiving(peer);
        timer_stop(peer->deadline);
        if (peer->now.flow)
            peer->now.flow->ended(peer->now.user);
        else if (peer->now.too_large)
            peer_refuse(peer, 413, "send at most 32 MiB");
        else
            all->plan.handle(all->plan.user, peer);
    }
    if (peer->now.response)
        return MHD_queue_response(http, peer->now.status, peer->now.response);
    if (peer->now.stage == ANSWERING)
        suspend(peer);
    return MHD_YES;
}

/* So that a path means the same here as to a proxy in front. */
static size_t keep_escapes(void *user, struct MHD_Connection *http,
                           char *text) /* NOLINT: its type is given. */
{
    (void)user, (void)http;
    return strlen(text);
}

static int read_pem(const char *flag, const char *path, struct buffer *pem, struct error *err)
{
    if (file_read(AT_FDCWD, path, MIB, pem) < 0)
        return fail(err, errno, "%s: cannot read %.500s: %m", flag, path);
    buffer_text(pem);
    return 0;
}

/* The library would only say that it cannot start. */
static int load_tls(struct peers *all, struct error *err)
{
    const struct http_settings *settings = all->plan.settings;
    gnutls_certificate_credentials_t trial;
    if (!settings->tls_cert || !settings->tls_key)
        return fail(err, EINVAL, "--tls-cert and --tls-key go together; give both");
    if (read_pem("--tls-cert", settings->tls_cert, &all->cert, err) < 0 ||
        read_pem("--tls-key", settings->tls_key, &all->key, err) < 0)
        return error_result(err);
    if (!strstr(all->cert.data, "-BEGIN CERTIFICATE-"))
        return fail(err, EINVAL, "--tls-cert: cannot use %.500s; give a certificate chain, in PEM",
                    settings->tls_cert);
    if (gnutls_certificate_allocate_credentials(&trial) < 0)
        abort();
    int result = gnutls_certificate_set_x509_key_mem(
        trial, &(gnutls_datum_t){ (uint8_t *)all->cert.data, (unsigned)all->cert.length },
        &(gnutls_datum_t){ (uint8_t *)all->key.data, (unsigned)all->key.length },
        GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(trial);
    if (result < 0)
        return fail(
            err, EINVAL,
            "--tls-key: cannot use %.400s with %.400s (%s); give the certificate's key with no "
            "passphrase, in PEM",
            settings->tls_key, settings->tls_cert, gnutls_strerror(result));
    return 0;
}

static int start(struct peers *all, int listen_fd, struct error *err)
{
    const struct http_settings *settings = all->plan.settings;
    bool tls = settings->tls_cert || settings->tls_key;
    if (tls && load_tls(all, err) < 0)
        return error_result(err);
    struct MHD_OptionItem options[] = {
        { MHD_OPTION_LISTEN_SOCKET, listen_fd },
        { MHD_OPTION_CONNECTION_LIMIT, (intptr_t)(settings->max_connections + CLOSING_MAX) },
        { MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES },
        { MHD_OPTION_CONNECTION_TIMEOUT, (intptr_t)howmany(settings->timeout_ms, SECOND_MS) },
        { MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, all },
        { MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, all },
        { MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)keep_escapes },
        { tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, all->cert.data },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, all->key.data },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_VERSIONS },
        { MHD_OPTION_END },
    };
    all->daemon =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0), 0,
                         NULL, NULL, on_request, all, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!all->daemon)
        return fail(err, ENOTSUP,
                    "libmicrohttpd cannot start; it needs epoll, and TLS for --tls-cert");
    int fd = MHD_get_daemon_info(all->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    all->watch = watch_new(all->plan.loop, fd, WATCH_READ, on_ready, all);
    all->turn = timer_new(all->plan.loop, take_turn, all);
    return 0;
}

struct peers *peers_new(const struct peers_plan *plan, int listen_fd, struct error *err)
{
    struct peers *all = xalloc(sizeof *all);
    all->plan = *plan;
    TAILQ_INIT(&all->list);
    if (start(all, listen_fd, err) < 0)
        peers_free(take(all));
    return all;
}

void peers_free(struct peers *all)
{
    if (!all)
        return;
    while (!TAILQ_EMPTY(&all->list))
        peer_close(TAILQ_FIRST(&all->list));
    watch_free(all->watch);
    timer_free(all->turn);
    MHD_stop_daemon(all->daemon);
    buffer_fini(&all->cert);
    buffer_fini(&all->key);
    free(all);
}

size_t peers_count(const struct peers *all)
{
    return all->count;
}

void peers_drain(struct peers *all)
{
    struct peer *each;
    close(MHD_quiesce_daemon(all->daemon));
    all->draining = true;
    TAILQ_FOREACH (each, &all->list, entry)
        if (each->now.stage != ANSWERING && !each->now.keeps_body)
            timer_start(each->deadline, 0);
}

const char *peer_method(const struct peer *peer)
{
    return peer->now.method;
}

const char *peer_path(const struct peer *peer)
{
    return peer->now.path;
}

const char *peer_header(const struct peer *peer, const char *name)
{
    char *value = (char *)MHD_lookup_connection_value(peer->http, MHD_HEADER_KIND, name);
    /* The library leaves white space at the end, which is no part of the value (RFC 9110). */
    for (size_t end = value ? strlen(value) : 0; end && strchr(" \t", value[end - 1]);)
        value[--end] = '\0';
    return value;
}

struct buffer *peer_body(struct peer *peer)
{
    return &peer->now.body;
}

struct socket_name peer_own_name(const struct peer *peer)
{
    return socket_name(peer->fd);
}

void peer_hold(struct peer *peer, void (*lost)(void *user), void *user)
{
    peer->now.lost = lost;
    peer->now.user = user;
}

/* The library does not watch a connection that waits for its answer. */
bool peer_has_hung_up(const struct peer *peer)
{
    return fd_wait(peer->fd, POLLRDHUP, 0) > 0;
}

bool peer_is_behind(const struct peer *peer)
{
    return peer->now.unsent.length > BACKLOG_MAX;
}

void peer_add_header(struct peer *peer, const char *name, const char *value)
{
    words_add(&peer->now.headers, WORDS(name, value));
}

static void answer(struct peer *peer, int status, const char *type, struct MHD_Response *response)
{
    struct strings *headers = &peer->now.headers;
    if (!response)
        abort();
    buffer_fini(&peer->now.body); /* No limit counts it any more, and the answer may go unread. */
    metrics_count_response(peer->all->plan.metrics, status);
    words_add(headers, WORDS("Cache-Control", "no-store", "X-Content-Type-Options", "nosniff"));
    if (type)
        peer_add_header(peer, "Content-Type", type);
    if (peer->all->draining)
        peer_add_header(peer, "Connection", "close");
    for (size_t i = 0; i < headers->count; i += 2)
        MHD_add_response_header(response, headers->items[i], headers->items[i + 1]);
    peer->now.status = (unsigned)status;
    peer->now.response = response;
    resume(peer);
}

void peer_reply(struct peer *peer, int status, const char *type, const char *text)
{
    peer->now.lost = NULL;
    answer(peer, status, type,
           MHD_create_response_from_buffer(text ? strlen(text) : 0, (void *)text,
                                           MHD_RESPMEM_MUST_COPY));
}

void peer_refuse(struct peer *peer, int status, const char *text)
{
    scoped_json *error = shape_error(NULL, RPC_INVALID_REQUEST, text, NULL);
    scoped_free char *body = json_dumps(error, JSON_COMPACT);
    peer_reply(peer, status, "application/json", body);
}

static ssize_t read_stream(void *user, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct peer *peer = user;
    struct buffer *unsent = &peer->now.unsent;
    size_t size = MIN(room, unsent->length);
    if (peer->closed || (!size && peer->now.stream_ended))
        return peer->closed ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
    if (size)
        memcpy(out, unsent->data, size);
    else
        suspend(peer);
    buffer_consume(unsent, size);
    return (ssize_t)size;
}

void peer_stream_begin(struct peer *peer)
{
    peer_add_header(peer, "X-Accel-Buffering", "no");
    answer(peer, 200, "text/event-stream",
           MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 16 * KIB, read_stream, peer, NULL));
}

void peer_stream_send(struct peer *peer, const char *data)
{
    buffer_printf(&peer->now.unsent, "%s%s\n\n", data ? "event: message\ndata: " : ":",
                  data ? data : "");
    resume(peer);
}

void peer_stream_end(struct peer *peer)
{
    peer->now.lost = NULL;
    peer->now.stream_ended = true;
    resume(peer);
}

void peer_flow(struct peer *peer, const struct peer_flow *flow, void *user)
{
    peer->now.flow = flow;
    peer_hold(peer, flow->lost, user);
}

static ssize_t read_flow(void *user, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct peer *peer = user;
    ssize_t size = peer->closed ? FLOW_BROKEN : peer->now.flow->give(peer->now.user, out, room);
    if (!size)
        suspend(peer);
    return size == FLOW_END      ? MHD_CONTENT_READER_END_OF_STREAM
           : size == FLOW_BROKEN ? MHD_CONTENT_READER_END_WITH_ERROR
                                 : size;
}

void peer_flow_answer(struct peer *peer, int status, const char *type, uint64_t size)
{
    peer->known |= status < 400;
    answer(peer, status, type,
           MHD_create_response_from_callback(size == FLOW_ANY_SIZE ? MHD_SIZE_UNKNOWN : size,
                                             32 * KIB, read_flow, peer, NULL));
}

void peer_renew(struct peer *peer)
{
    if (peer->now.stage == RECEIVING)
        timer_start(peer->deadline, peer->all->plan.settings->timeout_ms);
}

void peer_wake(struct peer *peer)
{
    if (peer->suspended)
        peer_renew(peer);
    resume(peer);
}

static enum MHD_Result add_value(void *list, enum MHD_ValueKind kind, const char *name,
                                 const char *value)
{
    char *both = xformat("%s=%s", name, value ? value : "");
    for (char *at = both; kind == MHD_HEADER_KIND && *at != '='; at++)
        *at = (char)tolower((unsigned char)*at);
    if (kind != MHD_HEADER_KIND && !strstr(both, "%00"))
        MHD_http_unescape(both);
    strings_adopt(list, both);
    return MHD_YES;
}

void peer_list(const struct peer *peer, struct strings *headers, struct strings *query)
{
    MHD_get_connection_values(peer->http, MHD_HEADER_KIND, add_value, headers);
    MHD_get_connection_values(peer->http, MHD_GET_ARGUMENT_KIND, add_value, query);
}

int peer_fd(const struct peer *peer)
{
    return peer->fd;
}
