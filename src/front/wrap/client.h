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

/* Tool definitions that the user has accepted. They are kept beside the policy file, as an object
 * from each tool's name to its whole definition. */

/* Empty if nothing was accepted yet. NULL on failure. */
json_t *pins_load(const struct wrap_policy *policy, struct error *err);

/* Appends a line for each way in which `tools` differs, and returns how many tools do. Unless the
 * list is `whole`, a tool that it lacks is no difference. */
size_t pins_compare(json_t *pins, const json_t *tools, bool whole, struct strings *lines);

/* Shows the difference, says how to accept it, and logs that the server is held. */
void pins_report_held(const struct wrap_server *server, const struct strings *lines);

/* Runs the server once in its open sandbox, and fails unless its tools are the pinned ones. */
int pins_verify(struct wrap_server *server, json_t *pins, struct error *err);

/* The same, but prints the difference and pins what the server has now. */
int pins_accept(struct wrap_server *server, struct error *err);
