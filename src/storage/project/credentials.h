/* The well-known names of files and folders that hold keys and passwords. */
#pragma once

#include <stdbool.h>

/* Whether the host's `path`, which is absolute, is one. It follows symlinks, and for some names
 * reads the file, so that a certificate or a plain setting is not taken for a secret. */
bool credential_at(const char *path);

/* Whether `path` is one, or is inside one. */
bool credential_holds(const char *path);

/* False if nothing of this name can be one. */
bool credential_name_is_known(const char *name);

/* Whether a file of this name that a sandbox adds to a project is left out of its changes. */
bool credential_stays_inside(const char *name);

/* Whether it is a name such as .env.example. */
bool credential_is_sample(const char *name);
