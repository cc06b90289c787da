/* What became of a job, as text that is safe to put in JSON. */
#pragma once

#include "policy/policy.h"
#include "sandbox/sandbox.h"

/* Which output to return, and how long to wait for the job's end first. */
struct output_view {
    uint64_t wait_ms;
    size_t max_bytes; /* For each stream. */
    size_t budget;    /* Optional: the text_weight() of both together, the value and the lists. */
    bool collapses;   /* Unless it is paged, a progress bar shows only its last state. */
    bool paged[STREAM_COUNT]; /* Unbroken from `offset`, instead of the head and the tail. */
    uint64_t offset[STREAM_COUNT];
    /* Optional. The wait also ends once this is in the output, or once this port listens. */
    const char *until;
    unsigned port;
    bool looks; /* The next jobs_input() returns only what comes after this. */
};

struct outcome_stream {
    struct buffer text; /* Valid UTF-8, which may hold NULs. */
    uint64_t total;     /* Bytes that the job has written. */
    uint64_t next_offset;
    bool truncated;
};

struct blocked_connection {
    char *host, *reason;
    unsigned port;    /* 0 for a name lookup. */
    int cause_length; /* Of `reason`, without a remedy that calls one of cubby's own tools. */
};

struct outcome {
    char job_id[JOB_ID_MAX + 1];
    enum job_status status;
    int exit_code;
    int signal; /* That ended it, or 0. */
    enum limit limit;
    uint64_t duration_ms;
    uint64_t age_ms; /* Since the job started. */
    bool leftovers;  /* It ended, but background processes still hold its output. */
    bool used_network;
    bool collapsed; /* Some redraws were left out. */
    struct outcome_stream streams[STREAM_COUNT];
    struct blocked_connection *blocked;
    size_t blocked_count;
    struct strings notes;

    /* Of a job that ran code. */
    struct buffer value;             /* Valid UTF-8. Empty for none. */
    struct strings plots, artifacts; /* Paths in the sandbox. No path is in both. */
};

void outcome_fini(struct outcome *outcome);
#define scoped_outcome scoped(outcome_fini) struct outcome

extern const char *const stream_names[STREAM_COUNT];
extern const char *const job_status_names[JOB_STOPPED + 1];
const char *limit_name(enum limit limit);

void output_view_add(const struct output_view *view, struct buffer *request);

/* Fills in `outcome`, all but its job_id, from a JOB_OUTCOME and from what the keeper saw. */
int outcome_read(struct outcome *outcome, const struct sandbox *sandbox,
                 const struct message *message, const struct output_view *view, struct error *err);

/* The outcome of a job whose box stopped beneath it. */
void outcome_of_lost_box(struct outcome *outcome, const struct sandbox *sandbox,
                         uint64_t duration_ms);

/* What the keeper knows and the guest does not: how full the disk is, and what was refused. */

struct refused_connection {
    struct endpoint target;
    enum verdict verdict;
    const char *why;
};

typedef void refusal_visitor(void *user, const struct refused_connection *refused);

/* Shows `visit` what the keeper has refused since `since_ms`, by clock_now_ms(). Returns 1 if there
 * was more, and -1 if the keeper cannot be asked. */
int findings_refused_since(const struct sandbox *sandbox, uint64_t since_ms, refusal_visitor *visit,
                           void *user);

/* Fails with EDQUOT if writing `bytes` more would take the sandbox over its disk limit, and
 * with ENOSPC if it would take from the host's reserve. */
int findings_check_room(struct sandbox *sandbox, uint64_t bytes, struct error *err);

/* Of a running sandbox: what it may still write, and whether it has published a port. */
int findings_room(const struct sandbox *sandbox, uint64_t *bytes, bool *published,
                  struct error *err);
