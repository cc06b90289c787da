/* A sandbox's changes, set against what the host has now. The caller holds the sandbox's lock. */
#pragma once

#include "storage/project/scanner.h"

/* Fails for a sandbox that has no project. */
int review_check_project(const struct record *record, struct error *err);

/* Scans, and fills in all that is known of each change. Those that the host has already go to
 * `settled`, which may be NULL. If the project's folder is missing, `project_fd` stays -1. */
int review_changes(const struct box_spec *spec, const struct scan_options *options,
                   struct changes *changes, struct changes *settled, struct error *err);

/* The work that only a sandbox has. */
struct unapplied {
    struct strings files, commits, checkpoints;
    struct strings
        versions; /* For each file and then each commit: its digest or id, and its name. */
};
void unapplied_fini(struct unapplied *work);
#define scoped_unapplied scoped(unapplied_fini) struct unapplied

/* `guest` is as for a scan. A caller that would delete the sandbox takes a failure for work. */
int review_unapplied(const struct box_spec *spec, struct wire *guest, struct unapplied *work,
                     struct error *err);

static inline bool unapplied_in_files(const struct unapplied *work)
{
    return work->files.count || work->commits.count;
}

static inline bool unapplied_any(const struct unapplied *work)
{
    return unapplied_in_files(work) || work->checkpoints.count;
}

/* "changes to 'a', 'b'; commits on 'HEAD'", safe to print. The caller frees it. */
char *unapplied_describe(const struct unapplied *work);

/* Adds to `rest` the files and commits that `other` lacks, or has in another version. */
void unapplied_subtract(const struct unapplied *work, const struct unapplied *other,
                        struct unapplied *rest);

/* After an apply or a fetch, earlier checkpoints no longer count as work. */
void review_release_checkpoints(struct record *record);
