#include "front/http/posts.h"

#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/random.h"
#include "front/mcp/calls.h"
#include "front/mcp/session.h"

#define ENCODED_START "=?base64?"
#define ENCODED_END "?="
#define TENANT_BYTES_MAX (256 * MIB)
#define ALL_TENANTS_FACTOR 4 /* The server takes this many times what one tenant may have. */
#define KEEP_ALIVE_MS (10 * SECOND_MS)
#define SESSION_ID_MAX 128
#define ENDED_KEPT 1024

static const json_t *meta_of(const json_t *message)
{
    return json_object_get(json_object_get(message, "params"), "_meta");
}

bool envelope_is_modern(const struct envelope *envelope, const json_t *message)
{
    const char *method = json_member_text(message, "method");
    bool says_so = envelope->version && !revision_is_legacy(revision_parse(envelope->version));
    if (json_is_array(message))
        return says_so;
    return method && (json_object_get(meta_of(message), META_KEY("protocolVersion")) ||
                      text_equal(method, "server/discover") ||
                      (says_so && !text_equal(method, "initialize")));
}

/* With the length, or a NUL in the body could hide the rest from a gateway that reads headers. */
static bool is_same(const char *data, size_t size, const json_t *string)
{
    return json_is_string(string) && json_string_length(string) == size &&
           memcmp(json_string_value(string), data, size) == 0;
}

static bool repeats(const char *header, const json_t *string)
{
    return header && is_same(header, strlen(header), string);
}

static bool repeats_name(const char *header, const json_t *string)
{
    size_t length = header ? strlen(header) : 0, marks = strlen(ENCODED_START ENCODED_END);
    if (length < marks || !text_starts(header, ENCODED_START) ||
        !text_equal(header + length - strlen(ENCODED_END), ENCODED_END))
        return repeats(header, string);
    scoped_buffer name = { 0 };
    return base64_decode(&name, header + strlen(ENCODED_START), length - marks) &&
           is_same(buffer_text(&name), name.length, string);
}

static json_t *mismatch(const json_t *id, const char *header, const char *member)
{
    scoped_free char *text =
        xformat("the %s header is missing or differs from the body; set it to the request's %s",
                header, member);
    return shape_error(id, RPC_HEADER_MISMATCH, text, NULL);
}

json_t *envelope_check(const struct envelope *envelope, const json_t *message)
{
    const json_t *id = json_object_get(message, "id"), *meta = meta_of(message);
    const json_t *version = json_object_get(meta, META_KEY("protocolVersion"));
    const char *method = json_member_text(message, "method");
    if (json_is_array(message)) /* Its calls would pass a gateway under the headers' names. */
        return shape_error(NULL, RPC_INVALID_REQUEST,
                           "this protocol version has no batches; send one message at a time",
                           NULL);
    if (!is_request_id(id))
        return NULL; /* A notification has no such headers, and the session refuses the rest. */
    json_t *refusal = session_check_meta(id, meta);
    if (refusal)
        return refusal;
    if (!repeats(envelope->version, version))
        return mismatch(id, "MCP-Protocol-Version", META_KEY("protocolVersion"));
    if (!revision_parse(envelope->version))
        return NULL; /* The session says which it has. */
    if (!repeats(envelope->method, json_object_get(message, "method")))
        return mismatch(id, "Mcp-Method", "method");
    const char *key = text_equal(method, "resources/read") ? "uri"
                      : text_equal(method, "tools/call") || text_equal(method, "prompts/get")
                          ? "name"
                          : NULL;
    if (key &&
        !repeats_name(envelope->name, json_object_get(json_object_get(message, "params"), key)))
        return mismatch(id, "Mcp-Name", key);
    return NULL;
}

enum revision envelope_revision(const struct envelope *envelope)
{
    const char *id = envelope->session_id ? envelope->session_id : "";
    scoped_free char *settled = xstrndup(id, strcspn(id, "."));
    enum revision revision = revision_parse(settled);
    if (!revision_is_legacy(revision))
        revision = revision_parse(envelope->version);
    return revision_is_legacy(revision) ? revision : REVISION_2025_03_26;
}

/* An id for the session that `initialize` opens, for the caller to free. It spells out the
 * revision, so that no process has to remember anything. */
static char *envelope_new_session_id(const char *version)
{
    scoped_free char *prefix = xformat("%s.", version);
    return random_name(prefix, 26);
}

static int envelope_status(const json_t *response, bool modern)
{
    switch (json_integer_value(json_object_get(json_object_get(response, "error"), "code"))) {
    case RPC_PARSE_ERROR:
    case RPC_INVALID_REQUEST:
    case RPC_UNSUPPORTED_VERSION:
        return 400;
    case RPC_METHOD_NOT_FOUND:
        return modern ? 404 : 200; /* To a legacy client, 404 says that its session is gone. */
    default:
        return 200;
    }
}

