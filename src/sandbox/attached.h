/* A job whose streams pass through the caller while it runs. Only attached_next() blocks. */
#pragma once

#include "sandbox/jobs.h"

struct attached {
    struct sandbox *sandbox;
    struct wire wire;
    struct buffer input; /* What the job has yet to be sent. */
    size_t unacknowledged;
    bool input_ending, input_ended;
    uint64_t began_ms;
};

#define ATTACHED_NONE ((struct attached){ .wire = WIRE_CLOSED })

/* With `terminal`, the job gets one of that size. */
int attached_start(struct attached *job, struct sandbox *sandbox, const struct job_request *request,
                   const struct terminal_size *terminal, struct error *err);
/* Kills the job, if it still runs. */
void attached_fini(struct attached *job);

void attached_write(struct attached *job, struct bytes data);
void attached_end_input(struct attached *job);
void attached_signal(struct attached *job, unsigned number);
void attached_resize(struct attached *job, struct terminal_size size);

/* Poll attached_fd() for input unless attached_has_news(), and then call attached_next(). */
int attached_fd(const struct attached *job);
bool attached_has_news(struct attached *job);
/* For a caller that has waited ATTACHED_CHECK_MS in vain: fails if no news can come. */
#define ATTACHED_CHECK_MS WIRE_CHECK_MS
int attached_check(const struct attached *job, struct error *err);

struct attached_news {
    enum { ATTACHED_NOTHING, ATTACHED_OUTPUT, ATTACHED_ENDED, ATTACHED_LOST } kind;
    int stream;
    struct bytes output; /* Valid until the next call. */
};

/* When the job has ended, or its box was lost, this fills the zeroed `outcome`. */
int attached_next(struct attached *job, struct attached_news *news, struct outcome *outcome,
                  struct error *err);
