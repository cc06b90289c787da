/* What a sandbox may reach. policy.h judges by it. */
#pragma once

#include "base/strings.h"

/* In rising order of reach, so that they compare. */
enum network_mode { NETWORK_NONE, NETWORK_WEB, NETWORK_NAT };
extern const char *const network_mode_names[];

struct network_policy {
    uint64_t mode; /* enum network_mode */
    struct strings allow_hosts, allow_private, web_ports;
};
