/* Starts a command under a reaper of its own.
 *
 * The reaper is a subreaper, so everything the command starts stays beneath it, whatever calls
 * setsid() or forks twice. It reports the command's wait status, and exits when none is left. */
#pragma once

#include "guest/guest.h"
#include "guest/users.h"

#define SPAWN_FDS 4 /* stdin, stdout, stderr, and descriptor 3 (or -1). */

struct spawn {
    char **argv;             /* With `shell`, argv[0] is a slot for the shell's name. */
    char **env;              /* Its PATH finds the program. */
    const char *directory;   /* NULL to stay. */
    const struct user *user; /* NULL for the sandbox's usual one. */
    int fds[SPAWN_FDS];      /* Borrowed. */
    bool shell;              /* Run bash, or sh where there is none. */
    bool terminal;           /* fds[0] becomes the controlling terminal. */
    bool tells_pid;          /* The report starts with the command's id, negated. */
    bool for_sudo;           /* The report's reader sends signals for the command, a byte each. */
};

/* Returns the reaper. `*report_fd`, non-blocking, later yields one int: the wait status.
 * A program that cannot be run says so on its stderr and exits with 126 or 127. */
pid_t spawn_start(const struct spawn *spawn, const struct guest_config *config, int *report_fd,
                  struct error *err);

/* The same, with the calling process as the reaper. */
_Noreturn void spawn_become_reaper(const struct spawn *spawn, const struct guest_config *config,
                                   int report_fd);
