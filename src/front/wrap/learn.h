/* Turns what a server was refused into a policy for the user to judge. It grants nothing. */
#pragma once

#include "front/wrap/server.h"

#define LEARN_PROPOSAL_MARK "# Proposed by" /* How one begins. */

/* Appends the present policy and the least that would allow the rest. What looks dangerous to
 * grant is there as a comment. */
void learn_propose(const struct wrap_server *server, struct buffer *out);

/* Writes down how a server is wrapped, so that it can be set up again. */

/* Replaces this server's marked section of a Markdown file, or adds one. The rest is untouched. */
int readme_record(const struct wrap_server *server, const json_t *checks, const char *path,
                  struct error *err);

/* The editing alone: appends `old` to `out`, with `section` between the marks for `name`. */
int readme_splice(const char *name, struct buffer *old, const char *section, struct buffer *out,
                  struct error *err);
