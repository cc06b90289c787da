/* The dashboard as an MCP App, for a toolset that offers it under a name of its own. */
#pragma once

#include "front/tools/toolset.h"

/* A resource's `read`: the page that calls the tools of the `computer` profile. */
int dashboard_read_for_computers(const struct settings *settings, struct buffer *text,
                                 struct error *err);

/* sandbox_page: what the page does that no model's tool does. */
extern const struct tool tools_page[];

/* For a call that is polled: whether this subject has been logged within the last minute. */
bool dashboard_logged_lately(const char *subject);
