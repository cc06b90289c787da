/* Merging into the host's project the changes that a person has seen, and no others. The caller
 * holds the sandbox's lock. */
#pragma once

#include "storage/project/review.h"

/* Notes that a person was shown these changes. */
int apply_note_shown(const struct box_spec *spec, const struct changes *changes, bool ignored,
                     struct error *err);

struct apply_request {
    struct strings paths; /* Borrowed. As for a scan. */
    bool dry_run;
    enum { CONFLICTS_REFUSE, CONFLICTS_SANDBOX_WINS, CONFLICTS_HOST_WINS } conflicts;
    struct wire *guest; /* As for a scan. */
    /* Optional: what the person agreed to. Nothing else is taken, and no other conflict settled. */
    const struct changes *listed;
};

/* `applied` gets the changes that were written, or would be, and `held` those that wait to be
 * named. `record` is the spec's. It can fail with REASON_NOT_REVIEWED. */
int apply_changes(const struct box_spec *spec, struct record *record,
                  const struct apply_request *request, struct changes *applied,
                  struct changes *held, struct error *err);
