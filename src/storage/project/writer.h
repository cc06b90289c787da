/* Writing changes to the host's copy of a project, for an apply or for its undoing. */
#pragma once

#include "storage/project/changes.h"
#include "store/store.h"

/* Fails, having written nothing, if something that is to stay is in the way of a change. */
int writer_check(const struct changes *changes, struct error *err);

/* Takes each path from `target` to `result`, one atomic step each, and stops at one that has
 * changed meanwhile. A folder that this empties is removed unless it is among `changes->folders`,
 * where a value of [mode, uid, gid] says how to make it if it is missing. */
int writer_run(struct changes *changes, const struct store *store, struct error *err);
