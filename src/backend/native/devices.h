/* A box's /dev, its /proc, and the little of /sys that it gets. They tell its own size, not the
 * host's, since runtimes choose their heaps and their thread counts by that. */
#pragma once

#include "store/record.h"

struct devices_plan {
    int root_fd, scratch_fd;
    int ask_fd; /* The supervisor gets the box's /proc/meminfo over this, to keep it current. */
    const struct limits *limits;
};

int devices_mount(const struct devices_plan *plan, struct error *err);

/* Fails as a system call does. */
int devices_write_meminfo(int fd, uint64_t limit_bytes, uint64_t used_bytes);
