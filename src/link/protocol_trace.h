/* What `cubby-guest trace` writes on its standard error: a stream of these messages.
 * It runs as a workload, so all of it is hearsay. */
#pragma once

#include "link/protocol.h"

enum trace_message_type {
    TRACE_STDERR = 160,  /* FIELD_DATA: what the program wrote there. */
    TRACE_PATH = 161,    /* FIELD_PATH, absolute, and FIELD_TRACE_USE. */
    TRACE_NETWORK = 162, /* It made an internet socket, so the keeper may have refusals. */
    TRACE_CONNECT = 163, /* FIELD_HOST and FIELD_PORT: an address that nothing in the box has. */
    TRACE_LISTEN = 164,  /* FIELD_PORT: it bound a socket to this port. */
};

enum trace_field_tag { FIELD_TRACE_USE = 160 };

enum trace_use {
    TRACE_MISSING = 1, /* It looked for this, and the box has nothing there. */
    TRACE_HOLLOW = 2,  /* It opened a folder or an empty file, which may only stand in for one. */
    TRACE_CHANGE = 3,  /* It tried to write this file. */
    TRACE_ENTRY = 4,   /* It tried to create, rename or remove this. */
    TRACE_WATCH = 5,   /* It asked for events from this. */
};

#define TRACE_MESSAGE_MAX (128 * KIB)
