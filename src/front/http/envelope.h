/* What HTTP adds to an MCP message: the headers that repeat it, and the status of its response. */
#pragma once

#include "front/mcp/revision.h"

/* MCP-Protocol-Version, Mcp-Method, Mcp-Name and Mcp-Session-Id. Any may be NULL. */
struct envelope {
    const char *version, *method, *name, *session_id;
};

bool envelope_is_modern(const struct envelope *envelope, const json_t *message);

/* For a modern message: an error response, to send with status 400, or NULL if all is well. */
json_t *envelope_check(const struct envelope *envelope, const json_t *message);

/* The revision of a legacy message. */
enum revision envelope_revision(const struct envelope *envelope);

/* An id for the session that `initialize` opens, for the caller to free. It spells out the
 * revision, so that no process has to remember anything. */
char *envelope_new_session_id(const char *version);

int envelope_status(const json_t *response, bool modern);
