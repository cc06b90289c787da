/* One-offs that stay after their call give way when --max-sandboxes is reached. */
#pragma once

#include "sandbox/sandbox.h"

/* For a one-off whose call is over, and that is left for its output or its files. */
void room_offer(const struct sandbox *sandbox);

/* Ends the oldest such one-off of the caller's tenant that is not in use. False if there is none.
 */
bool room_make(const struct caller *caller, const struct store *store);
