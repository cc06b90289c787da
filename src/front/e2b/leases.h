/* The sandboxes that this server runs, each until a deadline.
 *
 * What the SDKs know of one, beyond its record, are its facts: an object with the members of E2B's
 * own description, and `user`, `directory`, `startCmd` and `readyCmd` from its template. */
#pragma once

#include "front/e2b/api.h"

struct lease {
    LIST_ENTRY(lease) entry;
    struct api *api;
    char *id, *tenant;
    struct caller caller; /* For work that no request waits for. */
    json_t *facts;        /* They do not change. */
    uint64_t
        ends_by_ms; /* A little before its record's lifetime is over, so that it can be stored. */

    /* Under the api's lock. Times are wall times. */
    size_t references;
    uint64_t timeout_ms;
    _Atomic uint64_t end_ms; /* These can be read without it. */
    _Atomic bool paused, expiring, gone;
    json_t *network; /* The facts about that, as last set. */

    pthread_mutex_t lock; /* For the rest. */
    pthread_cond_t changed;
    LIST_HEAD(, command) commands;
    LIST_HEAD(, watcher) watchers;
    TAILQ_HEAD(code_contexts, code_context) code_contexts;
    json_t *samples;
};

void lease_drop(struct lease **lease);
#define scoped_lease scoped(lease_drop) struct lease
struct lease *lease_hold(struct lease *lease);

/* The first that `matches`, which runs under the api's lock, or NULL. */
struct lease *lease_search(struct api *api,
                           bool (*matches)(const struct lease *lease, const void *user),
                           const void *user);
/* A NULL tenant sees them all. */
struct lease *lease_find(struct api *api, const char *id, const char *tenant);

/* Makes a sandbox, and starts its template's command. Facts that have an id and tokens keep them.
 */
struct lease *lease_start(struct api *api, const struct caller *caller,
                          struct sandbox_options options, const json_t *facts, uint64_t timeout_ms,
                          struct error *err);

/* Its facts, with its state and deadline. */
json_t *lease_describe(struct lease *lease);
/* Appends that for each of a tenant's. */
void leases_describe(struct api *api, const char *tenant, json_t *list);

/* As sandbox_open(). A lease whose sandbox is no more ends with it. */
int lease_open(struct lease *lease, const struct caller *caller, struct sandbox *sandbox,
               struct error *err);

int lease_check_timeout(const struct api *api, uint64_t timeout_ms, struct error *err);
void lease_set_timeout(struct lease *lease, uint64_t timeout_ms);
/* The next four need its turn. Without its processes it is stored, and the lease ends. EEXIST if it
 * is paused already. */
int lease_pause(struct lease *lease, bool keeps_processes, struct error *err);
int lease_park(struct lease *lease, struct error *err);
/* 1 if it was paused. The deadline is at least `timeout_ms` away after it. */
int lease_resume(struct lease *lease, uint64_t timeout_ms, struct error *err);
int lease_end(struct lease *lease, struct error *err);
/* For traffic: resumes it if its facts say so, and fails if it does not then run. */
int lease_wake(struct lease *lease, struct error *err);

/* A thread's work, until the server ends: sees to the deadlines. */
void leases_keep_time(void *user);
void leases_end_all(struct api *api);

/* Each frees what its file keeps in a lease. */
void commands_forget(struct lease *lease);
void watchers_forget(struct lease *lease);
void code_contexts_forget(struct lease *lease);
