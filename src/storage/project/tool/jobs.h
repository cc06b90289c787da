/* What cubby-git does. main.c lists it. */
#pragma once

#include "confine/helper.h"

int snapshot_main(void);
int merged_main(const char *project, const char *since, const char *head);
extern const struct helper_job helper_job_patch, helper_job_merge_files;
