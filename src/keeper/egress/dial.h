/* Reaches a host that the policy has allowed: resolves it once, judges every address, and
 * connects to one that was judged, or asks the operator's proxy to. */
#pragma once

#include "keeper/egress/resolver.h"
#include "policy/policy.h"

struct dial;

struct dial_result {
    int fd; /* Non-blocking, for the receiver to close. -1 on failure. */
    struct ruling failure;
    const char *proxy_fields; /* Not NULL if `fd` is a proxy that awaits plain HTTP. Borrowed. */
};

struct dial_plan {
    struct loop *loop;
    struct resolver *resolver;
    struct endpoint target;
    bool granted; /* By --allow-private: dialled directly, whatever its address. */
    bool tls;
    /* Runs from the loop, once, after the dial has been freed. */
    void (*done)(void *user, const struct dial_result *result);
    void *user;
};

struct dial *dial_start(const struct dial_plan *plan);
void dial_cancel(struct dial *dial);
