/* Running another program on the host, always with an argument vector. Unless its call says
 * otherwise, it is found on the PATH, has cubby's environment and a session of its own, and dies
 * with the thread that started it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

#define PROGRAM_OUTPUT_MAX (64 * MIB)

/* Our own variable's value, or NULL if it is unset or empty. */
const char *variable_text(const char *name);

/* A list of variables is names with spaces between them. A final * stands for any ending. */
bool variable_is_listed(const char *list, const char *assignment);
/* What the loader and the C runtime read. */
#define RUNTIME_VARIABLES "LD_LIBRARY_PATH TZ ASAN_OPTIONS UBSAN_OPTIONS"

/* From now on no program inherits this variable, unless its call names it. Only before any thread
 * starts. */
void program_withhold(const char *name);

struct program_call {
    const struct strings *argv;
    const struct strings *env; /* Optional: NAME=VALUE to add, or a NAME to remove. */
    struct bytes input;
    uint64_t timeout_ms;
    const int *cancel_fd; /* Optional: once readable, the call fails with ECANCELED. */
    const char *path;     /* Optional: the file to run, whatever argv[0] is. */
    bool system;          /* It is looked for only in the system's own folders. */
    const char *only_env; /* Optional: a list of our variables that it gets, in place of all. */
    bool interactive;     /* It shares our terminal and our stderr, so that it can prompt. */
    bool detached;        /* It outlives us. */
};

struct program {
    pid_t pid;
    int pid_fd;    /* Becomes readable when it has ended. */
    int errors_fd; /* After program_stream(): the first 64 KiB of its stderr. */
};

#define PROGRAM_NONE ((struct program){ .pid_fd = -1, .errors_fd = -1 })

/* Kills it and its group. Does nothing to PROGRAM_NONE, which is what it leaves. */
void program_close(struct program *program);
#define scoped_program scoped(program_close) struct program

/* It gets fds[i] as descriptor i, /dev/null for a -1, and no others. A program that cannot be run
 * is ENOTSUP, with REASON_NO_PROGRAM if it is missing. */
int program_start(const struct program_call *call, const int *fds, int count,
                  struct program *program, struct error *err);
/* Waits without limit. The result is the exit code, or 128 + the signal. */
int program_wait(struct program *program);

struct program_result {
    int status; /* As from program_wait(). */
    struct buffer out, errors;
};

void program_result_fini(struct program_result *result);
#define scoped_program_result scoped(program_result_fini) struct program_result

/* Waits for the program, not for whatever inherits its streams. It fails only if the program cannot
 * be run, or is too slow or says too much, and then it has been killed. */
int program_try(const struct program_call *call, struct program_result *result, struct error *err);
/* The same, and a status other than 0 is ENOTSUP with its last words. `out` may be NULL. */
int program_run(const struct program_call *call, struct buffer *out, struct error *err);

/* Starts a program whose stdin and stdout are one socket, and returns our end. */
int program_stream(const struct program_call *call, struct program *program, struct error *err);
/* Appends the end of its stderr, if it wrote any. */
void program_explain(const struct program *program, struct error *err);
/* Appends ": " and the end of a program's or a machine's words, as one printable line. */
void program_quote(struct bytes said, struct error *err);

/* A file in memory for a program's output. It cannot grow, so the output costs a bounded amount and
 * never blocks, with nobody reading. Fails as a system call does. */
int capture_open(size_t max_bytes);
/* Appends what has been written so far, if `fd` is open. */
void capture_read(int fd, struct buffer *out);

/* One of cubby's other programs: beside this one in a build tree, or in its libexec folder. The
 * caller frees the path. NULL if it is not installed. */
char *program_path(const char *name, struct error *err);
/* Whether `path` is this program, or the cubby that it was. */
bool program_is_ours(const char *path);
/* The path of this program itself, or NULL. */
char *program_self(void);

/* What to run for another copy of `cubby`. It names this very version, even after an upgrade. */
extern const char *own_file;
