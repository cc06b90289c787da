/* Finds a server's own program and libraries on the host, by looking and never by running it.
 *
 * What is read on the way (links, a "#!" line, pyvenv.cfg) may be the server's own work. So that
 * can only lead to a known interpreter and its libraries, not to a file of its choosing. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/strings.h"

struct wrap_program {
    /* Set by the caller. All are real paths. */
    const char *home;
    const struct strings *writable;   /* In the sandbox that is to run the program. */
    const struct strings *changeable; /* By the server, which for an installer is more. */

    struct strings read;   /* To be shown. */
    struct strings hidden; /* Inside those: the dot files of the program's project. */
    struct strings path;   /* Folders for the PATH. */
    size_t script;         /* Which word of the command is an interpreter's script, or 0. */
};

void wrap_program_fini(struct wrap_program *program);

/* Adds what `name` needs, which is a path or is on our PATH. Returns the path by which the box runs
 * it, for the caller to free. A failure is ENOENT, or EPERM if the server could have changed it. */
char *wrap_program_add(struct wrap_program *program, const char *name, struct error *err);

/* The same for a whole command line, with the script that an interpreter is given. `inside` is what
 * the box runs, and `portable` is `command` as it would work from any folder. */
int wrap_program_add_command(struct wrap_program *program, const struct strings *command,
                             struct strings *inside, struct strings *portable, struct error *err);

/* Finds a program as the user's shell would. */
