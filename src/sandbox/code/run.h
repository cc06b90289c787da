/* Running code as a job. */
#pragma once

#include "sandbox/jobs.h"
#include "sandbox/sandbox.h"

/* The languages that code can be in. One row says how to run, probe and extend each. */

struct registry {
    const char *manager; /* Its name in scripts/install.sh. */
    const char *example; /* Of a library's name. */
    const char *hosts;   /* Separated by spaces. */
    const char *mirrors; /* The variables in which an operator may name other hosts. */
    const char *symbols; /* What a name may hold beside letters and digits. */
    const char *helper;  /* A script that the install needs, or NULL. */
};

/* A script that a runner loads by name. */
struct part {
    const char *name, *text;
};

struct language {
    const char *name;
    const char *aliases; /* Separated by spaces. */
    const char *program; /* If this is on the PATH, the language is there. */
    const char *version_option;
    const char *debian_packages;
    /* With a bootstrap, `program OPTIONS CODE` starts the runner as an interpreter that can stay
     * alive. Without one, scripts/run.sh runs the code. */
    const char *bootstrap_options, *bootstrap;
    const char *runner;       /* A script, or NULL. */
    const struct part *parts; /* NULL, or ends at a NULL name. */
    const struct registry *registry;
    const char *probe; /* Optional: code that prints a version, in place of the option. */
};

extern const struct language languages[]; /* Ends at a NULL name. */

/* By any usual spelling. NULL on failure. */
const struct language *language_find(const char *name, struct error *err);

/* Turns a job's ENOPKG into an error that says how to get the language. Returns its result. */
int language_explain_missing(const struct language *language, const struct sandbox *sandbox,
                             struct error *err);

/* 1 if the sandbox has the language, with `*version` for the caller to free (or NULL); else 0. */
int language_probe(const struct language *language, struct sandbox *sandbox, char **version,
                   struct error *err);

#define NOTEBOOK_RESULTS "/tmp/artifacts/%s/results.jsonl" /* By the job's id. */

struct code_request {
    const struct language *language;
    struct bytes code;
    bool live; /* Use the sandbox's lasting interpreter, where the language has one. */
    const char *interpreter; /* Optional: a name for another such one, with variables of its own. */
    bool find_outputs;       /* As in a job_request. */
    uint64_t timeout_ms;
    const struct strings *env; /* Optional: more NAME=VALUE. */
    const char *job_id;        /* As `id` in a job_request. */
    /* Optional: the code is a cell of a notebook in this folder. Where it is `live`, `env` is for
     * this cell alone, and its values, figures and error go to NOTEBOOK_RESULTS, as lines of JSON.
     */
    const char *notebook;
};

/* As jobs_run(). */
int code_run(struct sandbox *sandbox, const struct code_request *request,
             const struct output_view *view, struct outcome *outcome, struct error *err);

/* Stops what is left of a job, even for a call that was cancelled. */
int code_abandon_job(const struct sandbox *sandbox, const char *job_id, struct error *err);

/* Adds what makes a job run one of the shell scripts, with `action` as its first argument. */
void code_script_job(const char *script, const char *action, struct strings *args,
                     struct strings *env);

/* Bringing plots out of a sandbox, within a budget that every client accepts. */

#define PLOTS_MAX 20
#define PLOTS_BYTES_MAX (600 * KIB) /* 800 KiB in base64. */

/* A client may reject the whole result over one broken picture, as a killed job can leave. */
bool plots_is_whole_png(const struct buffer *data);

/* Calls `show` for each PNG that fits, in order. What is left out gets a note. */
void plots_fetch(struct sandbox *sandbox, const struct strings *paths,
                 void (*show)(void *user, struct bytes png), void *user, struct strings *notes);
