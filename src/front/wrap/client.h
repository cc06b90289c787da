/* cubby as a wrapped server's client, for proving a policy and for pinning tools. */
#pragma once

#include "front/wrap/server.h"

/* What one visit found. A part that was not reached is NULL. */
struct wrap_visit {
    json_t *server_info;
    char *protocol;
    json_t *tools;
    json_t *calls; /* { tool, status: "ok", "empty" or "error", bytes, error? } for each. */
    char *problem; /* Why it got no further. */
};

void wrap_visit_fini(struct wrap_visit *visit);
#define scoped_wrap_visit scoped(wrap_visit_fini) struct wrap_visit

/* Starts the server in its open sandbox, lists its tools, makes `calls` (as the policy has them, or
 * NULL) and ends it. What the server gets wrong is the visit's `problem`, and no failure. */
int wrap_visit(struct wrap_server *server, const struct strings *calls, struct wrap_visit *visit,
               struct error *err);
