/* The few variables that a keeper gets. The rest of the operator's environment often holds API
 * keys, and a keeper outlives its front end and talks to the box. */
#pragma once

#include "backend/backend.h"

/* These two add NAME=VALUE items, from our own environment. */
void environment_for_supervisor(const struct backend *backend, struct strings *env);
/* It drives each backend that the state directory has a sign of. */
void environment_for_sweeper(const struct store *store, struct strings *env);

/* After a fork, these two erase every other variable where it lies. unsetenv() would leave it in
 * memory and in /proc/PID/environ. */
void environment_reduce_to_supervisor(const struct backend *backend);
void environment_reduce_to_worker(void);
