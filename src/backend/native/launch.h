/* Starts the guest as process 1 of a new set of namespaces. */
#pragma once

#include "backend/native/cgroup.h"
#include "backend/native/rootfs.h"

struct launch {
    const struct record *record;
    const struct cgroup *cgroup;
    struct rootfs *rootfs;
    unsigned pinned_cpus; /* Hold the box to this many CPUs, or 0. */
    int ask_fd;           /* The box's end (link/ask.h). */
    int link_fd;          /* The guest's end. */
};

/* The caller closes the descriptors, and after any failure kills the process if there is one. */
struct launched {
    pid_t pid; /* The guest, as the host numbers it. It dies with the thread that began it. */
    int pid_fd, status_fd;
};

#define LAUNCHED_NONE ((struct launched){ .pid_fd = -1, .status_fd = -1 })

/* Three steps, between which the caller works while the box does. The last waits for the exec. */
int launch_begin(const struct launch *launch, struct launched *box, struct error *err);
int launch_proceed(const struct launched *box, const struct strings *layers, struct error *err);
int launch_await(struct launched *box, uint64_t timeout_ms, struct error *err);
