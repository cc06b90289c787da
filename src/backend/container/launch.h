/* Gets a sandbox's container running, whether it is new, stopped or running already. */
#pragma once

#include "backend/container/plan.h"
#include "guest/boxes/container.h"

struct launched {
    /* The program that started the container, and our end of the guest's stdin and stdout. If the
     * container was running, they are PROGRAM_NONE and -1. */
    struct program stream;
    int fd;
};

int launch_container(struct site *site, struct launched *launched, struct error *err);
void launched_fini(struct launched *launched);

/* How a sandbox's container is made. */

/* Brings the guest to the engine, once for each build: a volume named by the guest's hash, which
 * every container mounts read-only. Nothing assumes that the engine sees this machine's files. */
