/* The part of a Fly Machine that a sandbox gets. Workloads are root and share the root disk with
 * Fly's own programs, which have a network; these keep them from reaching or replacing those. */
#pragma once

#include "guest/boxes/in_machine.h"

/* Once, in the main process: checks that what is to be hidden can be, and stops the kernel from
 * running programs from the root disk. */
int fly_cell_prepare(struct error *err);

/* In process 1 of new namespaces: enters the cgroups and the sandbox's view of the files, and gives
 * up privileges. Returns the descriptor that counts kills for memory. */
int fly_cell_enter(const struct tenant_limits *limits, struct error *err);
