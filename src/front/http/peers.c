#include "front/http/peers.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <poll.h>
#include <stdio.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "front/mcp/revision.h"
#include "front/mcp/session.h"

#define HEADERS_MAX (32 * KIB)
#define UNFINISHED_MAX (256 * MIB) /* Of all the requests that are still arriving. */
#define BACKLOG_MAX (64 * KIB)
#define READ_AHEAD_MAX (16 * KIB)
#define AUTHORIZATION "\nAuthorization:"

struct peer {
    TAILQ_ENTRY(peer) entry;
    struct peers *all;
    struct bufferevent *stream;
    struct evhttp_connection *http;
    struct evhttp_request *request; /* Until it is answered. */
    struct timer *deadline;
    size_t received;    /* Of the request that is arriving. */
    struct buffer head; /* The start of that, while the client is a stranger. */
    bool known;         /* It has shown a token. This grants nothing but patience. */
    bool head_seen, answering, shed;
    void (*lost)(void *user);
    void *user;
};

struct peers {
    struct peers_plan plan;
    struct evhttp *http;
    struct evconnlistener *listener; /* NULL when draining. */
    struct evhttp_bound_socket *bound;
    TAILQ_HEAD(, peer) list; /* The one that has waited longest for a request is first. */
    size_t count, unfinished_bytes;
};

static void forget_received(struct peer *peer)
{
    peer->all->unfinished_bytes -= peer->received;
    peer->received = 0;
    peer->head_seen = false;
    buffer_fini(&peer->head);
}

void peer_close(struct peer *peer)
{
    libhttp.connection_free(peer->http);
}

static void on_deadline(void *peer)
{
    peer_close(peer);
}

/* evhttp shows a request only when its whole body is in memory, so look ahead for a token. */
static void look_for_token(struct peer *peer, struct evbuffer *input, size_t added)
{
    struct buffer *head = &peer->head;
    struct evbuffer_ptr from;
    size_t wanted = MIN(added, HEADERS_MAX - head->length);
    evbuffer_ptr_set(input, &from, evbuffer_get_length(input) - added, EVBUFFER_PTR_SET);
    ssize_t got = evbuffer_copyout_from(input, &from, buffer_reserve(head, wanted), wanted);
    head->length += (size_t)MAX(got, 0);
    if (!strstr(buffer_text(head), "\r\n\r\n") && head->length < HEADERS_MAX)
        return;
    char *value = strcasestr(head->data, AUTHORIZATION);
    if (value) {
        value += strlen(AUTHORIZATION);
        value += strspn(value, " ");
        value[strcspn(value, "\r\n")] = '\0';
    }
    peer->known = tokens_check(peer->all->plan.tokens, value) != NULL;
    peer->head_seen = true;
    buffer_fini(head);
}

/* Drops the largest unfinished request, a stranger's if there is one. */
static void shed_bytes(struct peers *all)
{
    struct peer *each, *victim = NULL;
    TAILQ_FOREACH (each, &all->list, entry)
        if (each->received && (!victim || each->known < victim->known ||
                               (each->known == victim->known && each->received > victim->received)))
            victim = each;
    if (!victim)
        return;
    forget_received(victim);
    victim->shed = true; /* TLS still delivers the rest of a record, which must not reprieve it. */
    bufferevent_disable(victim->stream, EV_READ);
    timer_start(victim->deadline, 0); /* It cannot be freed from inside its buffer's callback. */
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *user)
{
    struct peer *peer = user;
    struct peers *all = peer->all;
    if (!change->n_added || peer->answering || peer->shed)
        return;
    if (!peer->received)
        timer_start(peer->deadline, all->plan.settings->timeout_ms);
    if (!peer->known && !peer->head_seen)
        look_for_token(peer, input, change->n_added);
    peer->received += change->n_added;
    all->unfinished_bytes += change->n_added;
    if (all->unfinished_bytes > UNFINISHED_MAX)
        shed_bytes(all);
}

