/* Explains what a wrapped server tried and could not reach: on standard error, in the audit log,
 * and in `server->denials`, whose items docs/reference/wrap.md describes. Each is reported once.
 *
 * Only the keeper's word on hosts can be trusted. The rest comes from inside the box, so it leads
 * to nothing but text. */
#pragma once

#include "front/wrap/server.h"
#include "sandbox/trace.h"

/* A reserved name for testing the sandbox, which is never reported as the server's attempt. */
#define DENIALS_TEST_HOST "cubby-check.example"

/* Whether a write to `path` lands in a folder of the sandbox's own that looks like the host's. */
bool denials_strands(const struct wrap_server *server, const char *path);

/* Takes an event about a path or a port, and passes over whatever no grant would have changed. */
void denials_from_trace(struct wrap_server *server, const struct trace_event *event);

/* A withdrawn grant leaves an empty folder in the private home, which a server that only looks at
 * it takes for the real one. Reports those that the server's command line names. */
void denials_from_home(struct wrap_server *server, int home_fd);

/* Asks the keeper what it refused since `since_ms`, and returns the time to give next. */
uint64_t denials_from_keeper(struct wrap_server *server, uint64_t since_ms);

/* Whether the keeper has refused `host` since then. It reports nothing. */
bool denials_keeper_refused(struct wrap_server *server, const char *host, uint64_t since_ms);
