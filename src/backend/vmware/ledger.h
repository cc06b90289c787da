/* The clones and snapshots that cubby has made, and who needs them.
 *
 * Each has an entry, a small JSON file in the state directory's vmware/, written before the thing
 * itself is made. A sandbox holds an entry by a hard link in its own folder, so the hold goes with
 * the folder however that ends. An entry also holds its `parent`: a snapshot its clone, and a
 * clone the snapshot that it is linked to. What nothing holds is rubbish, and stays so. */
#pragma once

#include "store/store.h"

#define LEDGER_FOLDER "vmware"
/* Starts every entry's name. */
#define LEDGER_PREFIX "cubby-"

/* Adds an entry that the sandbox holds. */
int ledger_enter(const struct store *store, int dir_fd, const char *name, json_t *entry,
                 struct error *err);
/* Lets go of all but `kept`. True if there was anything else. */
bool ledger_let_go(int dir_fd, const struct strings *kept);
/* Waits for an entry's lock, which keeps ledger_collect() from it and from its snapshots. */
int ledger_lock(int dir_fd, const char *name, struct error *err);

/* Deletes the thing itself. `parent_goes` says that the parent is rubbish too. */
typedef int ledger_remover(const char *name, const json_t *entry, bool parent_goes,
                           struct error *err);
/* Removes rubbish, children first. What cannot be removed is tried again next time. */
void ledger_collect(const struct store *store, ledger_remover *remove);
