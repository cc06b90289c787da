/* What --read and --write leave out of the folders that they grant. */
#pragma once

#include "sandbox/sandbox.h"

/* For a sandbox that has started: adds the host paths that are hidden as credentials, if `hidden`
 * is not NULL, and notes that list them. With `within`, only for grants among those real paths. */
void grants_report(const struct sandbox *sandbox, const struct strings *within,
                   struct strings *hidden, struct strings *notes);
