/* Whether the processes that ended jobs left behind are working. While they are, the keepers hear
 * of it, and the sandbox is not idle. Nothing is measured while there are none. */
#pragma once

#include "guest/guest.h"

struct activity *activity_new(struct guest *guest);
/* Call when a job has started or ended. */
void activity_watch(struct activity *activity);
