/* MCP, in both eras, over any transport. The transport passes in whole messages from one thread;
 * each tool call then runs in a thread of its own. */
#pragma once

#include "front/mcp/revision.h"

#define MCP_MESSAGE_MAX (32 * MIB)

struct session_plan {
    struct context *context;
    const struct toolset *toolset;
    const struct strings *only_tools; /* If not empty, no others are offered. */
    /* Sends one message whole. Any thread may call it. */
    void (*send)(void *user, const json_t *message);
    void *user;
    bool serves_operator; /* The person behind the client may raise the ceiling for a sandbox. */
    /* The rest is optional, for a transport that makes a session for each message. */
    const char *tenant, *connection; /* For every caller. */
    enum revision revision;          /* As if `initialize` had settled on it. */
    void (*finished)(void *user); /* After the last that is sent for a message, from any thread. */
    void (*cancelled)(void *user, const json_t *id); /* The client has cancelled this request. */
};

/* Fails if the message has too many values to parse. */
int session_check_size(const char *text, size_t size, struct error *err);

/* NULL if it is not JSON or is too large. session_parse_code() gives the JSON-RPC error's code. */
json_t *session_parse(const char *text, size_t size, struct error *err);
int session_parse_code(const struct error *err);

/* An error response if a modern request's _meta lacks what it must have, or else NULL. */
json_t *session_check_meta(const json_t *id, const json_t *meta);

struct session *session_new(const struct session_plan *plan);

void session_receive(struct session *session, const json_t *message);

/* Cancels the call with this id, or all for NULL. */
void session_cancel(struct session *session, const json_t *id);

/* Answers something that could not be read. `id` may be NULL. */
void session_reject(struct session *session, const json_t *id, int code, const char *text);

/* Call at least every second while it returns true: tells clients that their calls are alive. */
bool session_tick(struct session *session);

/* Lets calls finish for `grace_ms`, cancels the rest, and frees the session if they end in time.
 * False if threads are still using it, and the process should just exit. */
bool session_close(struct session *session, uint64_t grace_ms);

/* A toolset's resources, in each revision's shape. Each function returns a whole response. */
