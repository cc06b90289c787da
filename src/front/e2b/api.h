/* What the whole server shares. */
#pragma once

#include <sys/queue.h>

#include "sandbox/sandbox.h"

#define E2B_VERSION "0.6.4" /* The SDKs read from it which features there are. */
#define E2B_TIMEOUT_MS (5 * MINUTE_MS)
#define E2B_KEEPALIVE_MS (5 * SECOND_MS)
#define E2B_LOOK_MS 200 /* How often a wait for a condition looks whether its client has gone. */

struct api {
    struct context *context;
    int stopped_fd; /* Readable once the server is ending. */
    char *domain;   /* What follows PORT-ID. in the name of a sandbox's port. */

    pthread_mutex_t lock; /* For the rest. Nothing slow is done under it. */
    pthread_cond_t changed;
    size_t threads;
    struct strings turns; /* The ids whose turn is taken. */
    json_t *loads;        /* By tenant: calls in progress, and the bytes of their bodies. */

    LIST_HEAD(, lease) leases;
    LIST_HEAD(, build) builds;
};

/* A thread that the server's end waits for. */
int api_spawn(struct api *api, void (*run)(void *user), void *user, struct error *err);

static inline void lock_drop(pthread_mutex_t **lock)
{
    pthread_mutex_unlock(*lock);
}

/* Holds `mutex` to the end of the block. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration. */
#define LOCKED(mutex)                                                                              \
    __attribute__((unused)) scoped(lock_drop) pthread_mutex_t *held =                              \
        (pthread_mutex_lock(mutex), mutex)
/* NOLINTEND(bugprone-macro-parentheses) */

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t at_most_ms);

/* Whoever pauses, resumes, stores, copies or ends a sandbox has its turn meanwhile. */
struct turn {
    struct api *api;
    const char *id; /* NULL for none. */
};

struct turn api_take_turn(struct api *api, const char *id);
void api_end_turn(struct turn *turn);
#define IN_TURN(api, id)                                                                           \
    __attribute__((unused)) scoped(api_end_turn) struct turn turn = api_take_turn(api, id)
