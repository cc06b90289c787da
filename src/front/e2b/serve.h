/* E2B's API, over the sandbox API. docs/reference/e2b.md says what it has. */
#pragma once

#include "sandbox/sandbox.h"

struct e2b_plan {
    struct context *context;
    const char *address;
    const char *key; /* Optional: the only one, in place of the settings' tokens. */
    int stop_fd;
    void (*listening)(void *user, const char *url);
    void *user;
};

/* Serves until `stop_fd` is readable. Then it stores the paused sandboxes, and ends the others.
 * Returns 1 if some thread did not end, so that the process must exit with no more ado. */
int e2b_serve(const struct e2b_plan *plan, struct error *err);
