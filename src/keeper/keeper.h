/* How a front end starts, reaches and stops the keeper of a sandbox. */
#pragma once

#include "backend/backend.h"

enum keeper_birth {
    KEEPER_SPAWN,
    /* With no exec, which is quicker, but leaves the keeper a copy of the caller's memory and
     * arguments. It is for a one-thread caller that has no secret there and makes a request at
     * once, and for a backend with await(). It returns when the guest is running and has yet to
     * answer. If it never does, the request is not taken, as by a stopped box. */
    KEEPER_FORK,
};

/* Starts one and waits until its guest answers. The caller holds the sandbox's lock, and has saved
 * the record. If the wait is cancelled, the start goes on. */
int keeper_start(const struct box_spec *spec, enum keeper_birth birth, struct box_report *report,
                 struct error *err);

/* A non-blocking connection for one request, or -1 with errno set. */
int keeper_connect(int dir_fd);

/* For such a connection. The first fails if the supervisor has been suspended, as by SIGSTOP, so
 * that nothing watches the sandbox's limits. The second also if the worker has, so that no answer
 * will come. */
int keeper_check_supervised(int fd, struct error *err);
int keeper_check_awake(int fd, struct error *err);

enum keeper_order {
    KEEPER_STOP = 's',
    KEEPER_STOP_FOR_GOOD = 'd', /* Then empty the trash, where the caller is moving the sandbox. */
};

/* False if no keeper is listening. It does not wait. */
bool keeper_order(int dir_fd, enum keeper_order order);

/* Stops the box, if there is one, and waits for that. The caller holds the sandbox's lock. If the
 * wait is cancelled (`cancel_fd` may be -1), the box may still stop. */
int keeper_stop(int dir_fd, int cancel_fd, struct error *err);

/* Runs expiry_sweep() in a process of its own, which the caller does not wait for. */
void keeper_sweep_later(const struct store *store);

/* The main function of `cubby keeper STATE [ID]`, which only the functions above run. */
int keeper_main(int argc, char **argv);

/* A keeper gets few variables: the rest of the operator's environment often holds API keys. This
 * erases all that the worker does not need, in the process that was forked to become it. */
void environment_reduce_to_worker(void);
