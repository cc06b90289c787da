/* Asks systemd for a delegated scope: the system's manager for root, and otherwise the user's. */
#pragma once

#include <stdint.h>

/* The cgroup in which the scope would be, from the top of the hierarchy. The caller frees it. */
char *scope_slice(void);

/* The name of the scope that this process is about to be moved to, or NULL. The caller frees it. */
char *scope_request(uint64_t deadline_ms);
