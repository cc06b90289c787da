#include "front/http/server.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <strings.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/utf8.h"
#include "front/http/posts.h"
#include "front/http/request.h"
#include "front/mcp/stdio.h"

#define BUSY_TICK_MS 100
#define IDLE_TICK_MS SECOND_MS
#define DRAIN_TICK_MS 10
#define CANCEL_GRACE_MS (2 * SECOND_MS)

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static bool is_listed(const char *text, size_t length, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (is_word(text, length, words->items[i]))
            return true;
    return false;
}

bool guard_allows_host(const char *host, const char *own_address, const struct strings *names)
{
    const char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    size_t length = bracket ? (size_t)(bracket + 1 - host) : strcspn(host, ":");
    const char *port = host + length;
    if (!length || (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return false;
    return is_word(host, length, "localhost") || is_word(host, length, "127.0.0.1") ||
           is_word(host, length, "[::1]") || is_word(host, length, own_address) ||
           is_listed(host, length, names) || strings_contain(names, "*");
}

bool guard_allows_origin(const char *origin, const char *host, const struct strings *origins)
{
    /* Either scheme, since a proxy may have taken the TLS off. */
    bool web = text_starts(origin, "http://") || text_starts(origin, "https://");
    return (web && strcasecmp(strchr(origin, '/') + 2, host) == 0) ||
           is_listed(origin, strlen(origin), origins);
}

static bool is_media_type(const char *item, const char *type)
{
    item += strspn(item, " \t");
    return is_word(item, strcspn(item, "; \t"), type);
}

bool guard_accepts(const char *accept, const char *type)
{
    scoped_strings items = { 0 };
    scoped_free char *family = xformat("%.*s/*", (int)strcspn(type, "/"), type);
    strings_split(&items, accept ? accept : "", ",");
    for (size_t i = 0; i < items.count; i++)
        if (is_media_type(items.items[i], type) || is_media_type(items.items[i], family) ||
            is_media_type(items.items[i], "*/*"))
            return true;
    return !items.count;
}

bool guard_is_json(const char *content_type)
{
    return content_type && is_media_type(content_type, "application/json");
}

static int listen_on(const struct addrinfo *where)
{
    const int on = 1;
    scoped_fd fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return fd_move(&fd);
}

int listener_open(const char *address, char **host, struct error *err)
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    scoped_free char *given = colon && colon > address
                                  ? xstrndup(address, (size_t)(colon - address))
                                  : xstrdup("127.0.0.1");
    size_t length = strlen(given);
    bool bracketed = *given == '[' && given[length - 1] == ']';
    if (!*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX ||
        (!bracketed && strpbrk(given, ":/")))
        return fail(err, EINVAL,
                    "'%.100s' is not an address and port; write it like 127.0.0.1:8080 or "
                    "[::1]:8080",
                    address);
    scoped_free char *name = bracketed ? xstrndup(given + 1, length - 2) : xstrdup(given);
    const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    int failed =
        getaddrinfo(text_equal(name, "localhost") ? "127.0.0.1" : name, port, &hints, &found);
    if (failed)
        return fail(err, EINVAL, "cannot listen on %.100s: %s", address, gai_strerror(failed));
    int fd = listen_on(found), code = errno;
    freeaddrinfo(found);
    if (fd < 0)
        return fail(err, code, "cannot listen on %.100s: %m; choose another address or port",
                    address);
    *host = take(given);
    return fd;
}

struct socket_name socket_name(int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } own = { .six = { 0 } };
    struct socket_name name = { 0 };
    char bare[INET6_ADDRSTRLEN] = "";
    if (getsockname(fd, &own.any, &(socklen_t){ sizeof own }) < 0)
        return name;
    name.port = ntohs(own.four.sin_port);
    if (own.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &own.four.sin_addr, name.host, sizeof name.host);
    else if (IN6_IS_ADDR_V4MAPPED(&own.six.sin6_addr))
        inet_ntop(AF_INET, &own.six.sin6_addr.s6_addr[12], name.host, sizeof name.host);
    else if (inet_ntop(AF_INET6, &own.six.sin6_addr, bare, sizeof bare))
        snprintf(name.host, sizeof name.host, "[%s]", bare);
    return name;
}

