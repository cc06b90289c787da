/* The system calls of a job that its reaper sees first: renames of folders in lower layers,
 * fallocate(), some changes of owner, and questions about the machine's size.
 * There is one filter for all, since a process can have only one listener. */
#pragma once

#include "guest/guest.h"
#include "guest/users.h"

struct calls {
    const struct guest_config *config;
    const struct account *account;
    int listener; /* Or -1. */
};

/* In the command, just before its exec, while it shares the reaper's memory and descriptors. */
void calls_listen(struct calls *calls);
/* In the reaper, once the listener is readable. */
void calls_serve(struct calls *calls);
