/* Copies what has changed in an upper that is still in use, as a layer to lie over the last copy.
 *
 * Each copy writes a list of the upper's entries in the order of the walk, with their inodes and
 * change times, and the next compares with that. Nothing may write to the upper meanwhile. */
#pragma once

#include "confine/helper.h"

/* The helper's files. The last is missing for a first copy. */
enum { DELTA_UPPER, DELTA_TARGET, DELTA_NEW_LIST, DELTA_OLD_LIST };

/* Its request has the most that it may write, as FIELD_SIZE. Beyond that it fails with EDQUOT. */
extern const struct helper_job helper_job_delta;
