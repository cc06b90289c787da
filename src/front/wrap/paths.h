/* Questions about host paths and lists of them. Whatever is returned is the caller's to free. */
#pragma once

#include "base/strings.h"

/* The longest of `folders` that is `path` or holds it, or NULL. Borrowed. */
const char *paths_holder(const struct strings *folders, const char *path);

/* Adds the real path of each that exists. */
void paths_add_real(struct strings *real, const struct strings *paths);

/* Whether every sandbox of the host image sees `path`. */
bool paths_is_system(const char *path);

char *paths_parent(const char *path);
/* Borrowed. */
const char *paths_name(const char *path);
bool paths_has(const char *folder, const char *name);

/* With links resolved in all but the last component. NULL if its folder does not exist. */
char *paths_locate(const char *path);

/* The first link on the way to `path` that lies in one of the real `folders`, or NULL. */
char *paths_link_within(const char *path, const struct strings *folders);

/* Whether whoever can write to the real `folders` could change what `path` is, or make it. */
bool paths_depends_on(const char *path, const struct strings *folders);
