/* The way back from each of a sandbox's applies. It is kept outside the sandbox, and outlives it.
 */
#pragma once

#include "storage/project/changes.h"
#include "store/store.h"

/* Writes `changes` to the host, having first saved the way back. On failure it takes that way, so
 * that nothing has changed. After a crash, undo_last() does. */
int undo_write_reversibly(const struct box_spec *spec, struct changes *changes, struct error *err);

struct undo_request {
    bool dry_run;
    /* Optional. Sees what is about to be done, with the locks held. A failure stops it. */
    int (*confirm)(const void *user, const struct changes *reversal, struct error *err);
    const void *user;
};

/* Takes back the newest apply that is left, keeping later edits, and returns how many are left
 * then. A conflict with such an edit changes nothing. `reversal` gets what was done. The sandbox
 * may be gone; if it is not, this takes its lock, and those changes are its own again. */
int undo_last(const struct store *store, const char *id, struct undo_request request,
              struct changes *reversal, struct error *err);
