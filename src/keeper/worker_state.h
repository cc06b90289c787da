/* What worker.c and worker_net.c share. */
#pragma once

#include <sys/queue.h>

#include "keeper/egress/egress.h"
#include "link/protocol_net.h"
#include "store/record.h"

struct worker {
    const struct record *record; /* As it was at the start. */
    struct loop *loop;
    struct link *link;
    struct lifeline *lifeline; /* NULL if the link has one stream for good. */
    int lifeline_fd;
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

/* worker.c. Each of the last three takes the client. */
void worker_note_activity(struct worker *worker);
void client_reply(struct client *client, const struct buffer *reply);
void client_fail(struct client *client, const struct error *err);
void client_join_guest(struct client *client);

/* worker_net.c. Those that are given a client take it, unless they fail. */
void worker_net_init(struct worker *worker);
int worker_net_grant(struct client *client, struct error *err);
int worker_net_switch(struct client *client, struct error *err);
int worker_net_publish(struct client *client, struct error *err);
/* The supervisor's answer to NET_SWITCH_NAT. */
void worker_net_switched(struct worker *worker, const struct message *answer);
/* The call that was to start a job is over. If it started none, its grant must end. */
void worker_net_call_ended(const struct client *client);
void worker_net_job_ended(struct worker *worker, const char *job);
