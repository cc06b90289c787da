/* Bringing changes to a target that may have changes of its own: the host in an apply or an undo,
 * and the sandbox in a sync. */
#pragma once

#include "storage/project/changes.h"

/* What a conflict between texts is given as its result. Any other conflict's is absent. */
enum merge_style { MERGE_MARKERS, MERGE_SOURCE_WINS };

/* Sets each change's `result` and `conflict` from its other three versions, which are in the
 * spool. What takes a merge of lines is done in a confined helper. */
int merge_changes(struct changes *changes, enum merge_style style, int cancel_fd,
                  struct error *err);
