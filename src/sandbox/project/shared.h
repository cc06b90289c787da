/* On a server with a project, the calls of a tenant that name no sandbox all go to one. */
#pragma once

#include "sandbox/sandbox.h"

/* The id that it has or will have, for the caller to free. */
char *project_shared_id(const struct caller *caller);
/* Opens it, or makes it and returns 1. A `network` that is not NULL becomes its mode. */
int project_open_shared(const struct caller *caller, const char *network, struct sandbox *sandbox,
                        struct error *err);
