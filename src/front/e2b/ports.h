/* The names that getHost() gives, PORT-ID.localhost:OURS, on loopback.
 *
 * A connection's first request says which port of which sandbox it is for. From then on bytes only
 * pass, so WebSockets work. */
#pragma once

#include "front/e2b/api.h"

/* Sets the api's `domain`, and serves until the server ends. */
int ports_listen(struct api *api, struct error *err);
