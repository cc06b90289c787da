/* Notices a machine that is out of memory although its kernel kills nothing. With no swap, the
 * kernel can go on for minutes dropping programs' own code and reading it back. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct thrash {
    int stat_fd; /* The cgroup's memory.stat, or -1. */
    uint64_t refaults, reclaimed, since_ms, rose_ms;
};

/* Call it several times a second. Returns the largest process once it is time to kill that, or 0.
 */
pid_t thrash_find_victim(struct thrash *thrash);
