/* A shell for a person at a terminal emulator. It is a job, so it outlasts whoever shows it. */
#pragma once

#include "sandbox/jobs.h"

/* The id of the one that runs, for the caller to free, or else NULL. */
int terminal_find(struct sandbox *sandbox, char **job_id, struct error *err);
int terminal_start(struct sandbox *sandbox, struct terminal_size size, uint64_t timeout_ms,
                   char **job_id, struct error *err);

/* A size of zero leaves that as it is. */
int terminal_write(struct sandbox *sandbox, const char *job_id, struct bytes input,
                   struct terminal_size size, struct error *err);

struct terminal_output {
    struct buffer bytes;
    uint64_t next_offset, total;
    bool ended;
};

/* Waits until there is some from `offset` on. */
int terminal_read(struct sandbox *sandbox, const char *job_id, uint64_t offset, uint64_t wait_ms,
                  struct terminal_output *output, struct error *err);