static void on_close(struct evhttp_connection *http, void *user)
{
    (void)http;
    struct peer *peer = user;
    /* When a connection fails, evhttp leaves its unanswered request to us. */
    if (peer->request && !libhttp.request_get_connection(peer->request))
        libhttp.request_free(peer->request);
    if (peer->lost)
        peer->lost(peer->user);
    evbuffer_remove_cb(bufferevent_get_input(peer->stream), on_input, peer);
    bufferevent_decref(peer->stream);
    forget_received(peer);
    timer_free(peer->deadline);
    TAILQ_REMOVE(&peer->all->list, peer, entry);
    peer->all->count--;
    free(peer);
}

/* The stranger that has waited longest, or else an idle client, or else the newcomer itself. */
static struct peer *least_wanted(struct peer *newcomer)
{
    struct peer *each, *idle = NULL;
    TAILQ_FOREACH (each, &newcomer->all->list, entry) {
        if (each == newcomer || !each->http || (each->known && each->answering))
            continue;
        if (!each->known)
            return each;
        if (!idle && !each->received)
            idle = each;
    }
    return idle ? idle : newcomer;
}

/* Runs straight after the accept, before anything is read. evhttp 2.1 announces no connection,
 * but by now it has made one, and that is what the stream's callbacks get. */
static void adopt(evutil_socket_t fd, short events, void *user)
{
    (void)fd, (void)events;
    struct peer *peer = user;
    struct peers *all = peer->all;
    uint64_t timeout_ms = all->plan.settings->timeout_ms;
    void *http = NULL;
    bufferevent_getcb(peer->stream, NULL, NULL, NULL, &http);
    if (!(peer->http = http)) {
        on_close(NULL, peer);
        return;
    }
    libhttp.connection_set_closecb(peer->http, on_close, peer);
    evbuffer_add_cb(bufferevent_get_input(peer->stream), on_input, peer);
    bufferevent_set_timeouts(peer->stream, NULL,
                             &(struct timeval){ .tv_sec = (time_t)(timeout_ms / SECOND_MS) });
    timer_start(peer->deadline, timeout_ms);
    if (all->count > all->plan.settings->max_connections)
        peer_close(least_wanted(peer));
    if (all->listener)
        evconnlistener_enable(all->listener);
}

static struct bufferevent *on_accept(struct event_base *base, void *user)
{
    struct peers *all = user;
    struct peer *peer = xalloc(sizeof *peer);
    peer->all = all;
    peer->deadline = timer_new(all->plan.loop, on_deadline, peer);
    peer->stream = all->plan.tls ? tls_server_stream(all->plan.tls, base)
                                 : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!peer->stream || event_base_once(base, -1, EV_TIMEOUT, adopt, peer, NULL) < 0)
        abort();
    bufferevent_incref(peer->stream);
    TAILQ_INSERT_TAIL(&all->list, peer, entry);
    if (++all->count > all->plan.settings->max_connections)
        evconnlistener_disable(all->listener); /* Until adopt() has made room. */
    return peer->stream;
}

static void on_accept_error(struct evconnlistener *listener, void *http)
{
    (void)http;
    fprintf(stderr, "cubby: cannot accept a connection: %m\n");
    evconnlistener_disable(listener);
}

static void on_answered(struct evhttp_request *request, void *user)
{
    (void)request;
    struct peer *peer = user;
    struct peers *all = peer->all;
    peer->answering = false;
    bufferevent_setwatermark(peer->stream, EV_READ, 0, 0);
    TAILQ_REMOVE(&all->list, peer, entry);
    TAILQ_INSERT_TAIL(&all->list, peer, entry);
    timer_start(peer->deadline, all->listener ? all->plan.settings->timeout_ms : 0);
}

