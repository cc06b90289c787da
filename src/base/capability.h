/* The capabilities that exist inside a sandbox. They count only within its user namespace. */
#pragma once

#include <linux/capability.h>
#include <stdint.h>

#define CAP_BIT(name) ((uint64_t)1 << CAP_##name)

/* What package managers need in order to install files and to run as another user. */
#define CAPS_WORKLOAD                                                                              \
    (CAP_BIT(CHOWN) | CAP_BIT(DAC_OVERRIDE) | CAP_BIT(FOWNER) | CAP_BIT(FSETID) | CAP_BIT(KILL) |  \
     CAP_BIT(SETGID) | CAP_BIT(SETUID) | CAP_BIT(NET_BIND_SERVICE))

/* To see every process, to route the tunnel's addresses, and to withhold these three from
 * workloads. Having more than a workload is also what stops one from renicing the guest. */
#define CAPS_GUEST_ONLY (CAP_BIT(SYS_PTRACE) | CAP_BIT(NET_ADMIN) | CAP_BIT(SETPCAP))

/* Drops every other capability that the process has. Fails as a system call does. */
int capability_keep_only(uint64_t mask);
/* The same, but the others stay permitted, and so still shield the process from workloads. */
int capability_use_only(uint64_t mask);
/* Takes every other capability out of the bounding set, which is what root has after an exec. It
 * needs SETPCAP unless none is left to take. Fails as a system call does. */
int capability_bound(uint64_t mask);

/* A core dump may be piped to a program of the host's, which has every capability. */
void capability_forbid_core_dumps(void);