struct server {
    struct http_plan plan;
    const struct http_settings *settings;
    struct strings hosts;
    struct loop *loop;
    struct tokens *tokens;
    struct metrics *metrics;
    struct posts *posts;
    struct peers *peers;
    struct watch *stop;
    struct timer *tick;
    enum { SERVING, DRAINING, ABANDONING } phase;
    uint64_t phase_ends_ms;
    bool busy;
};

static void serve_mcp(struct server *server, struct peer *peer, const char *tenant)
{
    if (text_equal(peer_method(peer), "DELETE"))
        posts_end_session(server->posts, peer, tenant);
    else if (!guard_is_json(peer_header(peer, "Content-Type")))
        peer_refuse(peer, 415, "send Content-Type: application/json");
    else
        posts_receive(server->posts, peer, tenant);
    if (!server->busy)
        timer_start(server->tick, BUSY_TICK_MS);
    server->busy = true;
}

static void serve_metrics(struct server *server, struct peer *peer, const char *tenant)
{
    struct error ignored;
    scoped_buffer text = { 0 };
    const struct store *store = context_store(server->plan.context, &ignored);
    const struct metrics_gauges gauges = {
        .connections = peers_count(server->peers),
        .calls = posts_count_calls(server->posts),
        .sandboxes = store ? store_count_visible(store, *tenant ? tenant : NULL) : 0,
    };
    metrics_print(server->metrics, &gauges, &text);
    peer_reply(peer, 200, "text/plain; version=0.0.4; charset=utf-8", buffer_text(&text));
}

static void serve_health(struct server *server, struct peer *peer, const char *tenant)
{
    (void)server, (void)tenant;
    peer_reply(peer, 200, "application/json", "{\"status\":\"ok\"}");
}

static void serve_root(struct server *server, struct peer *peer, const char *tenant)
{
    (void)tenant;
    const struct http_plan *plan = &server->plan;
    if (plan->page) {
        if (plan->page_policy)
            peer_add_header(peer, "Content-Security-Policy", plan->page_policy);
        peer_add_header(peer, "Referrer-Policy", "no-referrer");
        peer_add_header(peer, "X-Frame-Options", "DENY");
        peer_reply(peer, 200, "text/html; charset=utf-8", plan->page);
        return;
    }
    const struct resource *first = plan->toolset->resources ? plan->toolset->resources[0] : NULL;
    scoped_json *index =
        json_pack("{s:s, s:s, s:s*, s:s}", "name", "cubby", "mcp_endpoint", "/mcp",
                  "dashboard_resource", first ? first->uri : NULL, "health", "/healthz");
    scoped_free char *text = json_dumps(index, JSON_COMPACT);
    peer_reply(peer, 200, "application/json", text);
}

static const struct route {
    const char *path;
    const char *allow;
    void (*serve)(struct server *server, struct peer *peer, const char *tenant);
    bool no_token;
    bool any_host; /* A load balancer's probe comes under a name of its own choosing. */
} routes[] = {
    { "/mcp", "POST, DELETE", serve_mcp },
    { "/mcp/", "POST, DELETE", serve_mcp },
    { "/metrics", "GET, HEAD", serve_metrics },
    { "/healthz", "GET, HEAD", serve_health, .no_token = true, .any_host = true },
    { "/", "GET, HEAD", serve_root, .no_token = true },
};

static const struct route *find_route(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (text_equal(routes[i].path, path))
            return &routes[i];
    return NULL;
}

