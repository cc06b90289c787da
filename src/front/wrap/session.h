/* One run of a wrapped server in its open sandbox. Its messages go to a handler. Its other output,
 * and what it is refused, go to our standard error. */
#pragma once

#include <poll.h>

#include "front/wrap/rpc.h"
#include "front/wrap/server.h"
#include "sandbox/attached.h"

struct wrap_session {
    struct wrap_server *server;
    /* `line` is as the server wrote it. */
    int (*on_message)(void *user, json_t *parsed, struct bytes line, struct error *err);
    void *user;
    bool outline_suffices; /* For a message that is too large to parse whole (rpc.h). */
    bool ended;
    int exit_code;

    struct attached job;
    struct rpc_lines output;
    struct buffer trace;
    bool untraced; /* Its standard error has stopped making sense as a trace. */
    bool mid_line; /* On our standard error. */
    uint64_t network_ms, asked_ms;
};

/* The caller sets the first four members and zeroes the rest. It needs wrap_session_fini(), which
 * kills the server, even if this fails. */
int wrap_session_start(struct wrap_session *session, struct error *err);
void wrap_session_fini(struct wrap_session *session);

#define WRAP_SESSION_FDS_MAX 2

/* Waits for the server, for the caller's `fds` or for `deadline_ms` (0 for none), and handles what
 * came from the server. */
int wrap_session_step(struct wrap_session *session, struct pollfd *fds, size_t count,
                      uint64_t deadline_ms, struct error *err);
