/* Which of a project's files a sandbox does not see. docs/reference/projects.md gives the rules. */
#pragma once

#include "store/record.h"

/* Paths are from the top of the project. The first two are for an entry of the host's whose folder
 * is not hidden: by its name, and for a small file that git does not track, by what is in it. */
bool project_hides_entry(const struct record *record, const char *path, bool tracked);
bool project_hides_contents(const struct record *record, const char *path, struct bytes contents);

/* Both, for an untracked file and each folder that it is in. */
bool project_hides_file(const struct record *record, const char *path, struct bytes contents);
/* Whether --show names it. */
bool project_shows(const struct record *record, const char *path);
/* Whether it is, or is inside, something that no sandbox may see. */
bool project_masks(const struct record *record, const char *path);

/* Whether a new file of a sandbox's there is left out of its changes, going by names alone. */
bool project_bars(const struct record *record, const char *path);

/* False if project_hides_entry() is false whatever the entry is or holds. */
bool project_may_hide_name(const struct record *record, const char *path);
/* False if no glob can hide anything in that folder, so that it need not be read. */
bool project_may_hide_within(const struct record *record, const char *folder);

/* Whether it is, or is inside, a folder such as node_modules, where no name counts as a secret's.
 */
bool project_is_bulk_folder(const char *folder);

/* Checks a glob of --hide or --show. */
int project_check_glob(const char *glob, struct error *err);

/* For a helper: the project and the rules, and nothing else of the record. The caller frees the
 * text, and the second fills a zeroed record. */
char *project_rules_write(const struct record *record);
void project_rules_read(const char *text, struct record *record);