/* Why the request may have been made by a web page that has no business here, or NULL. */
static const char *judge_source(const struct server *server, struct peer *peer)
{
    const char *host = peer_header(peer, "Host");
    const char *origin = peer_header(peer, "Origin");
    if (!host || !guard_allows_host(host, peer_own_name(peer).host, &server->hosts))
        return "this Host is not allowed; the operator can add it with --http-host";
    if (!origin)
        return NULL;
    if (!guard_allows_origin(origin, host, &server->settings->origins))
        return "this Origin is not allowed; the operator can add it with --http-origin";
    peer_add_header(peer, "Access-Control-Allow-Origin", origin);
    peer_add_header(peer, "Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate");
    return NULL;
}

/* A browser asks this before a call from another origin, and sends no token with it. */
static void answer_preflight(struct peer *peer, const struct route *route)
{
    peer_add_header(peer, "Access-Control-Allow-Methods", route->allow);
    peer_add_header(peer, "Access-Control-Allow-Headers",
                    "Authorization, Content-Type, MCP-Protocol-Version, Mcp-Method, "
                    "Mcp-Name, Mcp-Session-Id");
    peer_add_header(peer, "Access-Control-Max-Age", "600");
    peer_reply(peer, 204, NULL, NULL);
}

static void serve_route(struct server *server, struct peer *peer, const struct route *route)
{
    const char *authorization = peer_header(peer, "Authorization");
    const struct token *token = tokens_check(server->tokens, authorization);
    scoped_strings methods = { 0 };
    strings_split(&methods, route->allow, ", ");
    if (!token && !route->no_token) {
        peer_add_header(peer, "WWW-Authenticate",
                        authorization ? "Bearer realm=\"cubby\", error=\"invalid_token\""
                                      : "Bearer realm=\"cubby\"");
        peer_refuse(peer, 401,
                    "send Authorization: Bearer TOKEN, with a token that this server knows");
    } else if (!strings_contain(&methods, peer_method(peer))) {
        peer_add_header(peer, "Allow", route->allow);
        peer_refuse(peer, 405, "this path takes only the methods in the Allow header");
    } else {
        route->serve(server, peer, token ? token->tenant : NULL);
    }
}

static void on_request(void *user, struct peer *peer)
{
    struct server *server = user;
    const struct route *route = find_route(peer_path(peer));
    const char *objection = route && route->any_host ? NULL : judge_source(server, peer);
    if (objection)
        peer_refuse(peer, 403, objection);
    else if (!route)
        peer_refuse(peer, 404, "there is nothing here; MCP is at /mcp");
    else if (text_equal(peer_method(peer), "OPTIONS"))
        answer_preflight(peer, route);
    else
        serve_route(server, peer, route);
}

static void on_head(void *user, struct peer *peer)
{
    struct server *server = user;
    const struct http_api *api = server->plan.api;
    const struct route *route = find_route(peer_path(peer));
    if (route && (route->serve == serve_health || route->serve == serve_metrics))
        return;
    const char *objection = judge_source(server, peer),
               *secret = peer_header(peer, api->token_header);
    scoped_free char *authorization = secret ? xformat("Bearer %s", secret) : NULL;
    if (objection)
        peer_refuse(peer, 403, objection);
    else
        request_start(peer, server->loop, tokens_check(server->tokens, authorization), api);
}

static void on_tick(void *user)
{
    struct server *server = user;
    server->busy = posts_tick(server->posts);
    if (server->phase == SERVING) {
        timer_start(server->tick, server->busy ? BUSY_TICK_MS : IDLE_TICK_MS);
        return;
    }
    bool late = clock_now_ms() >= server->phase_ends_ms;
    if ((!server->busy && !peers_count(server->peers)) || (late && server->phase == ABANDONING)) {
        loop_quit(server->loop);
    } else if (late) {
        posts_abandon(server->posts);
        server->phase = ABANDONING;
        server->phase_ends_ms = clock_now_ms() + CANCEL_GRACE_MS;
    }
    timer_start(server->tick, DRAIN_TICK_MS);
}

