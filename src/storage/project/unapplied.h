#pragma once

#include "store/store.h"

/* 1 if the sandbox has changes to its project that the host lacks, and 0 if it has none or no
 * project. A caller that is about to delete the sandbox treats a failure as 1. */
int review_has_unapplied(const struct box_spec *spec, struct error *err);
