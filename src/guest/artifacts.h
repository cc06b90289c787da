/* The pictures and pages that code made: those in its job's own folder, where the runners put
 * plots, and those that it wrote at the top of the workspace. In a one-off, any other file
 * that a job wrote counts too, since it would otherwise be deleted unseen. */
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
    struct timespec outputs_since; /* If not zero, every file that changed since then counts. */
    bool more_outputs;             /* Than `others` lists. */
    struct strings plots, others;
};

void artifacts_begin(struct artifacts *artifacts);
/* Fills in `plots` and `others`, in order of name. */
void artifacts_collect(struct artifacts *artifacts, const char *job_id);
void artifacts_fini(struct artifacts *artifacts);

/* Also what is written from `since` on, there and in `home` and /tmp. A zero time asks for none. */
void artifacts_find_outputs(struct artifacts *artifacts, struct timespec since, const char *home);
