/* What the guest's tracer says of a wrapped server. It runs as a workload, so it is all hearsay. */
#pragma once

#include "link/protocol_trace.h"
#include "policy/host.h"

struct trace_event {
    enum trace_message_type type;
    struct bytes text; /* TRACE_STDERR */
    const char *path;  /* TRACE_PATH */
    enum trace_use use;
    struct endpoint target; /* TRACE_CONNECT; only the port for TRACE_LISTEN */
};

/* Returns how much of `input` the next event takes, which points into it: 0 if that is unfinished,
 * and -1 if this is no trace. An event that lacks a field has type 0. */
ssize_t trace_next(struct bytes input, struct trace_event *event);
