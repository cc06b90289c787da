/* What can be done with a sandbox's project, on any backend. The sandbox is locked. One whose
 * project was sent is started if need be, since only its guest can read its files. */
#pragma once

#include "sandbox/sandbox.h"
#include "storage/project/apply.h"

/* As review_changes(), apply_changes() and review_unapplied(). */
int project_review(struct sandbox *sandbox, struct scan_options options, struct changes *changes,
                   struct error *err);
int project_apply(struct sandbox *sandbox, struct apply_request request, struct changes *applied,
                  struct changes *held, struct error *err);
int project_unapplied(struct sandbox *sandbox, struct unapplied *work, struct error *err);

/* Adds to a listing what each sandbox holds, where that can be told without waiting or starting it.
 */
void project_examine_all(const struct caller *caller, struct sandbox_listing *listing);

/* fetch.c: brings its commits and tags to the host's repositories, and adds a name for each ref. */
int project_fetch(struct sandbox *sandbox, struct strings *fetched, struct error *err);

/* For this folder and the one above */

/* Migrates it, or sends its project, if that has not been done. Fails if it has no project. */
int project_prepare(struct sandbox *sandbox, struct error *err);
/* After a restore: what was applied since the checkpoint is common to both sides. */
int project_absorb_settled(struct sandbox *sandbox, struct error *err);
/* Opens a GUEST_PROJECT channel. */
int project_connect(struct sandbox *sandbox, struct wire *guest, struct error *err);
