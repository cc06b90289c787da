/* One run of a wrapped server in its open sandbox. Its messages go to a handler. Its other output,
 * and what it is refused, go to our standard error. */
#pragma once

#include <poll.h>

#include "base/buffer.h"
#include "front/wrap/server.h"
#include "policy/host.h"
#include "sandbox/jobs.h"
#include "store/json.h"

/* Telling MCP's messages from other lines, without changing either. */

#define RPC_LINE_MAX (32 * MIB)

/* A JSON-RPC message or a batch of them, or NULL for anything else. What JavaScript writes and
 * Jansson refuses, such as half of a surrogate pair, is read as U+FFFD. With `strict`, it refuses
 * what would let another reader find other tools in the line, such as a repeated key.
 * Of a line with too many values to parse it gives the outer levels only, or with `strict` NULL. */
json_t *rpc_parse(struct bytes line, bool strict);

/* A batch's messages, or else the one. NULL past the last. */
json_t *rpc_at(json_t *parsed, size_t index);

/* A request's id as a key, equal for ids that JSON takes as equal. The caller frees it. */
char *rpc_id_key(const json_t *id);

struct wrap_session {
    struct wrap_server *server;
    /* `line` is as the server wrote it. */
    int (*on_message)(void *user, json_t *parsed, struct bytes line, struct error *err);
    void *user;
    void (*on_stranded)(void *user, const char *path); /* Optional: see denials_strands(). */
    bool outline_suffices; /* For a message that is too large to parse whole (rpc_parse()). */
    bool ended;
    int exit_code;

    struct attached job;
    struct lines output;
    struct buffer trace;
    bool untraced; /* Its standard error has stopped making sense as a trace. */
    bool mid_line; /* On our standard error. */
    uint64_t network_ms, asked_ms;
};

/* The caller sets the members up to `outline_suffices`, and zeroes the rest. It needs
 * wrap_session_fini(), which kills the server, even if this fails. */
int wrap_session_start(struct wrap_session *session, struct error *err);
void wrap_session_fini(struct wrap_session *session);

#define WRAP_SESSION_FDS_MAX 2

/* Waits for the server, for the caller's `fds` or for `deadline_ms` (0 for none), and handles what
 * came from the server. */
int wrap_session_step(struct wrap_session *session, struct pollfd *fds, size_t count,
                      uint64_t deadline_ms, struct error *err);
