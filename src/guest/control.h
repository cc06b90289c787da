/* Whether the processes that ended jobs left behind are working. While they are, the keepers hear
 * of it, and the sandbox is not idle. Nothing is measured while there are none. */
#pragma once

#include "guest/guest.h"
#include "link/protocol.h"

struct activity *activity_new(struct guest *guest);

/* What the sandbox is doing, for somebody who watches it. */

/* Answers a GUEST_STATUS. */
request_handler status_report;
