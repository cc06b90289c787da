/* Gets a sandbox's container running, whether it is new, stopped or running already. */
#pragma once

#include "backend/container/site.h"

struct launched {
    /* The program that started the container, and our end of the guest's stdin and stdout. If the
     * container was running, they are PROGRAM_NONE and -1. */
    struct program stream;
    int fd;
};

int launch_container(struct site *site, struct launched *launched, struct error *err);
void launched_fini(struct launched *launched);
