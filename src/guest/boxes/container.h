/* What the guest and the docker and podman backends agree on.
 *
 *   cubby-guest container install COPY PATH
 *       renames COPY, which is itself, to PATH
 *   cubby-guest container count
 *       prints how many bytes the writable volumes and deleted, open files hold
 *   cubby-guest container serve EXPIRY CAPABILITIES DISK_BYTES
 *       is a container's first process. Commands get the CAPABILITIES bits. DISK_BYTES, unless it
 *       is 0, is the quota that the root must be seen to have. */
#pragma once

#include "base/capability.h"

#define CONTAINER_FOLDER "/.cubby"
#define CONTAINER_GUEST_NAME "cubby-guest"
#define CONTAINER_GUEST CONTAINER_FOLDER "/" CONTAINER_GUEST_NAME
/* The guest stops jobs and listens on the ports of web mode, whatever commands may do. */
#define CONTAINER_GUEST_CAPS (CAPS_GUEST_ONLY | CAP_BIT(KILL) | CAP_BIT(NET_BIND_SERVICE))
/* Only until it has made its folders: an image's root may not be writable by its owner. */
#define CONTAINER_SETUP_CAPS CAP_BIT(DAC_OVERRIDE)
/* The first byte on stdout, once the container has been found fit. The link follows it. */
#define CONTAINER_GREETING '\006'

/* Keeps the guest able to fork when a workload has filled the cgroup's process limit, in a box
 * where RLIMIT_NPROC does not bind because commands run as the kernel's own root. */

/* The box's limit should be this much over the sandbox's. */
#define SPARE_SLOTS 16
