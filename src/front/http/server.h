/* MCP over Streamable HTTP, with /healthz and /metrics. */
#pragma once

#include "front/tools/toolset.h"

struct http_plan {
    struct context *context;
    const struct toolset *toolset;
    const struct strings *only_tools; /* If not empty, no others are offered. */
    const char *address;              /* ADDR:PORT. Port 0 picks a free one. */
    /* Optional: a page to serve at /, with no token needed, and its Content-Security-Policy. */
    const char *page, *page_policy;
    /* Optional: the only token, instead of the token file's. It sees every sandbox. */
    const char *operator_token;
    /* Called once it listens, with a URL that has no path. */
    void (*listening)(void *user, const char *url);
    void *user;
};

/* Serves until a signal asks it to stop, and then lets calls in progress finish. */
int http_serve(const struct http_plan *plan, struct error *err);
