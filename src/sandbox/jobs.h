/* Running commands. Each is a job, which goes on after the call if it has not ended.
 * A box that stops beneath a job is an outcome, not a failure. */
#pragma once

#include "sandbox/outcome.h"

struct terminal_size {
    unsigned short rows, columns;
};

struct job_request {
    const char *command;        /* Shell text, or */
    const struct strings *args; /* a program and its arguments. With neither, a shell. */
    struct bytes input;
    const char *directory;             /* NULL for the workspace, where a relative one starts. */
    const struct strings *env;         /* NAME=VALUE */
    const char *user;                  /* One of user_names, or NULL for the sandbox's own. */
    uint64_t timeout_ms;               /* 0 for none. */
    const struct strings *grant_hosts; /* Hosts that this job alone may reach. */
    const char *requires;              /* A program that it needs. Without it, ENOPKG. */
    enum code_mode code_mode;          /* For `input` that is code. */
    const char *interpreter;           /* For CODE_LIVE: jobs with the same name share one. */
    bool find_outputs;                 /* Its artifacts include the other files that it writes. */
    bool terminal; /* For jobs_run(). `input` is then typed, and all output is stdout. */
    const struct terminal_size *emulator; /* With `terminal`, for terminal.h. */
    bool tells_pid;                       /* For attached_start(). */
    bool keeps_input;                     /* For jobs_input(). */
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

/* SIGKILL at once, to its interpreter too. */
int jobs_kill(struct sandbox *sandbox, const char *job_id, struct error *err);

struct job_input {
    struct bytes text;
    const char
        *keys; /* Optional: combinations such as ctrl+c, between spaces. They follow `text`. */
    bool close;
};

/* Returns the output since the last look, once the job seems to want more input. */
int jobs_input(struct sandbox *sandbox, const char *job_id, const struct job_input *input,
               const struct output_view *view, struct outcome *outcome, struct error *err);

/* `path`, with a leading ~ as the home folder that commands have. The caller frees it. */
char *jobs_expand_home(const struct sandbox *sandbox, const char *path);

/* The variables that a command would start with, before its own. */
void jobs_environment(const struct sandbox *sandbox, struct strings *env);

/* A job whose streams pass through the caller while it runs. Only attached_next() blocks. */

struct attached {
    struct sandbox *sandbox;
    struct wire wire;
    struct buffer input; /* What the job has yet to be sent. */
    size_t unacknowledged;
    bool input_ending, input_ended;
    uint64_t began_ms;
    uint32_t pid; /* In the sandbox. With `tells_pid`, it comes as ATTACHED_NOTHING. */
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

/* Or wait with this, until attached_next() has something to read. */
int attached_await(struct attached *job, struct error *err);

struct attached_news {
    enum { ATTACHED_NOTHING, ATTACHED_OUTPUT, ATTACHED_ENDED, ATTACHED_LOST } kind;
    int stream;
    struct bytes output; /* Valid until the next call. */
};

/* When the job has ended, or its box was lost, this fills the zeroed `outcome`. */
int attached_next(struct attached *job, struct attached_news *news, struct outcome *outcome,
                  struct error *err);
