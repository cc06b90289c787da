/* The ways in which the guest can be started: `cubby-guest MODE ARGUMENT...`. Each sets its kind of
 * box up and then calls guest_serve(). With no arguments it is the native backend's. */
#pragma once

#include "guest/guest.h"

/* When a guest that has heard from no keeper ends by itself. Zero is never. */
struct guest_expiry {
    uint64_t orphan_ms;
    bool jobs_count; /* A running job is as good as a keeper. */
    uint64_t lifetime_ms;
};

struct serving {
    int link_fd; /* For TRANSPORT_DIRECT: a socket or a device, whose end is the guest's. Or -1. */
    int oom_fd;  /* The cgroup's file that counts its kills for memory. Or -1. */
    const int *memory_stat_fd; /* Optional: for thrash.h. */
    /* Optional. A cgroup.procs that workloads join, where RLIMIT_NPROC does not hold root. */
    const char *cgroup;
    struct guest_expiry expiry;
    /* Optional. Before the loop runs: offers framers with the functions of keepers.h. */
    int (*begin)(struct guest *guest, struct error *err);
};

/* Returns the exit code once the guest has ended. It should be process 1. */
int guest_serve(const struct serving *serving);

/* boxes/common.c */

/* Reads the argument that backend_expiry_argument() makes. */
struct guest_expiry box_parse_expiry(const char *argument);
/* For a box made from any image: brings loopback up, makes the workspace and /tmp, and points the
 * resolver at the guest's own, as far as a read-only root allows. */
void box_furnish(void);
/* For a guest that starts as a machine's root: a new session, and only a box's capabilities. */
int box_drop_privileges(struct error *err);
/* Of the cgroup that /sys/fs/cgroup shows, in either version. -1 if there is none. */
int box_open_oom_counter(void);
/* Says on stderr why the box cannot start, and returns the exit code. */
int box_give_up(const struct error *err);

/* Each gets the arguments after its name, and returns the exit code. */
typedef int guest_mode(int argc, char **argv);
guest_mode mode_attach, mode_container, mode_pod, mode_machine, mode_serial, mode_fly, mode_trace;
