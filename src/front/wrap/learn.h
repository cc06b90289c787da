/* Turns what a server was refused into a policy for the user to judge. It grants nothing. */
#pragma once

#include "front/wrap/server.h"

#define LEARN_PROPOSAL_MARK "# Proposed by" /* How one begins. */

/* Appends the present policy and the least that would allow the rest. What looks dangerous to
 * grant is there as a comment. */
void learn_propose(const struct wrap_server *server, struct buffer *out);
