/* Which changes could make the host do something that nobody asked it to. */
#pragma once

#include "storage/project/changes.h"
#include "store/record.h"

#define CAUTION_GIT_FOLDER "part of a git repository's own files"

/* True for ".git", and for any name that some file system takes to mean it. */
bool caution_is_git(const char *name);
/* False if a step of it is such a name, or "..". */
bool path_is_in_working_tree(const char *path);

/* What kind of thing the host would run from this path unasked, or NULL. */
const char *caution_for_path(const char *path);

/* Why a link at `path` should not be made unasked, or NULL. */
const char *caution_for_link(const struct record *record, const struct strings *hidden,
                             int project_fd, const char *path, const char *target);

/* The same for a file that could be run, and whose patch a person cannot read. */
const char *caution_for_bytes(const struct change *change, const struct buffer *before,
                              const struct buffer *after);

/* True for text with an escape, a backspace or a carriage return that ends no line. */
bool caution_has_controls(const struct buffer *bytes);

/* Adds the paths in the project to which the host's hooks and top-level settings are links. */
void caution_find_link_targets(const char *project, int project_fd, struct strings *targets);
