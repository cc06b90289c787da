/* What a machine is made of, apart from its disk and its connections to the host. */
#pragma once

#include "backend/backend.h"
#include "backend/nat.h"
#include "backend/qemu/jail.h"
#include "backend/qemu/machine.h"

struct hardware {
    char *kernel, *initrd; /* In the cache, from the state directory. */
    uint64_t memory_mib;
    unsigned cpus;
    bool kvm;
};

void hardware_fini(struct hardware *hardware);

/* Whether to use KVM. It fails if `accel` insists on that and it cannot be had. */
int hardware_choose_accel(enum qemu_accel accel, bool *kvm, struct error *err);

int hardware_check_limits(const struct limits *limits, struct error *err);

/* Fills a zeroed struct, making the kernel's files if they are not cached. */
int hardware_choose(struct hardware *hardware, const struct box_spec *spec, struct error *err);

/* It refers to the block node DISK_NODE, and the character devices "orders" and "link". */
void hardware_describe(const struct hardware *hardware, struct jail *jail);

/* Network nat. QEMU's user networking turns the machine's packets into connections, and those leave
 * QEMU's own network namespace through slirp4netns, which keeps them from the host's loopback.
 * In other modes there is no card, and no way out of that namespace. */

struct card {
    struct nat *nat;
    unsigned serial; /* A machine may never give a card back, so each has a name of its own. */
};

/* As nat_switch(). Taking the network away does not depend on the machine or on QEMU. */
int card_switch(struct card *card, struct machine *machine, bool on, struct error *err);