static void on_request(struct evhttp_request *request, void *user)
{
    struct peers *all = user;
    struct peer *peer;
    TAILQ_FOREACH (peer, &all->list, entry)
        if (peer->http == libhttp.request_get_connection(request))
            break;
    if (!peer)
        abort();
    peer->request = request;
    peer->answering = true;
    /* evhttp reads on while it writes an answer, and would keep all that comes. */
    bufferevent_setwatermark(peer->stream, EV_READ, 0, READ_AHEAD_MAX);
    peer->shed = false; /* If those were the request's last bytes, answering frees it as well. */
    if (!peer->known)
        peer->known = tokens_check(all->plan.tokens, peer_header(peer, "Authorization")) != NULL;
    forget_received(peer);
    timer_stop(peer->deadline);
    libhttp.request_set_on_complete_cb(request, on_answered, peer);
    all->plan.handle(all->plan.user, peer);
}

struct peers *peers_new(const struct peers_plan *plan, int listen_fd)
{
    struct event_base *base = loop_event_base(plan->loop);
    struct peers *all = xalloc(sizeof *all);
    all->plan = *plan;
    TAILQ_INIT(&all->list);
    all->http = libhttp.new(base);
    all->listener = evconnlistener_new(base, NULL, NULL,
                                       LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listen_fd);
    if (!all->http || !all->listener ||
        !(all->bound = libhttp.bind_listener(all->http, all->listener)))
        abort();
    evconnlistener_set_error_cb(all->listener, on_accept_error);
    libhttp.set_allowed_methods(all->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                               EVHTTP_REQ_PUT | EVHTTP_REQ_PATCH |
                                               EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS);
    libhttp.set_default_content_type(all->http, NULL);
    libhttp.set_max_headers_size(all->http, HEADERS_MAX);
    libhttp.set_max_body_size(all->http, MCP_MESSAGE_MAX);
    libhttp.set_flags(all->http, EVHTTP_SERVER_LINGERING_CLOSE); /* So that a 413 is seen. */
    libhttp.set_bevcb(all->http, on_accept, all);
    libhttp.set_gencb(all->http, on_request, all);
    return all;
}

void peers_free(struct peers *all)
{
    if (all)
        libhttp.free(all->http);
    free(all);
}

size_t peers_count(const struct peers *all)
{
    return all->count;
}

void peers_drain(struct peers *all)
{
    struct peer *each;
    libhttp.del_accept_socket(all->http, all->bound);
    all->listener = NULL;
    TAILQ_FOREACH (each, &all->list, entry)
        if (!each->answering && !(each->known && each->received))
            timer_start(each->deadline, 0);
}

void peers_tick(struct peers *all)
{
    if (all->listener)
        evconnlistener_enable(all->listener);
}

enum evhttp_cmd_type peer_method(const struct peer *peer)
{
    return libhttp.request_get_command(peer->request);
}

const char *peer_path(const struct peer *peer)
{
    const char *path = libhttp.uri_get_path(libhttp.request_get_evhttp_uri(peer->request));
    return path ? path : "";
}

const char *peer_header(const struct peer *peer, const char *name)
{
    return libhttp.find_header(libhttp.request_get_input_headers(peer->request), name);
}

static size_t count_headers(const struct peer *peer, const char *name)
{
    size_t count = 0;
    const struct evkeyval *header;
    TAILQ_FOREACH (header, libhttp.request_get_input_headers(peer->request), next)
        count += strcasecmp(header->key, name) == 0;
    return count;
}

/* evhttp takes "Content-Length : 5" for a header of another name. */
static bool has_spaced_name(const struct peer *peer)
{
    const struct evkeyval *header;
    TAILQ_FOREACH (header, libhttp.request_get_input_headers(peer->request), next)
        if (strpbrk(header->key, " \t"))
            return true;
    return false;
}

