/* Running commands. Each is a job, which goes on after the call if it has not ended.
 * A box that stops beneath a job is an outcome, not a failure. */
#pragma once

#include "sandbox/outcome.h"

struct job_request {
    const char *command;        /* Shell text, or */
    const struct strings *args; /* a program and its arguments. With neither, a shell. */
    struct bytes input;
    const char *directory;             /* NULL for the workspace, where a relative one starts. */
    const struct strings *env;         /* NAME=VALUE */
    uint64_t timeout_ms;               /* 0 for none. */
    const struct strings *grant_hosts; /* Hosts that this job alone may reach. */
    const char *requires;              /* A program that it needs. Without it, ENOPKG. */
    enum code_mode code_mode;          /* For `input` that is code. */
    bool find_outputs;                 /* Its artifacts include the other files that it writes. */
    const char *id; /* For jobs_run(): one that no other job has, or NULL for a random one. */
};

/* Each fills a zeroed outcome. Cancelling jobs_run() kills the job. */
int jobs_run(struct sandbox *sandbox, const struct job_request *request,
             const struct output_view *view, struct outcome *outcome, struct error *err);
int jobs_check(struct sandbox *sandbox, const char *job_id, const struct output_view *view,
               struct outcome *outcome, struct error *err);
/* SIGTERM to every process of the job, then SIGKILL. */
int jobs_stop(struct sandbox *sandbox, const char *job_id, const struct output_view *view,
              struct outcome *outcome, struct error *err);

struct terminal_size {
    unsigned short rows, columns;
};

/* Starts a job whose streams then pass over `wire` as JOB_ messages (docs/link.md), up to its
 * JOB_OUTCOME. Closing the wire kills it. With `terminal`, it gets one of that size. */
int jobs_attach(struct sandbox *sandbox, const struct job_request *request,
                const struct terminal_size *terminal, struct wire *wire, struct error *err);

/* `path`, with a leading ~ as the home folder that commands have. The caller frees it. */
char *jobs_expand_home(const struct sandbox *sandbox, const char *path);

/* The variables that a command would start with, before its own. */
void jobs_environment(const struct sandbox *sandbox, struct strings *env);
