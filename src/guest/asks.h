/* The guest's end of link/ask.h. */
#pragma once

#include "link/ask.h"

/* In the guest of a native box, before anything else is opened. */
void asks_begin(void);
/* ASK_FD, or -1 in any other box. A child that arranges its descriptors keeps it there. */
int asks_fd(void);

/* It blocks, so it is not for the guest itself. `passed_fd` may be NULL. */
int asks_send(struct ask ask, struct ask_answer *answer, int *passed_fd, struct error *err);