/* What a session has said, from any thread, and the loop has not yet sent. */
struct outbox {
    struct strings notifications;
    char *response, *settled_version;
    int status;
    bool failed, finished;
};

struct load {
    size_t calls, bytes;
};

struct post {
    LIST_ENTRY(post) entry;
    struct posts *posts;
    struct peer *peer;       /* NULL once answered or lost. */
    struct session *session; /* NULL if the message is refused, which ends the post at once. */
    char *tenant;
    char *scope; /* The tenant and the legacy session, within which request ids are unique. */
    json_t *id;
    const struct tool *tool;
    struct load load;
    bool modern, takes_json, takes_stream, streaming, finished;
    uint64_t began_ms, spoke_ms;
    struct outbox outbox; /* Under the lock. */
};

struct posts {
    const struct http_plan *plan;
    struct metrics *metrics;
    LIST_HEAD(, post) list;
    pthread_mutex_t lock;
    int wake_fd;
    struct watch *wake;
    char *ended[ENDED_KEPT]; /* A ring of the scopes that were ended last. */
    size_t ended_count;
};

static char *dump(const json_t *message)
{
    char *text = json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (!text)
        abort();
    return text;
}

static void on_message(void *user, const json_t *message)
{
    struct post *post = user;
    struct outbox *outbox = &post->outbox;
    const json_t *result = json_object_get(message, "result");
    const char *version = json_member_text(result, "protocolVersion");
    char *text = dump(message);
    pthread_mutex_lock(&post->posts->lock);
    if (json_object_get(message, "method")) {
        strings_adopt(&outbox->notifications, text);
        eventfd_write(post->posts->wake_fd, 1);
    } else {
        outbox->response = text;
        outbox->settled_version = version ? xstrdup(version) : NULL;
        outbox->status = envelope_status(message, post->modern);
        outbox->failed = !result || json_is_true(json_object_get(result, "isError"));
    }
    pthread_mutex_unlock(&post->posts->lock);
}

static void on_finished(void *user)
{
    struct post *post = user;
    pthread_mutex_lock(&post->posts->lock);
    post->outbox.finished = true;
    eventfd_write(post->posts->wake_fd, 1);
    pthread_mutex_unlock(&post->posts->lock);
}

/* A modern client cancels by hanging up. A legacy one does not, and its call goes on. */
static void on_lost(void *user)
{
    struct post *post = user;
    post->peer = NULL;
    if (post->modern)
        session_cancel(post->session, NULL);
}

static void stream(struct post *post, const char *data)
{
    if (!post->streaming)
        peer_stream_begin(post->peer);
    post->streaming = true;
    post->spoke_ms = clock_now_ms();
    peer_stream_send(post->peer, data);
}

/* `response` is NULL for a notification, and for a call that was cancelled. */
static void answer(struct post *post, int status, const char *response)
{
    bool as_stream = response ? !post->takes_json && status == 200
                              : post->id && post->tool && post->takes_stream;
    if (post->streaming || as_stream) {
        stream(post, response);
        peer_stream_end(take(post->peer));
    } else if (response) {
        peer_reply(take(post->peer), status, "application/json", response);
    } else {
        peer_reply(take(post->peer), 202, NULL, NULL);
    }
}

/* The session has said its last, so the outbox needs no lock. */
static void finish(struct post *post)
{
    const struct outbox *outbox = &post->outbox;
    post->finished = true;
    post->load = (struct load){ 0 };
    if (post->tool)
        metrics_count_call(post->posts->metrics, post->tool,
                           !outbox->response ? CALL_CANCELLED
                           : outbox->failed  ? CALL_ERROR
                                             : CALL_OK,
                           clock_now_ms() - post->began_ms);
    if (post->peer && outbox->settled_version) {
        scoped_free char *id = envelope_new_session_id(outbox->settled_version);
        peer_add_header(post->peer, "Mcp-Session-Id", id);
    }
    if (post->peer)
        answer(post, outbox->status, outbox->response);
}

static void post_free(struct post *post)
{
    LIST_REMOVE(post, entry);
    if (post->session)
        session_close(post->session, 0);
    json_decref(post->id);
    free(post->outbox.response);
    free(post->outbox.settled_version);
    free(post->tenant);
    free(post->scope);
    free(post);
}

