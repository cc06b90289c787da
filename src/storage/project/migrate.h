/* A sandbox whose record has a project and no base was stored lying over the host's own folder.
 * So was a checkpoint that `checkpoint_bases` has no base for. */
#pragma once

#include "store/store.h"

/* Gives such a locked sandbox the project as it is now for a base, and saves `record`, which is the
 * spec's. Does nothing to any other. */
int migrate_project(const struct box_spec *spec, struct record *record, struct error *err);
