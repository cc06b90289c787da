/* A sandbox's disk is a linked clone: of a snapshot of the base VM, or of a checkpoint, which is a
 * snapshot of an earlier clone. A reset, restore or fork makes a new clone and reverts none, so
 * nothing changes until the record is saved.
 *
 * The record's `box` has: version, vmrun, base, clones_dir, user, password_file, system_memory, and
 * clone, the name of the present one. A snapshot is named CLONE.SNAPSHOT. */
#pragma once

#include "backend/backend.h"
#include "backend/vmware/power.h"
#include "store/store.h"

#define CLONES_BOX_VERSION 1

struct clone {
    struct vmrun vmrun; /* With no login. It and `name` are borrowed from the `box`. */
    const char *name;
    char *folder, *vmx, *serial;
};

/* `box` is a record's, or an entry of the ledger. */
int clone_find(struct clone *clone, const json_t *box, struct error *err);
void clone_fini(struct clone *clone);
#define scoped_clone scoped(clone_fini) struct clone

/* Makes the folder for clones, and returns its real path for the caller to free. */
char *clones_make_folder(const struct settings *settings, struct error *err);

/* As in struct backend. */
int clones_reset(const struct store *store, int dir_fd, struct record *record, struct error *err);
int clones_freeze(const struct store *store, int dir_fd, struct record *record, struct error *err);
int clones_rewind(const struct store *store, int dir_fd, struct record *record,
                  const char *snapshot, struct error *err);
int clones_compact(const struct store *store, int dir_fd, struct record *record, struct error *err);
bool clones_settle(const struct box_spec *spec);
void clones_tidy(const struct box_spec *spec);
int clones_destroy(const struct box_spec *spec, struct error *err);
void clones_sweep(const struct store *store);

/* The clones and snapshots that cubby has made, and who needs them.
 *
 * Each has an entry, a small JSON file in the state directory's vmware/, written before the thing
 * itself is made. A sandbox holds an entry by a hard link in its own folder, so the hold goes with
 * the folder however that ends. An entry also holds its `parent`: a snapshot its clone, and a
 * clone the snapshot that it is linked to. What nothing holds is garbage, and stays so. */

#define LEDGER_FOLDER "vmware"
/* Starts every entry's name. */
#define LEDGER_PREFIX "cubby-"

/* Waits for an entry's lock, which keeps ledger_collect() from it and from its snapshots. */
int ledger_lock(int dir_fd, const char *name, struct error *err);

/* Deletes the thing itself. `parent_goes` says that the parent is garbage too. */
typedef int ledger_remover(const char *name, const json_t *entry, bool parent_goes,
                           struct error *err);
/* Removes garbage, children first. What cannot be removed is tried again next time. */
void ledger_collect(const struct store *store, ledger_remover *remove);
