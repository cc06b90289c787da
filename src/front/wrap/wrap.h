/* Runs somebody else's MCP server with the least reach that works. docs/reference/wrap.md is the
 * manual. */
#pragma once

#include "front/wrap/policy.h"
#include "store/settings.h"

struct wrap_request {
    const struct wrap_policy *policy;
    const struct strings *command;
    bool install, update; /* Either stops once the package is there, unless more is asked for. */
    bool accept, check, learn;
    bool as_client;     /* With `learn`: cubby visits the server, instead of relaying a client. */
    const char *record; /* With `check`: a README. */
};

struct wrap_result {
    json_t *report;      /* Of a check, or of learning as the client. See the manual. */
    struct buffer proof; /* The checks, as text. */
    struct buffer proposal;
};

void wrap_result_fini(struct wrap_result *result);

/* `settings` give the limits and the log, and no grant. Returns the exit code: a relayed server's
 * own, or else 1 if a check failed or the server did not list its tools. A program that cannot be
 * found is ENOPKG. */
int wrap_run(const struct settings *settings, const struct wrap_request *request,
             struct wrap_result *result, struct error *err);