static void deliver(struct post *post)
{
    pthread_mutex_lock(&post->posts->lock);
    scoped_strings notifications = post->outbox.notifications;
    post->outbox.notifications = (struct strings){ 0 };
    bool finished = post->outbox.finished;
    pthread_mutex_unlock(&post->posts->lock);
    for (size_t i = 0; post->peer && post->takes_stream && i < notifications.count; i++)
        if (!peer_is_behind(post->peer)) /* Progress can be lost, and must not pile up. */
            stream(post, notifications.items[i]);
    if (finished && !post->finished)
        finish(post);
    if (finished && !(post->session && session_tick(post->session))) /* Its threads have left. */
        post_free(post);
}

static void on_wake(void *user, unsigned events)
{
    (void)events;
    struct posts *posts = user;
    eventfd_read(posts->wake_fd, &(eventfd_t){ 0 });
    for (struct post *post = LIST_FIRST(&posts->list), *next; post; post = next) {
        next = LIST_NEXT(post, entry);
        deliver(post);
    }
}

bool posts_tick(struct posts *posts)
{
    struct post *post;
    LIST_FOREACH (post, &posts->list, entry) {
        if (post->peer && post->modern && peer_has_hung_up(post->peer))
            peer_close(post->peer);
        /* Proxies and clients give up on a connection that says nothing. */
        if (post->peer && post->takes_stream && clock_now_ms() - post->spoke_ms >= KEEP_ALIVE_MS)
            stream(post, NULL);
        session_tick(post->session);
    }
    on_wake(posts, 0);
    return !LIST_EMPTY(&posts->list);
}

/* Of one tenant, or of all for NULL. */
static struct load load_of(const struct posts *posts, const char *tenant)
{
    struct load sum = { 0 };
    const struct post *post;
    LIST_FOREACH (post, &posts->list, entry) {
        if (!tenant || text_equal(post->tenant, tenant)) {
            sum.calls += post->load.calls;
            sum.bytes += post->load.bytes;
        }
    }
    return sum;
}

size_t posts_count_calls(const struct posts *posts)
{
    return load_of(posts, NULL).calls;
}

static bool fits(struct load present, struct load more, size_t factor)
{
    return present.calls + more.calls <= CALLS_MAX * factor &&
           present.bytes + more.bytes <= TENANT_BYTES_MAX * factor;
}

static bool is_call(const json_t *message)
{
    const char *method = json_member_text(message, "method");
    return method && text_equal(method, "tools/call");
}

static size_t count_calls(const json_t *message)
{
    size_t count = is_call(message);
    for (size_t i = 0; i < json_array_size(message); i++)
        count += is_call(json_array_get(message, i));
    return count;
}

static void cancel_in_scope(const struct posts *posts, const char *scope, const json_t *id)
{
    const struct post *post;
    LIST_FOREACH (post, &posts->list, entry)
        if (scope && post->scope && text_equal(post->scope, scope))
            session_cancel(post->session, id);
}

static void on_cancelled(void *user, const json_t *id)
{
    const struct post *post = user;
    cancel_in_scope(post->posts, post->scope, id);
}

static char *scope_of(const struct peer *peer, const char *tenant)
{
    const char *id = peer_header(peer, "Mcp-Session-Id");
    return id ? xformat("%s %.*s", tenant, SESSION_ID_MAX, id) : NULL;
}

static bool has_ended(const struct posts *posts, const char *scope)
{
    for (size_t i = 0; scope && i < ENDED_KEPT && posts->ended[i]; i++)
        if (text_equal(posts->ended[i], scope))
            return true;
    return false;
}

void posts_end_session(struct posts *posts, struct peer *peer, const char *tenant)
{
    scoped_free char *scope = scope_of(peer, tenant);
    if (!scope) {
        peer_add_header(peer, "Allow", "POST");
        peer_refuse(peer, 405, "there is no session to end without Mcp-Session-Id");
    } else if (has_ended(posts, scope)) {
        peer_refuse(peer, 404, "this session has already ended");
    } else {
        char **slot = &posts->ended[posts->ended_count++ % ENDED_KEPT];
        cancel_in_scope(posts, scope, NULL);
        free(*slot);
        *slot = take(scope);
        peer_reply(peer, 200, NULL, NULL);
    }
}

static struct post *post_new(struct posts *posts, struct peer *peer, const char *tenant)
{
    const char *accept = peer_header(peer, "Accept");
    struct post *post = xalloc(sizeof *post);
    *post = (struct post){ .posts = posts,
                           .peer = peer,
                           .tenant = xstrdup(tenant),
                           .takes_json = guard_accepts(accept, "application/json"),
                           .takes_stream = guard_accepts(accept, "text/event-stream"),
                           .began_ms = clock_now_ms(),
                           .spoke_ms = clock_now_ms() };
    LIST_INSERT_HEAD(&posts->list, post, entry);
    return post;
}

