/* A running virtual machine: QEMU, and the two ports to its init and its guest. */
#pragma once

#include <stddef.h>

#include "backend/qemu/qemu.h"
#include "link/machine.h"

struct machine {
    struct qemu qemu;
    int orders_fd, link_fd;
};

#define MACHINE_NONE ((struct machine){ QEMU_NONE, -1, -1 })

/* Returns once the guest is running. A failure has the end of the boot log. */
int machine_start(struct machine *machine, const struct box_spec *spec, struct error *err);

/* Gives init an order, and waits until it says that it has carried it out. */
int machine_order(struct machine *machine, enum machine_word order, uint64_t patience_ms,
                  struct error *err);

/* Appends why it ended by itself, if it has. */
void machine_explain(struct machine *machine, struct error *err);
bool machine_ran_out_of_memory(const struct machine *machine);

void machine_fini(struct machine *machine);

/* Making a sentence of what a machine's console and QEMU wrote, which may be any bytes.
 * The results are safe for a terminal, and the caller frees them. */

/* The last lines that fit in `max_bytes`, without blank ones. */
char *console_tail(const char *log, size_t size, size_t max_bytes);

/* The start of what follows `marker` on the last line that has it, or NULL. */
char *console_find(const char *log, size_t size, const char *marker);
