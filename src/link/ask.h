/* What a native box asks of its supervisor, because the box's own filter forbids it. One packet
 * goes each way on a socket that only the guest and its reapers have. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define ASK_FD 5

enum ask_kind {
    /* A user namespace inside the box's, in which the box's root is `uid` and `gid`. Whoever enters
     * it and runs a program has no capability, and still owns the same files. */
    ASK_USER,
    ASK_DISK,
    ASK_PACKAGES, /* Make the host image's /usr writable, for this sandbox alone. */
    /* fallocate() has taken `number` bytes more, which the kernel's counts of writes leave out. */
    ASK_ALLOCATED,
    ASK_UNMOUNT, /* The project's live folder whose device is `number`. */
};

struct ask {
    uint32_t serial, kind, uid, gid;
    uint64_t number;
};

struct ask_answer {
    uint32_t serial;
    uint64_t used_bytes;  /* For ASK_DISK. */
    struct error failure; /* If its code is not 0. */
};
