/* Network nat. QEMU's user networking turns the machine's packets into connections, and those leave
 * QEMU's own network namespace through slirp4netns, which keeps them from the host's loopback.
 * In other modes there is no card, and no way out of that namespace. */
#pragma once

#include "backend/nat.h"
#include "backend/qemu/machine.h"

struct card {
    struct nat *nat;
    unsigned serial; /* A machine may never give a card back, so each has a name of its own. */
};

/* As nat_switch(). Taking the network away does not depend on the machine or on QEMU. */
int card_switch(struct card *card, struct machine *machine, bool on, struct error *err);
