/* The commands of a template: those that build it, and those that start a sandbox of it. */
#pragma once

#include "front/e2b/api.h"

struct steps {
    struct sandbox *sandbox;
    json_t *facts;      /* Steps set `user` and `directory`. */
    struct strings env; /* What they have set. */
    void (*log)(void *user, const char *line);
    void *user;
    bool has_user; /* `user` gets its account and its home from its first command. */
};

/* `archive_fd` is a COPY's upload, or -1. */
int steps_run(struct steps *steps, const json_t *step, int archive_fd, struct error *err);

/* Starts the facts' `startCmd`, and waits until their `readyCmd` succeeds. */
int steps_start(struct sandbox *sandbox, const json_t *facts, struct error *err);
