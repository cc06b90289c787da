/* Which sandboxes the cluster has. Both functions are as in struct backend. */
#pragma once

#include "backend/backend.h"

/* Also deletes the temporary ones that are over, whichever machine made them. */
int roster_discover(const struct settings *settings, const char *id, json_t *records,
                    struct error *err);
int roster_lookup(const struct box_spec *spec, json_t **record, struct error *err);
