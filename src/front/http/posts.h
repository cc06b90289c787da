/* MCP messages that were POSTed. Each gets a session of its own, so nothing has to be remembered
 * between requests and any replica can take the next. Call these from the loop's thread. */
#pragma once

#include "front/http/peers.h"
#include "front/http/server.h"
#include "front/mcp/revision.h"

/* NULL on failure. */
struct posts *posts_new(const struct http_plan *plan, struct loop *loop, struct metrics *metrics,
                        struct error *err);
/* Only once posts_tick() is false. */
void posts_free(struct posts *posts);

/* Each answers the request, now or later. `tenant` is empty for one who sees every sandbox. */
void posts_receive(struct posts *posts, struct peer *peer, const char *tenant);
void posts_end_session(struct posts *posts, struct peer *peer, const char *tenant);

/* Call several times a second while it returns true: notices hang-ups, and keeps streams alive. */
bool posts_tick(struct posts *posts);

size_t posts_count_calls(const struct posts *posts);

/* Cancels every call, and tells its client that the server is stopping. */
void posts_abandon(struct posts *posts);

/* What HTTP adds to an MCP message: the headers that repeat it, and the status of its response. */

/* MCP-Protocol-Version, Mcp-Method, Mcp-Name and Mcp-Session-Id. Any may be NULL. */
struct envelope {
    const char *version, *method, *name, *session_id;
};

bool envelope_is_modern(const struct envelope *envelope, const json_t *message);

/* For a modern message: an error response, to send with status 400, or NULL if all is well. */
json_t *envelope_check(const struct envelope *envelope, const json_t *message);

/* The revision of a legacy message. */
enum revision envelope_revision(const struct envelope *envelope);
