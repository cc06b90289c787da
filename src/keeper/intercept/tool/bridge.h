/* One intercepted connection: TLS to the client, TLS to the server, and an exchange between them.
 */
#pragma once

#include "base/loop.h"
#include "keeper/intercept/exchange.h"
#include "keeper/intercept/tool/authority.h"

/* What all of them share. */
struct bridges {
    struct loop *loop;
    struct brief brief;
    struct authority authority;
    SSL_CTX *for_clients, *for_servers;
    int worker_fd; /* Where refusals are reported. */
};

bool bridges_init_tls(struct bridges *bridges);

/* Takes both descriptors, the client's first. It frees itself. */
void bridge_start(const struct bridges *bridges, const struct endpoint *target, bool downloads_only,
                  const char *cause, const int fds[2]);
