/* The guest: the one program that runs inside every sandbox, whatever the backend.
 *
 *   guest ─┬─ reaper ── command ── its descendants     one a job (job.c, spawn.c)
 *          └─ task                                     one a file operation (task.c)
 *
 * It is one thread that never blocks on anything a workload controls. */
#pragma once

#include <sys/queue.h>

#include "base/disk.h"
#include "link/account.h"
#include "link/link.h"
#include "link/protocol.h"

/* What the keeper says about the sandbox when it opens the control channel. */
struct guest_config {
    uint64_t max_processes;
    uint64_t disk_bytes, max_file_bytes;
    uint64_t idle_ms;
    struct account user; /* Who jobs run as, unless they say. */
    bool one_id, no_sudo;
    unsigned cpus; /* How many programs are to see, or 0 for all. */
    bool layered;  /* Some of the folders that workloads use lie in an overlay's lower layers. */
    bool live_folders;
    bool disk_watched;  /* The disk is shared with others, and the keeper measures our part. */
    bool reports_space; /* The keeper cannot see that disk's free space. */
};

struct guest {
    struct loop *loop;
    struct link *link; /* That of the keeper which last asked for something. May be NULL. */
    struct keepers *keepers;
    LIST_HEAD(, control) controls;
    struct guest_config config;
    TAILQ_HEAD(, job) jobs; /* Oldest first. */
    LIST_HEAD(, interpreter) interpreters;
    uint64_t first_keeper_ms; /* When it was first configured, which names this guest. */
    struct activity *activity;
    struct pressure *pressure;
    struct pause *pause;
    struct net *net;
    struct desktop *desktop; /* NULL until a request mentions a screen. */
};

/* Serves the request that opened a channel, and owns the channel unless it fails. */
typedef int request_handler(struct guest *guest, struct channel *channel,
                            const struct message *request, struct error *err);

/* serve.c: waits for a new channel's first message and passes it to its handler. */
void request_accept(void *guest, struct channel *channel);

/* control.c */
request_handler control_open;
/* Tells every keeper how many jobs run, and which one just ended (or NULL). */
void control_report_jobs(struct guest *guest, const char *ended_id);
/* Tells them that a limit ended background processes, which no outcome will report. */
void control_report_killed(struct guest *guest, enum limit limit);
void control_report_space(struct guest *guest, const struct disk_space *space,
                          uint64_t written_bytes);

/* job_call.c, and job_wait.c */
request_handler job_call_start, job_call_check, job_call_stop, job_call_input;

/* task.c: runs any file operation in a process of its own. */
request_handler task_start;
void task_sweep(void);