bool peer_is_ambiguous(const struct peer *peer)
{
    static const char *const single[] = { "Host",       "Origin",   "Authorization",
                                          "Mcp-Method", "Mcp-Name", "MCP-Protocol-Version" };
    for (size_t i = 0; i < COUNT_OF(single); i++)
        if (count_headers(peer, single[i]) > 1)
            return true;
    const char *coding = peer_header(peer, "Transfer-Encoding");
    const char *length = peer_header(peer, "Content-Length");
    /* evhttp would read the body of a HEAD as the next request. */
    if (peer_method(peer) == EVHTTP_REQ_HEAD && (coding || (length && !text_equal(length, "0"))))
        return true;
    return has_spaced_name(peer) || (coding && strcasecmp(coding, "chunked") != 0) ||
           count_headers(peer, "Content-Length") + count_headers(peer, "Transfer-Encoding") > 1;
}

struct evbuffer *peer_body(const struct peer *peer)
{
    return libhttp.request_get_input_buffer(peer->request);
}

struct socket_name peer_own_name(const struct peer *peer)
{
    return socket_name(bufferevent_getfd(peer->stream));
}

void peer_hold(struct peer *peer, void (*lost)(void *user), void *user)
{
    peer->lost = lost;
    peer->user = user;
}

/* evhttp does not read while it waits for an answer, so it would never notice. */
bool peer_has_hung_up(const struct peer *peer)
{
    return fd_wait(bufferevent_getfd(peer->stream), POLLRDHUP, 0) > 0;
}

bool peer_is_behind(const struct peer *peer)
{
    return evbuffer_get_length(bufferevent_get_output(peer->stream)) > BACKLOG_MAX;
}

void peer_add_header(struct peer *peer, const char *name, const char *value)
{
    libhttp.add_header(libhttp.request_get_output_headers(peer->request), name, value);
}

static void begin_answer(struct peer *peer, int status, const char *type)
{
    /* No limit counts the body any more, and the client may leave the answer unread. */
    evbuffer_drain(peer_body(peer), evbuffer_get_length(peer_body(peer)));
    metrics_count_response(peer->all->plan.metrics, status);
    if (type)
        peer_add_header(peer, "Content-Type", type);
    peer_add_header(peer, "Cache-Control", "no-store");
    peer_add_header(peer, "X-Content-Type-Options", "nosniff");
    if (!peer->all->listener || peer_is_ambiguous(peer))
        peer_add_header(peer, "Connection", "close");
}

void peer_reply(struct peer *peer, int status, const char *type, const char *text)
{
    begin_answer(peer, status, type);
    if (text && peer_method(peer) != EVHTTP_REQ_HEAD)
        evbuffer_add(libhttp.request_get_output_buffer(peer->request), text, strlen(text));
    peer->lost = NULL;
    const char *reason = status == 429 ? "Too Many Requests" : NULL; /* evhttp knows the rest. */
    libhttp.send_reply(take(peer->request), status, reason, NULL);
}

void peer_refuse(struct peer *peer, int status, const char *text)
{
    scoped_json *error = shape_error(NULL, RPC_INVALID_REQUEST, text, NULL);
    scoped_free char *body = json_dumps(error, JSON_COMPACT);
    peer_reply(peer, status, "application/json", body);
}

void peer_stream_begin(struct peer *peer)
{
    begin_answer(peer, 200, "text/event-stream");
    peer_add_header(peer, "X-Accel-Buffering", "no");
    libhttp.send_reply_start(peer->request, 200, NULL);
}

void peer_stream_send(struct peer *peer, const char *data)
{
    struct evbuffer *event = evbuffer_new();
    if (!event)
        abort();
    evbuffer_add_printf(event, "%s%s\n\n", data ? "event: message\ndata: " : ":", data ? data : "");
    libhttp.send_reply_chunk(peer->request, event);
    evbuffer_free(event);
}

void peer_stream_end(struct peer *peer)
{
    peer->lost = NULL;
    libhttp.send_reply_end(take(peer->request));
}
