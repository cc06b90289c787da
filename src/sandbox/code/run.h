/* Running code as a job. */
#pragma once

#include "sandbox/code/language.h"

struct code_request {
    const struct language *language;
    struct bytes code;
    bool live;         /* Use the sandbox's lasting interpreter, where the language has one. */
    bool find_outputs; /* As in a job_request. */
    uint64_t timeout_ms;
    const struct strings *env; /* Optional: more NAME=VALUE. */
};

/* As jobs_run(). */
int code_run(struct sandbox *sandbox, const struct code_request *request,
             const struct output_view *view, struct outcome *outcome, struct error *err);

/* Stops what is left of a job, even for a call that was cancelled. */
int code_abandon_job(const struct sandbox *sandbox, const char *job_id, struct error *err);

/* Adds what makes a job run one of the shell scripts, with `action` as its first argument. */
void code_script_job(const char *script, const char *action, struct strings *args,
                     struct strings *env);
