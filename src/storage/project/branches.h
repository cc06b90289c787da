/* Commits that the sandbox's working tree does not stand for, and that an apply cannot bring. */
#pragma once

#include "storage/project/layer_reader.h"

/* Adds the stash, and each branch but the one checked out, if it differs from the host's. */
int branches_find(struct layer_reader *reader, int project_fd, struct strings *paths,
                  struct error *err);
