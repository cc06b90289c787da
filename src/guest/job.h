/* A job: one command, everything it starts, and its output. It outlives the call that made it.
 *
 * A job ends when its command does. What the command left in the background lives on, still
 * writing to the job's output, until it exits or the job is stopped. */
#pragma once

#include "guest/artifacts.h"
#include "guest/census.h"
#include "guest/input.h"
#include "guest/output.h"
#include "guest/spawn.h"
#include "link/protocol.h"

struct job_listener {
    LIST_ENTRY(job_listener) entry;
    /* Runs on new output, at the end, and when the last process is gone. It may remove this
     * listener, but no other. */
    void (*changed)(void *user);
    void *user;
};

struct job_stream {
    struct job *job;
    int fd; /* -1 at its end. */
    struct watch *watch;
    struct output output;
    uint64_t seen; /* How far its caller has looked. */
};

struct job {
    TAILQ_ENTRY(job) entry;
    struct guest *guest;
    char id[JOB_ID_MAX + 1];
    char *command; /* To show to a person, or NULL. */
    enum job_status status;
    int exit_code;
    int signal; /* That ended its command, or 0. */
    pid_t pid;  /* Of its command, once a reaper that was asked to has told it. */
    enum limit limit;
    const char *note; /* A constant sentence for the outcome, or NULL. */
    uint64_t started_ms, ended_ms;
    struct job_stream streams[STREAM_COUNT];
    struct input input;
    uint64_t spoke_ms; /* When it last wrote, or was given input. */
    LIST_HEAD(, job_listener) listeners;
    /* While set, output goes here as JOB_OUTPUT, at the channel's pace, instead of being kept. */
    struct channel *attached;
    bool spent; /* Its whole outcome was delivered, so it is the first to be forgotten. */

    pid_t reaper; /* As in census.h: the reaper, CENSUS_ORPHANS, or 0 once no process is left. */
    int report_fd;
    struct watch *report_watch;
    struct timer *deadline, *killer, *drain;
    bool command_ended, stopping, stopped_early, drained;
    uint64_t late_bytes; /* Read since the command ended. */

    /* For a job that runs code. */
    struct artifacts artifacts;
    struct interpreter *interpreter; /* The one that it holds or is queued for, or NULL. */
    unsigned interpreter_news;
    struct buffer value;

    /* For pressure.c and the outcome. */
    uint64_t oom_kills_before, net_activity_before;
    struct written written_before;
    bool had_company;
};

struct job_plan {
    const char *id;
    struct spawn spawn;
    int output_fds[STREAM_COUNT]; /* The reading ends, or -1. Taken if the job starts. */
    uint64_t timeout_ms;          /* 0 for none. */
    bool makes_artifacts;
    struct timespec outputs_since; /* These two are for artifacts_find_outputs(). */
    const char *home;
};

/* NULL on failure. The guest owns the job, which stays valid while it runs or has a listener. */
struct job *job_start(struct guest *guest, struct job_plan *plan, struct error *err);

/* The steps of job_start(), for a job that may have to wait for its processes. */
struct job *job_new(struct guest *guest, const char *id, uint64_t timeout_ms);
int job_spawn(struct job *job, struct job_plan *plan, struct error *err);
/* Instead of spawning: takes the processes and streams that the ended job `from` left. */
void job_take_over(struct job *job, struct job *from);
/* Ends a job now, with the output written so far, whatever its processes go on to do. */
void job_finish(struct job *job, int exit_code);

struct job *job_find(struct guest *guest, const char *id);
size_t job_count_running(const struct guest *guest);
/* A set of enum live. */
unsigned job_live_set(const struct guest *guest);

/* Sends SIGTERM to every process of the job, and SIGKILL after `grace_ms`. `limit` is why.
 * A live interpreter is interrupted instead, unless it is over a limit other than time. */
void job_stop(struct job *job, enum limit limit, uint64_t grace_ms);
/* The same, sparing no interpreter. */
void job_kill(struct job *job, enum limit limit, uint64_t grace_ms);

/* To every process of the job. */
void job_signal(const struct job *job, int signal);

/* Gives its terminal, if it has one, the message's FIELD_ROWS and FIELD_COLUMNS. */
void job_resize(const struct job *job, const struct message *message);

/* Attaches a channel or NULL. Call it again when the channel's room has changed. */
void job_attach(struct job *job, struct channel *channel);

/* For every child that the guest reaps. */
void job_child_ended(struct guest *guest, pid_t pid, int status);

/* Fails if the sandbox has too many jobs. Otherwise forgets old ones as needed. */
int job_make_room(struct guest *guest, struct error *err);

/* job_outcome.c */

/* Which part of the output a reply holds. */
struct job_view {
    size_t max_bytes;
    bool collapses;
    bool paged[STREAM_COUNT]; /* Unbroken, instead of the head and the tail. */
    uint64_t offset[STREAM_COUNT];
    bool looks;           /* It moves `seen`. */
    bool awaits, awaited; /* A text or a port was waited for, and came. */
};
struct job_view job_view_from(const struct message *request);
/* Sends a JOB_OUTCOME. True if it held everything that there will ever be. */
bool job_send_outcome(struct job *job, const struct job_view *view, struct channel *channel);

/* job_wait.c: takes the channel of the request that started the job, and answers it at the job's
 * end or after its FIELD_WAIT_MS. A caller that hangs up first cancels the job. */
void job_wait_for_end(struct job *job, struct channel *channel, const struct message *request);

/* job_attached.c: takes the channel, and streams the job over it until it ends. */
void job_serve_attached(struct job *job, struct channel *channel);
