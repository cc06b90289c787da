/* A box's cgroups, always beneath the ones that cubby itself runs in. Each controller is optional:
 * the box makes do without those that this user cannot have. */
#pragma once

#include "store/record.h"

struct cgroup {
    bool memory, pids, cpu; /* Which limits are in force. */
    int unified_fd;         /* Version 2: the folder, for CLONE_INTO_CGROUP. Otherwise -1. */
    int task_fds[3];        /* Version 1: the `tasks` files, or -1. */
    int oom_fd;             /* The file with an "oom_kill" line, or -1. */
};

#define CGROUP_NONE ((struct cgroup){ .unified_fd = -1, .task_fds = { -1, -1, -1 }, .oom_fd = -1 })

/* The folders are noted in the sandbox's folder before they are made, for cgroup_remove(). */
int cgroup_create(struct cgroup *cgroup, const struct limits *limits, int dir_fd,
                  struct error *err);
/* In the box's first process, unless it was born there. */
int cgroup_join(const struct cgroup *cgroup, struct error *err);
uint64_t cgroup_oom_kills(const struct cgroup *cgroup);
void cgroup_fini(struct cgroup *cgroup);

/* Waits briefly for the last processes to go. */
void cgroup_remove(int dir_fd);
