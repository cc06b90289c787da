/* A QEMU process, in its jail and under its own system call filter, with a monitor. */
#pragma once

#include "backend/backend.h"
#include "backend/qemu/jail.h"
#include "backend/qemu/monitor.h"

struct qemu {
    struct jailed process;
    struct monitor monitor;
};

#define QEMU_NONE ((struct qemu){ JAILED_NONE, { .fd = -1 } })

/* Kills it. */
void qemu_fini(struct qemu *qemu);
#define scoped_qemu scoped(qemu_fini) struct qemu

/* Fills a zeroed jail with what every run has. The caller adds the rest, and then launches it. */
int launch_prepare(struct jail *jail, const struct box_spec *spec, struct error *err);
int launch_qemu(struct jail *jail, struct qemu *qemu, uint64_t deadline_ms, struct error *err);

/* Has it close its files and end. */
int launch_quit(struct qemu *qemu, struct error *err);
