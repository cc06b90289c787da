/* A sandbox's project: choosing it, and what front ends say about it. */
#pragma once

#include "sandbox/sandbox.h"

/* Sets a new record's project and globs, if the operator gave any project. */
int project_choose(const struct context *context, const struct sandbox_options *options,
                   struct record *record, struct error *err);

/* Fails unless these settings give the record's project, and hide no more of it. */
int project_check_use(const struct settings *settings, const struct record *record,
                      struct error *err);

/* Whether `wanted` is the path of `project`, its real path or its last component. */
bool project_is_called(const char *project, const char *wanted);

/* For a sandbox that has just started: adds warnings, and the hidden paths unless that is NULL. */
void project_report(const struct sandbox *sandbox, struct strings *hidden, struct strings *notes);

/* A sentence with the commands that review and apply its changes. The caller frees it. */
char *project_apply_advice(const struct sandbox *sandbox);

/* What --read and --write leave out of the folders that they grant. */

/* For a sandbox that has started: adds the host paths that are hidden as credentials, if `hidden`
 * is not NULL, and notes that list them. With `within`, only for grants among those real paths. */
void grants_report(const struct sandbox *sandbox, const struct strings *within,
                   struct strings *hidden, struct strings *notes);
