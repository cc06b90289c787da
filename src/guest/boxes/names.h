/* What a box calls itself, and where it looks names up. Backends and the guest must agree. */
#pragma once

#include "link/protocol.h"

#define BOX_HOSTNAME "sandbox"
#define BOX_HOST_ADDRESS "127.0.1.1"

/* Lines of /etc/hosts and /etc/resolv.conf. */
#define BOX_HOSTS_LOCAL "127.0.0.1 localhost\n::1 localhost\n"
#define BOX_HOSTS_OWN BOX_HOST_ADDRESS " " BOX_HOSTNAME "\n"
#define BOX_RESOLVER "nameserver " NET_STUB_ADDRESS "\n"
