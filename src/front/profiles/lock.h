/* Named locks, for what the other server does one at a time. Each is held
 * against every thread and process that shares the state directory. A crash gives it up. */
#pragma once

#include "sandbox/sandbox.h"

void named_unlock(int *lock);
#define scoped_named_lock scoped(named_unlock) int

/* Waits for the lock, until the call is cancelled. Returns what named_unlock() takes. */
int named_lock(const struct caller *caller, const char *purpose, const char *name,
               struct error *err);
bool named_lock_is_held(const struct caller *caller, const char *purpose, const char *name);
