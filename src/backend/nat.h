/* Network nat: slirp4netns carries a box's packets as the host user's own connections. */
#pragma once

#include "backend/backend.h"

struct nat;

/* For the network namespace of `pid`. `*nat` is NULL while it is off. Does nothing if it is already
 * so. Off ends every connection at once, and cannot fail. */
int nat_switch(struct nat **nat, pid_t pid, bool on, struct error *err);
