/* Tool definitions that the user has accepted. They are kept beside the policy file, as an object
 * from each tool's name to its whole definition. */
#pragma once

#include "front/wrap/server.h"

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
