/* A clone's screen: VMware's VNC server, on loopback, with a new port and password at each start.
 */
#pragma once

#include "backend/vmware/clones.h"

struct screen_access {
    uint16_t port;
    char password[9];
};

/* Chooses them, and keeps them in the clone's folder: VMware may drop keys from the .vmx. */
int screen_choose(const struct clone *clone, struct screen_access *out, struct error *err);
void screen_forget(const struct clone *clone);
