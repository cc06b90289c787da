/* The way back from a sandbox's last apply. It is kept outside the sandbox, and outlives it. */
#pragma once

#include "storage/project/changes.h"
#include "store/store.h"

/* Writes `changes` to the host, having first saved the way back. On failure it takes that way, so
 * that nothing has changed. After a crash, undo_last() does. */
int undo_write_reversibly(const struct store *store, const struct record *record,
                          const struct changes *changes, struct error *err);

/* Refuses, changing nothing, if a file has been edited since. `reversal` gets what was done. */
int undo_last(const struct store *store, const char *id, bool dry_run, struct changes *reversal,
              struct error *err);