/* Takes the error. */
static void refuse(struct post *post, int status, json_t *error)
{
    post->outbox = (struct outbox){ .response = dump(error), .status = status, .finished = true };
    json_decref(error);
}

static void run(struct post *post, enum revision revision, const json_t *message)
{
    const struct http_plan *plan = post->posts->plan;
    const char *name = json_member_text(json_object_get(message, "params"), "name");
    post->tool = is_call(message) && name ? toolset_find(plan->toolset, name) : NULL;
    post->session = session_new(&(struct session_plan){
        plan->context, plan->toolset, plan->only_tools, on_message, post,
        .tenant = *post->tenant ? post->tenant : NULL, .connection = post->scope,
        .revision = revision, .finished = on_finished, .cancelled = on_cancelled });
    peer_hold(post->peer, on_lost, post);
    session_receive(post->session, message);
}

static void start(struct post *post, const struct envelope *envelope, const json_t *message,
                  size_t size)
{
    struct posts *posts = post->posts;
    const json_t *id = json_object_get(message, "id");
    const char *method = json_member_text(message, "method");
    const struct load load = { count_calls(message), size };
    post->id = is_request_id(id) ? json_deep_copy(id) : NULL;
    post->modern = envelope_is_modern(envelope, message);
    if (!post->modern && !(method && text_equal(method, "initialize")))
        post->scope = scope_of(post->peer, post->tenant);
    json_t *error = post->modern ? envelope_check(envelope, message) : NULL;
    if (error) {
        refuse(post, 400, error);
    } else if (has_ended(posts, post->scope)) {
        refuse(post, 404,
               shape_error(post->id, RPC_INVALID_REQUEST,
                           "this session has ended; initialize again", NULL));
    } else if (load.calls && !(fits(load_of(posts, post->tenant), load, 1) &&
                               fits(load_of(posts, NULL), load, ALL_TENANTS_FACTOR))) {
        peer_add_header(post->peer, "Retry-After", "1");
        refuse(post, 429,
               shape_error(post->id, RPC_INTERNAL_ERROR,
                           "too many calls are in progress; wait for some to end", NULL));
    } else {
        post->load = load;
        run(post, envelope_revision(envelope), message);
    }
}

void posts_receive(struct posts *posts, struct peer *peer, const char *tenant)
{
    const struct envelope envelope = { peer_header(peer, "MCP-Protocol-Version"),
                                       peer_header(peer, "Mcp-Method"),
                                       peer_header(peer, "Mcp-Name"),
                                       peer_header(peer, "Mcp-Session-Id") };
    struct post *post = post_new(posts, peer, tenant);
    size_t size = peer_body(peer)->length;
    struct error err;
    const char *text = buffer_text(peer_body(peer));
    scoped_json *message = session_parse(text, size, &err);
    size_t parsed_size = message ? MAX(size, json_count_values(text, size) * JSON_VALUE_BYTES) : 0;
    buffer_fini(peer_body(peer));
    if (!post->takes_json && !post->takes_stream)
        refuse(post, 406,
               shape_error(NULL, RPC_INVALID_REQUEST,
                           "send Accept: application/json, text/event-stream", NULL));
    else if (!message)
        refuse(post, err.code == EMSGSIZE ? 413 : 400,
               shape_error(NULL, session_parse_code(&err), err.text, NULL));
    else
        start(post, &envelope, message, parsed_size);
    deliver(post);
}

void posts_abandon(struct posts *posts)
{
    struct post *post;
    LIST_FOREACH (post, &posts->list, entry) {
        session_cancel(post->session, NULL);
        if (!post->peer)
            continue;
        scoped_json *error = shape_error(post->id, RPC_INTERNAL_ERROR,
                                         "the server is stopping, and cancelled this call", NULL);
        scoped_free char *text = dump(error);
        answer(post, 503, text);
    }
}

struct posts *posts_new(const struct http_plan *plan, struct loop *loop, struct metrics *metrics,
                        struct error *err)
{
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) {
        error_set(err, errno, "cannot set up the server: %m");
        return NULL;
    }
    struct posts *posts = xalloc(sizeof *posts);
    posts->plan = plan;
    posts->metrics = metrics;
    posts->wake_fd = wake_fd;
    posts->wake = watch_new(loop, wake_fd, WATCH_READ, on_wake, posts);
    pthread_mutex_init(&posts->lock, NULL);
    return posts;
}

void posts_free(struct posts *posts)
{
    if (!posts)
        return;
    watch_free(posts->wake);
    fd_drop(&posts->wake_fd);
    pthread_mutex_destroy(&posts->lock);
    for (size_t i = 0; i < ENDED_KEPT; i++)
        free(posts->ended[i]);
    free(posts);
}
