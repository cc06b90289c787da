/* How the keeper uses cubby-egress, the one process that looks names up and connects.
 *
 * The worker sends it a NET_CONNECT with a new socket, on which the one answer comes, and closes
 * that to cancel. The supervisor holds the other end of the worker's queue, and starts the process
 * when something is waiting there. */
#pragma once

#include "base/loop.h"
#include "base/program.h"
#include "policy/policy.h"

/* The operator's proxy (tool/upstream.h). */
#define EGRESS_VARIABLES                                                                           \
    "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY " RUNTIME_VARIABLES

/* Its descriptors, and cubby-intercept's. A byte on the second asks for a copy of the resolver's
 * files. */
enum { EGRESS_QUEUE_FD, EGRESS_SUPERVISOR_FD, EGRESS_BRIEF_FD = 3 };
#define EGRESS_RESOLVER_FILES                                                                      \
    {                                                                                              \
        "/etc/resolv.conf", "/etc/hosts"                                                           \
    }

struct dial_result {
    int fd; /* Non-blocking, for the receiver to close. -1 on failure. */
    struct ruling failure;
    const char *proxy_fields; /* Not NULL if `fd` is a proxy that awaits plain HTTP. Borrowed. */
};

/* For a host that the policy has allowed. */
struct dial_plan {
    struct loop *loop;
    struct endpoint target;
    bool granted; /* By --allow-private: dialled directly, whatever its address. */
    bool tls;
    /* Runs from the loop, once, after the dial has been freed. */
    void (*done)(void *user, const struct dial_result *result);
    void *user;
    bool fake_ip; /* As FAKE_IP_WORD says. */
};

/* In the worker. */
struct remote_dial *remote_dial_start(int queue_fd, const struct dial_plan *plan);
void remote_dial_cancel(struct remote_dial *dial);

/* In the supervisor, for as long as it lives. Takes its end of the queue. The program gets those of
 * our `variables`, and `brief_fd` unless that is -1. */
void egress_launch_on_need(struct loop *loop, int queue_fd, const char *program,
                           const char *variables, int brief_fd);
