/* Slows fallocate() to a pace that the keeper's disk watch can follow. Left alone, it takes any
 * amount of space in no time. The caller waits while its reaper allocates the range in steps, and
 * the call itself then finds the space there. */
#pragma once

#include "guest/notify.h"

/* In the guest, before its first job: all reapers share one pace. Fails as a system call does. */
int allocate_prepare(void);

/* In a reaper, for a call that `listener` holds. Returns an errno to refuse it with, or 0. */
int allocate_in_steps(int listener, const struct seccomp_notif *call, uint64_t limit_bytes);

/* True if that reaper is the one that last allocated, and did so just now. */
bool allocate_is_busy(pid_t reaper);

/* All that has been allocated in the box. The kernel counts none of it as written. */
uint64_t allocate_total_bytes(void);
