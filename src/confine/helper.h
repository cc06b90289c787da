/* Work on what a sandbox or an image made, in a confined process. A helper starts by exec, so it
 * has none of its caller's memory. It has no environment, can make no socket, run no program and
 * signal nobody, and can open only the folders that it is given. Its replies are not trusted. */
#pragma once

#include "base/program.h"
#include "confine/idmap.h"
#include "link/protocol.h"
#include "link/wire.h"

struct helper_file {
    int fd;
    enum { HELPER_USE /* Only the descriptor itself. */, HELPER_READ, HELPER_WRITE } access;
};

struct helper_plan {
    const char *job;
    const char *program; /* One of cubby's others, or NULL for this one. */
    /* Optional: it is that sandbox's root, and so can read and remove whatever the sandbox could.
     */
    const struct idmap *ids;
    const struct helper_file *files;
    size_t file_count;
    const struct buffer *request; /* Optional: a message. */
    const int *cancel_fd;         /* Optional. */
};

struct helper {
    struct program program;
    struct wire wire;
};

#define HELPER_NONE ((struct helper){ PROGRAM_NONE, WIRE_CLOSED })
/* Kills it, and leaves HELPER_NONE. It also dies with the thread that started it. */
void helper_fini(struct helper *helper);
#define scoped_helper scoped(helper_fini) struct helper

int helper_start(const struct helper_plan *plan, struct helper *helper, struct error *err);
/* Waits for its next message. The last is a MESSAGE_OK, or the failure of its work. */
int helper_receive(struct helper *helper, struct message *out, struct error *err);
/* Both, for a job that has nothing to say. */
int helper_run(const struct helper_plan *plan, struct error *err);

/* Removes a folder that belongs to the sandbox's root, with all that is in it. */
int helper_remove(const struct idmap *ids, int dir_fd, const char *name, struct error *err);

/* In the helper. */

struct helper_task {
    int *fds; /* In the plan's order. */
    size_t fd_count;
    struct message request;
    struct wire wire;
    struct buffer reply; /* A MESSAGE_OK to add to. */
};

struct helper_job {
    const char *name;
    int (*work)(struct helper_task *task, struct error *err);
    /* Optional. Runs before the confinement, so it must touch nothing that a sandbox made. */
    int (*prepare)(struct helper_task *task, struct error *err);
};

extern const struct helper_job helper_job_remove;

/* For main(). If this process was started as a helper, does one of `jobs`, and exits. */
void helper_serve(int argc, char **argv, const struct helper_job *const *jobs);
#define HELPER_JOBS(...) ((const struct helper_job *const[]){ __VA_ARGS__, NULL })
