/* What a sandbox may reach. policy.h judges by it. */
#pragma once

#include "base/strings.h"

/* In rising order of reach, so that they compare. */
enum network_mode { NETWORK_NONE, NETWORK_WEB, NETWORK_NAT };
extern const char *const network_mode_names[];

/* Among allow_private: a name may lead to the range from which a fake-IP proxy answers DNS. */
#define FAKE_IP_WORD "fake-ip"
#define FAKE_IP_RANGE "198.18.0.0/15"

struct network_policy {
    uint64_t mode; /* enum network_mode */
    struct strings allow_hosts, allow_private, web_ports;
    /* What is read on its way out (inspection.h). */
    struct strings requests;       /* METHOD HOST/PATH */
    struct strings secrets;        /* NAME@HOST,HOST */
    struct strings placeholders;   /* NAME=TEXT, for each of those. */
    struct strings download_hosts; /* Registries to which nothing may be uploaded. */
    /* What a person has answered for this sandbox alone. The first raises its ceiling. */
    struct strings granted_hosts, declined_hosts;
};
