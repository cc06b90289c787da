/* A toolset's resources, in each revision's shape. Each function returns a whole response. */
#pragma once

#include "front/mcp/revision.h"

json_t *resources_list(enum revision revision, const json_t *id, const struct toolset *toolset);
json_t *resources_list_templates(enum revision revision, const json_t *id);
/* `uri` may be NULL, which is an error. */
json_t *resources_read(enum revision revision, const json_t *id, const struct toolset *toolset,
                       const struct settings *settings, const char *uri);
