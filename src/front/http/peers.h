/* HTTP connections, on libmicrohttpd, and the limits that span them. All of it runs in the loop's
 * thread. A peer is one, and has one request at a time, so it also stands for that request. */
#pragma once

#include "base/loop.h"
#include "front/http/metrics.h"
#include "front/http/server.h"
#include "front/http/tokens.h"

struct peer;

struct peers_plan {
    struct loop *loop;
    const struct http_settings *settings;
    struct tokens *tokens; /* Only a client that shows one has its body kept. */
    struct metrics *metrics;
    /* A whole request has come. It must be answered, now or later. */
    void (*handle)(void *user, struct peer *peer);
    void *user;
    /* Optional. A request's head has come. It may call peer_flow(), or refuse. */
    void (*adopt)(void *user, struct peer *peer);
};

/* Takes the listening socket. NULL on failure. */
struct peers *peers_new(const struct peers_plan *plan, int listen_fd, struct error *err);
void peers_free(struct peers *all);
size_t peers_count(const struct peers *all);
/* Stops listening, and closes each connection once it has no request. */
void peers_drain(struct peers *all);

const char *peer_method(const struct peer *peer);
const char *peer_path(const struct peer *peer);
/* NULL if absent. */
const char *peer_header(const struct peer *peer, const char *name);
/* The caller may empty it. */
struct buffer *peer_body(struct peer *peer);
struct socket_name peer_own_name(const struct peer *peer);

/* For a late answer: `lost` is called if the connection ends first, and it is then gone. */
void peer_hold(struct peer *peer, void (*lost)(void *user), void *user);
bool peer_has_hung_up(const struct peer *peer);
/* Whether much of what was sent is still unread. */
bool peer_is_behind(const struct peer *peer);
void peer_close(struct peer *peer);

void peer_add_header(struct peer *peer, const char *name, const char *value);
/* The caller must forget the connection after these two, and after peer_stream_end().
 * `type` and `text` may be NULL. */
void peer_reply(struct peer *peer, int status, const char *type, const char *text);
/* With a JSON-RPC error that has no id. */
void peer_refuse(struct peer *peer, int status, const char *text);

/* Server-sent events. NULL `data` sends a comment, which keeps the connection alive. */
void peer_stream_begin(struct peer *peer);
void peer_stream_send(struct peer *peer, const char *data);
void peer_stream_end(struct peer *peer);

/* A request whose body and answer pass through in pieces. Where one of these says to wait, the next
 * call comes after peer_wake(). */
struct peer_flow {
    bool (*came)(void *user, struct bytes piece);        /* False to wait. */
    void (*ended)(void *user);                           /* Only then may it be answered. */
    ssize_t (*give)(void *user, char *out, size_t room); /* 0 to wait, or one of those below. */
    void (*lost)(void *user);                            /* The last call, however it ends. */
};
enum { FLOW_END = -1, FLOW_BROKEN = -2 };
#define FLOW_ANY_SIZE UINT64_MAX

void peer_flow(struct peer *peer, const struct peer_flow *flow, void *user);
void peer_flow_answer(struct peer *peer, int status, const char *type, uint64_t size);
void peer_wake(struct peer *peer);
/* Gives its body another --http-timeout to arrive. */
void peer_renew(struct peer *peer);
/* As NAME=VALUE. Headers' names are in lower case, and the query is decoded. */
void peer_list(const struct peer *peer, struct strings *headers, struct strings *query);
int peer_fd(const struct peer *peer);
