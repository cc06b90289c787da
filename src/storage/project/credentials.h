/* The well-known names of files and folders that hold keys and passwords. */
#pragma once

#include <stdbool.h>

/* For a project, which goes by the last component's name alone. */
bool credential_name_in_project(const char *name);

/* For a grant: whether the host's `path`, which is absolute, is one. It follows links, and for some
 * names reads the file, so that a certificate or a plain setting is not taken for a secret. */
bool credential_at(const char *path);

/* Whether `path` is one, or is inside one. */
bool credential_holds(const char *path);
