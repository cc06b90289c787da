/* The keeper's second process: all that touches the link or a front end's request. */
#pragma once

#include <sys/queue.h>

#include "backend/backend.h"
#include "keeper/egress/egress.h"
#include "link/protocol.h"
#include "store/record.h"

/* Confines itself, waits for the link from the supervisor, and serves until the link is lost. */
void worker_run(const struct record *record, enum transport transport, int requests_fd,
                int supervisor_fd);

struct worker {
    const struct record *record; /* As it was at the start. */
    struct loop *loop;
    struct link *link;
    struct reconnector *reconnector; /* NULL if the link has one stream for good. */
    int reconnector_fd;
    uint64_t keepers; /* As the guest counts them. */
    struct channel *control;
    struct deadlines *deadlines;
    struct timer *idle;
    struct watch *requests_watch;
    int requests_fd, supervisor_fd;
    LIST_HEAD(, client) measuring;
    uint64_t serial, active_sent_ms;
    size_t clients;
    bool leaving; /* It has been idle for too long. */
    bool ready, jobs_running;
    uint64_t live, guest; /* FIELD_LIVE and FIELD_GUEST, as last reported. */
    uint64_t worked_ms;   /* When a job or a background process last did something. */

    struct egress *egress;
    struct refusals *refusals;
    struct host_tally *hosts;
    struct published *published;
    struct client *switching; /* Whose KEEPER_NETWORK is under way. */
    uint64_t mode;
};

/* A front end's connection. */
struct client {
    LIST_ENTRY(client) entry; /* While waiting for a measurement. */
    struct worker *worker;
    int fd;
    struct watch *watch;
    struct buffer bytes;
    struct message request; /* In `bytes`, once it is whole. */
    bool counted;           /* In `clients`. One that only watches is not. */
    uint64_t serial;
};
