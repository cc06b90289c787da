/* Which cluster and namespace the settings mean (kubectl.h). */
#pragma once

#include "backend/backend.h"
#include "backend/kubernetes/kubectl.h"

/* Worked out once, so that a server keeps to one cluster when the current context is changed.
 * The caller owns the copy that it gets. NULL on failure. */
json_t *site_of_settings(const struct settings *settings, struct error *err);
