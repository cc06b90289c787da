/* Finds a sandbox's changes by comparing its layers with the host's folder. The cost follows what
 * the sandbox touched, not the size of the project. */
#pragma once

#include "storage/project/changes.h"
#include "store/store.h"

struct scan_options {
    struct strings paths; /* Borrowed. Only these, as paths_add() gives them; all if empty. */
    bool ignored;         /* Also what .gitignore covers. */
    bool first_only;      /* Stop at one change, and keep no bytes. */
};

/* Fails for a sandbox that has no project. */
int scan_check_project(const struct record *record, struct error *err);

/* The caller holds the sandbox's lock. The sandbox may be running. */
int scan_changes(const struct box_spec *spec, const struct scan_options *options,
                 struct changes *changes, struct error *err);

/* 1 if the sandbox has changes to its project that the host lacks, and 0 if it has none or no
 * project. A caller that is about to delete the sandbox treats a failure as 1. */
int review_has_unapplied(const struct box_spec *spec, struct error *err);
