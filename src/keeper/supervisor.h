/* The keeper's first process. supervisor.c has the map. */
#pragma once

#include "backend/backend.h"
#include "link/message.h"

/* What it starts with, besides /dev/null as 0 to 2. */
enum { READY_FD = 3, RUNNING_FD = 4, KEEPER_FDS = 5 };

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

/* What the supervisor does for the worker's network, because the worker is confined. */

struct log_budget {
    uint64_t paid_until_ms, omitted;
};

/* Zero to begin with. */
struct network_log {
    struct log_budget reached, others;
};

/* The supervisor's record of what ends in its box, for the next call to report (store/losses.h). */

struct loss_log {
    const struct box_spec *spec;
    uint64_t always; /* What any stop of this box loses. */
    int fd;
};
