/* The dashboard as an MCP App, for a toolset that offers it under a name of its own. */
#pragma once

#include "front/tools/toolset.h"

/* A resource's `read`: the page that calls the tools of the `computer` profile. */
int dashboard_read_for_computers(const struct settings *settings, struct buffer *text,
                                 struct error *err);
