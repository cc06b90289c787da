/* Commits that were fetched, and that the host has since merged, are common to both sides. */
#pragma once

#include "link/wire.h"
#include "store/store.h"

/* Moves the ancestor of a locked sandbox up to the newest commit that its HEAD and the host's
 * share, in the top repository. `record` is the spec's, and `guest` is as for a scan. */
int merged_absorb(const struct box_spec *spec, struct record *record, struct wire *guest,
                  struct error *err);
