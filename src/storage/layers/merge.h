/* Makes one overlay layer that means the same as several, out of hard links to their files. */
#pragma once

#include "storage/layers/frozen.h"

/* Merges the top `count` layers of `stack` into the empty folder `target_fd`, in a helper. */
int merge_layers(const struct store *store, const struct frozen_stack *stack, size_t count,
                 int target_fd, struct error *err);
