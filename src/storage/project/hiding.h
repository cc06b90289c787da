/* Which of a project's files a sandbox does not see. docs/projects.md gives the rules. */
#pragma once

#include "store/record.h"

/* `path` is from the top of the project. What is inside a hidden folder is hidden too. */
bool project_hides(const struct record *record, const char *path);

/* The same for an entry whose folder is known not to be hidden. */
bool project_hides_entry(const struct record *record, const char *path);

/* False if no glob can hide anything in that folder, so that it need not be read. */
bool project_may_hide_within(const struct record *record, const char *folder);

/* Whether it is, or is inside, a folder such as node_modules, where no name counts as a secret's.
 */
bool project_is_bulk_folder(const char *folder);

/* Checks a glob of --hide or --show. */
int project_check_glob(const char *glob, struct error *err);
