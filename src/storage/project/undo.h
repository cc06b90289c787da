/* The way back from each of a sandbox's applies. It is kept outside the sandbox, and outlives it.
 */
#pragma once

#include "storage/project/changes.h"
#include "store/store.h"

/* Writes `changes` to the host, having first saved the way back. On failure it takes that way, so
 * that nothing has changed. After a crash, undo_last() does. */
int undo_write_reversibly(const struct box_spec *spec, struct changes *changes, struct error *err);

/* Takes back the newest apply that is left, keeping later edits, and returns how many are left
 * then. A conflict with such an edit changes nothing. `reversal` gets what was done. The sandbox
 * may be gone; if it is not, this takes its lock, and those changes are its own again. */
int undo_last(const struct store *store, const char *id, bool dry_run, struct changes *reversal,
              struct error *err);
