/* The socket that the server listens on. */
#pragma once

#include <netinet/in.h>

#include "base/error.h"

/* `address` is HOST:PORT, [IPV6]:PORT, or :PORT or PORT for loopback. Returns the socket, and the
 * host as a URL would have it, for the caller to free. */
int listener_open(const char *address, char **host, struct error *err);

/* Our own end of a socket. */
struct socket_name {
    char host[INET6_ADDRSTRLEN + 2]; /* As a URL would have it. Empty if unknown. */
    unsigned port;
};
struct socket_name socket_name(int fd);
