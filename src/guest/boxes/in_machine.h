/* For a guest in a machine that has a system of its own, as on Fly and VMware. Each is called in
 * the guest's own mount namespace. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct in_machine_limits {
    uint64_t memory_bytes, pids;
};

struct in_machine_cgroup {
    int oom_fd;   /* Counts the kills for memory. */
    int entry_fd; /* The file by which a workload comes under the process limit. */
};

/* Sets the limits in the system's cgroups, of either version, and puts this process under the one
 * for memory. It can follow an earlier guest. */
int in_machine_enter_cgroup(const struct in_machine_limits *limits, struct in_machine_cgroup *out,
                            struct error *err);

/* Once /proc is mounted: makes its ways to change the kernel read-only. */
int in_machine_protect_kernel(struct error *err);
