/* Writing to the host the changes that a person has seen, and no others. */
#pragma once

#include "storage/project/changes.h"
#include "storage/project/review.h"
#include "store/store.h"

/* Notes that a person was shown these changes. The caller holds the sandbox's lock. */
int apply_note_shown(const struct box_spec *spec, const struct changes *changes, bool ignored,
                     struct error *err);

/* Applies the changes at or beneath `paths`, or all. On success `applied` has those that were
 * written, or would be, and `held` those that wait to be named. The caller holds the lock. */
int apply_changes(const struct box_spec *spec, const struct strings *paths, bool dry_run,
                  struct changes *applied, struct changes *held, struct error *err);

/* Takes back the sandbox's last apply, as undo_last() does. The sandbox may be gone; if it is not,
 * this takes its lock. */
int apply_undo(const struct store *store, const char *id, bool dry_run, struct changes *reversal,
               struct error *err);

/* Writing changes to the host's copy of a project, for an apply or for its undoing. */

/* Fails, having written nothing, if something that is to stay is in the way of a change. */
int writer_check(const struct changes *changes, struct error *err);

/* Takes each path from `before` to `after`, one atomic step each, and stops at one that is in
 * neither state. A folder that this empties is removed unless it is among `changes->folders`, where
 * a value of [mode, uid, gid] says how to make it if it is missing. */
int writer_run(const struct changes *changes, const struct store *store, struct error *err);
