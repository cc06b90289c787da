/* The comparison of a sandbox's files with its ancestor. It runs in a confined helper with a limit
 * on its time, since the bytes are the sandbox's. Its cost follows what the sandbox touched, not
 * the size of the project, unless the files must be asked of a guest. */
#pragma once

#include "confine/helper.h"
#include "storage/project/changes.h"
#include "store/store.h"

#define SCAN_MAX_MS (5 * MINUTE_MS)

struct scan_options {
    struct strings paths; /* Borrowed. Only these, as paths_add() gives them; all if empty. */
    bool ignored;         /* Also what .gitignore covers. */
    struct wire *guest;   /* A GUEST_PROJECT channel, if the project was sent. */
    bool heads; /* A HEAD is among the commits even if the ancestor has it under another name. */
};

/* Fills in each change's `before` and `after`, the omissions and the commits. The caller holds the
 * sandbox's lock. The sandbox may be running. */
int scan_changes(const struct box_spec *spec, const struct scan_options *options,
                 struct changes *changes, struct error *err);

/* Between that and its helper. The layers follow the descriptors: the sandbox's, then the
 * ancestor's. */
extern const struct helper_job helper_job_scan;
enum { SCAN_SPOOL, SCAN_GUEST, SCAN_FACTS, SCAN_LAYERS };
enum { SCAN_TRACKED = CHANGES_END + 1 }; /* A question: what the host's git tracks in a folder. */
enum {
    FIELD_IGNORED = 220,
    FIELD_HEADS,
    FIELD_OWN_LAYERS,
    FIELD_WRITTEN_LAYERS,
    FIELD_SHARED_LAYERS,
    FIELD_RULES
};
