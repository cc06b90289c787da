/* What a box calls itself, and where it looks names up. Backends and the guest must agree. */
#pragma once

#include "link/protocol.h"

#define BOX_HOSTNAME "sandbox"
#define BOX_HOST_ADDRESS "127.0.1.1"

/* Lines of /etc/hosts and /etc/resolv.conf. */
#define BOX_HOSTS_LOCAL "127.0.0.1 localhost\n::1 localhost\n"
/* With a domain, from which git makes up an address for somebody who has set none. */
#define BOX_HOSTS_OWN BOX_HOST_ADDRESS " " BOX_HOSTNAME ".localdomain " BOX_HOSTNAME "\n"
#define BOX_RESOLVER "nameserver " NET_STUB_ADDRESS "\n"

/* The guest's own program, which is also sudo, su and runuser. */
#define BOX_GUEST "/dev/.cubby-guest"
#define BOX_GUEST_NAMES "sudo", "su", "runuser"
#define BOX_GUEST_BYTES_MAX (64 * MIB)
/* The host image has a copy of it, which saves making one at each start, and those links. */
#define BOX_HOST_GUEST "/.cubby/guest"
#define BOX_HOST_PROGRAMS "/.cubby/bin"
