/* Opening a link that holds a secret in the user's browser. */
#pragma once

#include "base/error.h"

/* Any user can read a command line, so the browser is given a private file in `folder` that leads
 * on to `url`. Returns that file's path, for the caller to remove and free, or NULL on failure.
 * `url` must need no escaping in HTML. */
char *browser_open(const char *folder, const char *url, struct error *err);
