/* The tool calls that are in progress: their threads, cancellation and progress. */
#pragma once

#include "front/mcp/elicitation.h"

#define CALLS_MAX 256

struct call_plan {
    const struct tool *tool;
    enum revision revision;
    const char *tenant, *connection; /* For the caller. Each may be NULL, and outlasts the call. */
    const json_t *id, *params, *progress_token; /* The last may be NULL. */
    struct questions *questions;                /* NULL unless the operator can be asked. */
    /* Runs once, in the call's thread. It takes the response, which is NULL if cancelled. */
    void (*done)(void *user, json_t *response);
    void *user;
};

/* `notify` sends a notification, from any thread. */
struct calls *calls_new(struct context *context, void (*notify)(void *user, const json_t *message),
                        void *user);

int calls_start(struct calls *calls, const struct call_plan *plan, struct error *err);

/* NULL cancels all. An unknown id is ignored. */
void calls_cancel(struct calls *calls, const json_t *id);

/* Sends progress for calls that have been quiet. False if there are none in progress. */
bool calls_tick(struct calls *calls);

/* True if every call has ended within the time. */
bool calls_wait(struct calls *calls, uint64_t timeout_ms);

/* Only once there are none. */
void calls_free(struct calls *calls);
