/* The supervisor's record of what ends in its box, for the next call to report (store/losses.h). */
#pragma once

#include "backend/backend.h"
#include "link/message.h"

struct obituary {
    const struct box_spec *spec;
    uint64_t always; /* What any stop of this box loses. */
    int fd;
};

/* With the worker's CONTROL_READY. It first reports what a box that had no keeper has lost. */
void obituary_begin(struct obituary *obituary, const struct box_spec *spec,
                    const struct backend *backend, const struct message *ready);
/* Takes a CONTROL_LIVE or a CONTROL_KILLED. */
void obituary_follow(struct obituary *obituary, const struct message *news);
/* The box has stopped. */
void obituary_end(const struct obituary *obituary, const char *reason);
