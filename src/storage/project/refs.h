/* A repository's refs, read from its files in a view with no git and no object. */
#pragma once

#include "storage/project/view.h"

#define REFS_MAX 200000

/* An object from each ref's full name, as raw bytes, to its object's id. It also has "HEAD" if that
 * leads to a commit, "worktrees/NAME/HEAD" for each that is detached, and "stash/N" for each stash.
 * `*branch`, for the caller to free, is the ref that HEAD names, or NULL. A git folder that is not
 * there has none. NULL on failure. */
json_t *refs_read(struct view *view, const char *repository, char **branch, struct error *err);

/* Whether git would take it as a full name, so that it means nothing else on a command line. */
bool refs_name_is_valid(const char *name);
bool refs_object_is_valid(const char *object);
