/* The keeper's first process. supervisor.c has the map. */
#pragma once

#include "backend/backend.h"
#include "link/message.h"

/* What it starts with, besides /dev/null as 0 to 2. */
enum {
    READY_FD = 3,
    RUNNING_FD,
    BRIEF_FD /* Only if its policy may inspect. It is for cubby-intercept, and is never read here.
              */
    ,
    KEEPER_FDS
};

/* Written once to READY_FD. */
struct readiness {
    struct error error; /* Its code is 0 on success. */
    struct box_report report;
};

struct supervision {
    const char *state_path, *id;
    const struct record *record; /* Only with KEEPER_FORK: the saved record. */
};

/* Keeps the sandbox until it stops. */
void supervisor_run(const struct supervision *task);

/* Lets go of the front end's terminal, folder and signal settings. */
void supervisor_detach(void);
