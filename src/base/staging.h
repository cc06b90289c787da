/* Writing under a hidden name beside the destination, so that a rename can finish the job.
 *
 * Each hidden name is noted in a journal folder first, and the note is locked while in use. What
 * a killed writer left is therefore found and removed by staging_sweep(). */
#pragma once

#include "base/error.h"
#include "base/memory.h"

#define STAGING_PREFIX ".cubby-partial-"

struct staging {
    int dir_fd, journal_fd; /* Borrowed. */
    int note_fd;
    char *name; /* In dir_fd. The caller creates a file or a folder there. */
};

/* Works without a journal (-1), or when the note cannot be written, only with no sweep. */
void staging_init(struct staging *staging, int journal_fd, int dir_fd);

/* Removes whatever still has the hidden name. Safe on a zeroed struct. */
void staging_fini(struct staging *staging);
#define scoped_staging scoped(staging_fini) struct staging

void staging_sweep(int journal_fd);
