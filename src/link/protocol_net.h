/* The network's messages and fields. docs/link.md says which go together. */
#pragma once

#include "link/protocol.h"

enum net_message_type {
    /* The first message on a channel that the guest opens. */
    NET_LOOKUP = 100,  /* May this name be reached? */
    NET_CONNECT = 101, /* The rest of the channel is a workload's connection. */

    /* The first message on a channel to the guest. */
    NET_CONFIGURE = 105,
    NET_INBOUND = 106, /* The rest of the channel is a connection to a published port. */

    /* Down the control channel: say so if this job is not running. */
    NET_CHECK_JOB = 110,

    /* A front end's first message to the keeper. */
    KEEPER_NETWORK = 115,
    KEEPER_PUBLISH = 117, /* 116 opened the port to every user, on 127.0.0.1. */

    /* Between the keeper's two processes. */
    NET_AUDIT = 120,
    NET_SWITCH_NAT = 121,     /* Make the box agree with the record. Answered with OK or ERROR. */
    NET_RESOLVER_FILES = 122, /* Answered in kind, with a descriptor of a copy if there is one. */

    /* Inside a FIELD_REFUSAL. */
    NET_REFUSAL = 125,
};

enum net_field_tag {
    FIELD_HOST = 100,
    FIELD_PORT = 101,
    FIELD_BY_PROXY = 102, /* The client names its hosts itself, in proxy requests. */
    FIELD_NETWORK = 103,
    FIELD_ALLOW_HOST = 104,
    FIELD_ALLOW_PRIVATE = 105,
    FIELD_WEB_PORT = 106,
    FIELD_GRANT = 107,
    FIELD_VERDICT = 108,
    FIELD_REFUSAL = 109,
    FIELD_TUNNEL = 110,
    FIELD_NAT = 111,
};

#define NET_STUB_ADDRESS "127.0.0.53"
#define NET_PROXY_PORT 3128
#define NET_NAT_RESOLVER "10.0.2.3"

#define NET_CONNECTIONS_MAX 256 /* Outbound, at once. */
#define NET_INBOUND_MAX 128     /* To published ports, at once. */
#define NET_PUBLISHED_MAX 32
#define NET_PORTS_MAX 64 /* Of --web-ports, and of --allow-private. */
#define NET_HOSTS_MAX 1000
