/* MCP over Streamable HTTP, with /healthz and /metrics. */
#pragma once

#include <netinet/in.h>

#include "base/error.h"
#include "base/strings.h"
#include "front/tools/toolset.h"

struct request;

/* Another protocol, in place of MCP. */
struct http_api {
    const char *token_header;
    void (*serve)(void *user, struct request *request); /* In a thread of its own. */
    void *user;
    int stop_fd; /* Once readable, the server ends at once. */
};

struct http_plan {
    struct context *context;
    const struct toolset *toolset;
    const struct strings *only_tools; /* If not empty, no others are offered. */
    const char *address;              /* ADDR:PORT. Port 0 picks a free one. */
    /* Optional: a page to serve at /, with no token needed, and its Content-Security-Policy. */
    const char *page, *page_policy;
    /* Optional: the only token, instead of the token file's. It sees every sandbox. */
    const char *operator_token;
    /* Called once it listens, with a URL that has no path. */
    void (*listening)(void *user, const char *url);
    void *user;
    const struct http_api *api; /* Optional. Its threads may outlast http_serve(). */
};

/* libmicrohttpd and its TLS take milliseconds to load, so only cubby-http has them. It is cubby
 * with this folder in place of handover.c. Call this before anything is read or written: in cubby
 * it becomes that program, with the same arguments. */
int http_enter_program(char **argv, struct error *err);
#define HTTP_OWN_FD "CUBBY_OWN_FD" /* Tells it where to find the cubby that it was. */

/* Serves until a signal asks it to stop, and then lets calls in progress finish. */
int http_serve(const struct http_plan *plan, struct error *err);

/* Judges the headers that keep web pages out, and those that say what a body is. */

/* `host` is a Host header. `own_address` is where the request arrived, and loopback's names are
 * always allowed. A port is ignored, since a proxy or a container may change it. */
bool guard_allows_host(const char *host, const char *own_address, const struct strings *names);

/* True for a page that came from `host` itself, or from one of `origins`. */
bool guard_allows_origin(const char *origin, const char *host, const struct strings *origins);

/* Whether an Accept header, which may be NULL, admits a media type. */
bool guard_accepts(const char *accept, const char *type);

/* Whether a Content-Type header, which may be NULL, names JSON. */
bool guard_is_json(const char *content_type);

/* The socket that the server listens on. */

/* `address` is HOST:PORT, [IPV6]:PORT, or :PORT or PORT for loopback. Returns the socket, and the
 * host as a URL would have it, for the caller to free. */
int listener_open(const char *address, char **host, struct error *err);

/* Our own end of a socket. */
struct socket_name {
    char host[INET6_ADDRSTRLEN + 2]; /* As a URL would have it. Empty if unknown. */
    unsigned port;
};
struct socket_name socket_name(int fd);
