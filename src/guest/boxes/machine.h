/* The file systems of a virtual machine, in the order that init (machine.c) mounts them. */
#pragma once

#include "base/error.h"
#include "link/machine.h"

#define MACHINE_DISK "/dev/vda"
#define MACHINE_ROOT "/disk"
/* The guest and its workloads share the memory limit. Only workloads have the process limit. */
#define MACHINE_CGROUP "/cgroup/box"
/* From the disk's root: the one file of it that shows, by which a workload joins. */
#define MACHINE_CGROUP_ENTRY "/sys/fs/cgroup/cgroup.procs"

/* Its last step: /proc, /sys and /dev. `entry_fd` is the file to show as MACHINE_CGROUP_ENTRY. */
int machine_furnish_root(uint64_t memory_bytes, int entry_fd, struct error *err);
