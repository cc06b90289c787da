/* What the fly backend and the guest in a Machine agree on. The guest's commands are
 *
 *   fly serve EXPIRY MEMORY_BYTES PIDS    the Machine's main process
 *   fly attach                            through `fly ssh console`: a stream to the guest
 *   fly renew                             through the API's exec: ends every process of the
 *                                         sandbox, and starts another guest over the same files */
#pragma once

#include "guest/boxes/in_machine.h"

/* Workloads cannot see or change this folder, since Fly runs what is in it as the real root. */
#define FLY_FOLDER "/.cubby"
#define FLY_GUEST FLY_FOLDER "/guest"

/* `attach` writes one line before the stream: the first, or the second and a reason. */
#define FLY_ATTACHED "cubby-guest 1 attached"
#define FLY_REFUSED "cubby-guest 1 refused: "
/* Fly can report success for a command that it never ran, so `renew` says this. */
#define FLY_RENEWED "cubby-guest 1 renewed"

/* The part of a Fly Machine that a sandbox gets. Workloads are root and share the root disk with
 * Fly's own programs, which have a network; these keep them from reaching or replacing those. */
