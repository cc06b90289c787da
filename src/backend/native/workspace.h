/*
 * Shows a project as /workspace and at its own path: an overlay of its own.
 *
 *   upper-XXXX/project   what the sandbox has done since its last checkpoint
 *   frozen layers        what it did before
 *   the base's layers    the project as it was when the sandbox was made
 */
#pragma once

#include "backend/native/live.h"

int workspace_mount(struct live_folders *live, const struct project_layers *layers, int root_fd,
                    struct error *err);

/* Comes after the grants, so that it covers any that has the host's copy. A path that the sandbox
 * needs for something else, or on which it has left a link, stays as it is. */
void workspace_show_at_own_path(const struct record *record, int root_fd);
