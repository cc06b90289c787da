/* What a job made: the pictures and pages in its own folder, where the runners put plots, and at
 * the top of the workspace, and if it is asked for, any other file that it wrote. */
#pragma once

#include <time.h>

#include "base/strings.h"

/* Not in the workspace, where a plot would count as a change to the project. */
#define ARTIFACTS_FOLDER "/tmp/artifacts"

/* Zero is a job that is not watched. */
struct artifacts {
    bool watching;
    struct strings before; /* A stamp for each such file that the workspace already had. */
    char *home;
    struct timespec outputs_since;  /* If not zero, every file that changed since then counts. */
    struct strings earlier_outputs; /* Those that had that time when it began. */
    bool more_outputs;              /* Than `others` lists. */
    struct strings plots, others;
};

void artifacts_begin(struct artifacts *artifacts);
/* Fills in `plots` and `others`, in order of name. */
void artifacts_collect(struct artifacts *artifacts, const char *job_id);
void artifacts_fini(struct artifacts *artifacts);

/* Also what is written from `since` on, there and in `home` and /tmp. A zero time asks for none.
 * It comes before artifacts_begin(). */
void artifacts_find_outputs(struct artifacts *artifacts, struct timespec since, const char *home);
