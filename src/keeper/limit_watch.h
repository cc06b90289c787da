/* The supervisor's watch on the limits that the kernel does not hold, and on the reserve of free
 * disk. It runs only while the box has workloads. It asks the guest to stop the culprit, and gives
 * up on a box that keeps growing.
 */
#pragma once

#include "backend/backend.h"
#include "base/loop.h"
#include "link/message.h"

struct limit_watch_plan {
    struct loop *loop;
    const struct backend *backend;
    struct box *box;
    const struct limits *limits;
    int worker_fd;
    void (*runaway)(void *user, unsigned limit);
    void *user;
};

struct limit_watch *limit_watch_new(const struct limit_watch_plan *plan);

/* The box may have workloads now. */
void limit_watch_wake(struct limit_watch *watch);

/* Takes a CONTROL_SPACE. */
void limit_watch_note_space(struct limit_watch *watch, const struct message *report);

/* Answers a CONTROL_MEASURE with a CONTROL_MEASURED, once the disk figure is current. */
void limit_watch_measure(struct limit_watch *watch, const struct message *request);
