/* Named locks, for what the other server does one at a time. Each is held
 * against every thread and process that shares the state directory. A crash gives it up. */
#pragma once

#include "base/error.h"
#include "base/strings.h"
#include "sandbox/sandbox.h"

void named_unlock(int *lock);
#define scoped_named_lock scoped(named_unlock) int

/* Waits for the lock, until the call is cancelled. Returns what named_unlock() takes. */
int named_lock(const struct caller *caller, const char *purpose, const char *name,
               struct error *err);
bool named_lock_is_held(const struct caller *caller, const char *purpose, const char *name);

/* A short list that a profile keeps on the host, as versioned JSON. The caller holds a lock. */

/* A file that is not there is an empty list. */
int memo_load(int dir_fd, const char *name, struct strings *items, struct error *err);
int memo_save(int dir_fd, const char *name, const struct strings *items, struct error *err);
