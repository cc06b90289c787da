/* What the worker's three files share. */
#pragma once

#include <sys/queue.h>

#include "keeper/deadlines.h"
#include "keeper/egress/egress.h"
#include "keeper/egress/host_tally.h"
#include "keeper/published.h"
#include "keeper/reconnect.h"
#include "keeper/refusals.h"
#include "keeper/sockets.h"
#include "link/protocol.h"
#include "store/record.h"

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

/* worker.c */
void worker_note_activity(struct worker *worker);
void worker_on_idle(void *user);
void worker_copy_number(struct buffer *to, const struct message *from, uint8_t tag);

/* worker_clients.c */
void client_accept(void *user, unsigned events);
void client_reply(struct client *client, const struct buffer *reply);
void client_fail(struct client *client, const struct error *err);
void client_join_guest(struct client *client);
void client_deliver_findings(struct worker *worker, const struct message *measured);

/* worker_network.c */
void worker_net_ruled(void *user, const struct endpoint *target, const struct ruling *ruling,
                      const char *job);
void worker_net_changed(void *user);
int worker_net_grant(struct client *client, struct error *err);
void worker_net_call_ended(const struct client *client);
void worker_net_job_ended(struct worker *worker, const char *job);
int worker_net_switch(struct client *client, struct error *err);
void worker_net_switched(struct worker *worker, const struct message *answer);
