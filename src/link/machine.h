/* What the qemu backend and a virtual machine's init say to each other, on a serial port beside the
 * link's. Both come from one build, since the initramfs is made from the installed guest.
 *
 *   init:  MACHINE_BOOTED      It has seen nothing of any sandbox, so it can be saved and cloned.
 *   host:  a struct machine_plan
 *   init:  MACHINE_STARTED     The guest is running.
 *   host:  orders, a byte each, which init repeats once it has carried them out. */
#pragma once

#include <stdint.h>

enum machine_word {
    MACHINE_BOOTED = 'b',
    MACHINE_STARTED = 's',
    MACHINE_CARD_ADDED = '+',
    MACHINE_HALT = 'h', /* End every process, and write everything to the disk. */
};

struct machine_plan {
    uint64_t wall_ms;
    uint64_t memory_bytes, disk_bytes, pids;
    uint64_t withheld_blocks; /* Of the root file system, so that what is left is the disk limit. */
    uint8_t seed[64];
};

/* What init writes on the console before the reason why the machine cannot go on. */
#define MACHINE_LAST_WORDS "cubby-init: "
#define MACHINE_OUT_OF_MEMORY "the guest was killed for memory"

#define MACHINE_PORT_ORDERS 1
#define MACHINE_PORT_LINK 2

/* In the initramfs. They are loaded in the order of their names. */
#define MACHINE_MODULES "modules"

/* Inside QEMU's user network, which must differ from the one that slirp4netns makes around it. */
#define MACHINE_NETWORK "10.0.3.0/24"
#define MACHINE_NETMASK "255.255.255.0"
#define MACHINE_GATEWAY "10.0.3.2"
#define MACHINE_ADDRESS "10.0.3.15"
