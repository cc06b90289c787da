/* What sets a workload apart from the guest: fewer capabilities, limits, and first place in the
 * queue when memory runs out. Functions without an `err` fail as system calls do. */
#pragma once

#include "base/strings.h"
#include "guest/guest.h"

/* Once, in the guest: makes sure that no exec can regain the guest's own capabilities. */
int workload_prepare(const char *cgroup);

/* /dev/null, to borrow, as it was before any workload ran. In a container one can put a link
 * there, which the guest would follow with its own rights. */
int workload_null(void);

/* In a child, before it touches anything that the sandbox can write. Safe after vfork(). */
int workload_enter(const struct guest_config *config);

/* The part of that which limits how many processes this one can start. */
int workload_limit_processes(const struct guest_config *config);

/* Adds the variables that the guest has and `env` lacks. In a container they are the image's. */
void workload_inherit_environment(struct strings *env);

/* For a box whose system call filter is an engine's. From now on no process may change another's
 * resource limits, as a workload otherwise could the guest's, having its user id. */
int workload_forbid_prlimit(struct error *err);

/* Applies link/restrict.h's variables to this process, which is about to become a command. It
 * allocates nothing, and fails as a system call does. */
int restrict_self(void);