static void on_stop(void *user, unsigned events)
{
    (void)events;
    struct server *server = user;
    size_t calls = posts_count_calls(server->posts);
    if (server->plan.api) {
        loop_quit(server->loop);
        return;
    }

    watch_set(server->stop, 0);
    peers_drain(server->peers);
    if (calls)
        say("waiting for calls in progress (%zu); signal again to stop now", calls);
    server->phase = DRAINING;
    server->phase_ends_ms = clock_now_ms() + server->settings->drain_ms;
    timer_start(server->tick, 0);
}

static void server_fini(struct server *server)
{
    peers_free(server->peers);
    posts_free(server->posts);
    watch_free(server->stop);
    timer_free(server->tick);
    loop_free(server->loop);
    metrics_free(server->metrics);
    tokens_free(server->tokens);
    strings_fini(&server->hosts);
}

static void announce(const struct server *server, const char *host, const struct socket_name *own)
{
    if (!server->settings->tls_cert && !text_starts(own->host, "127.") &&
        !text_equal(own->host, "[::1]"))
        say("warning: this address is not loopback, and the traffic is not "
            "encrypted; set --tls-cert and --tls-key, or put a TLS proxy in front");
    scoped_free char *url =
        xformat("%s://%s:%u", server->settings->tls_cert ? "https" : "http", host, own->port);
    server->plan.listening(server->plan.user, url);
}

int http_enter_program(char **argv, struct error *err)
{
    (void)argv, (void)err;
    const char *fd = getenv(HTTP_OWN_FD);
    if (fd) { /* Keepers and helpers do without this program's libraries. */
        fcntl((int)strtol(fd, NULL, 10), F_SETFD, FD_CLOEXEC);
        own_file = xformat("/proc/%d/fd/%s", getpid(), fd);
    }
    unsetenv(HTTP_OWN_FD);
    prctl(PR_SET_NAME, "cubby");
    return 0;
}

int http_serve(const struct http_plan *plan, struct error *err)
{
    static const struct strings every_tool;
    scoped(server_fini) struct server server = { *plan, &plan->context->settings->http };
    scoped_free char *host = NULL;
    if (!plan->only_tools)
        server.plan.only_tools = &every_tool;
    plan->context->outlived = !plan->api;
    process_allow_files(server.settings->max_connections * (plan->api ? 8 : 1) +
                        2 * PROCESS_FILES_WANTED);
    server.loop = loop_new();
    server.metrics = metrics_new(plan->toolset);
    scoped_fd listen_fd = listener_open(plan->address, &host, err);
    int stop_fd = listen_fd < 0 ? listen_fd
                  : plan->api   ? plan->api->stop_fd
                                : process_catch_stop(err);
    if (stop_fd < 0 || !(server.tokens = tokens_new(plan->context, plan->operator_token, err)) ||
        !(server.posts = posts_new(&server.plan, server.loop, server.metrics, err)))
        return error_result(err);
    strings_extend(&server.hosts, &server.settings->hosts);
    strings_add(&server.hosts, host);
    const struct socket_name own = socket_name(listen_fd);
    const struct peers_plan peers = {
        server.loop, server.settings,           server.tokens, server.metrics, on_request,
        &server,     plan->api ? on_head : NULL
    };
    if (!(server.peers = peers_new(&peers, fd_move(&listen_fd), err)))
        return error_result(err);
    server.stop = watch_new(server.loop, stop_fd, WATCH_READ, on_stop, &server);
    server.tick = timer_new(server.loop, on_tick, &server);
    timer_start(server.tick, IDLE_TICK_MS);
    announce(&server, host, &own);
    loop_run(server.loop);
    if (server.busy)
        _exit(0); /* Threads that did not heed their cancellation are still using all this. */
    return 0;
}
