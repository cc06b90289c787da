/* Ports of the sandbox that are forwarded to the host's loopback, for the user's own processes,
 * until the box stops. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include "link/link.h"

struct published;

/* `visited` runs for each connection that is let in. */
struct published *published_new(struct link *link, void (*visited)(void *user), void *user);

/* The host in the URL of each of its ports. No other sandbox or server has it. */
const char *published_host(const struct published *published);

/* Returns the host's port, which is the same each time. With `as_is` it is `port` of 127.0.0.1. */
int published_add(struct published *published, uint16_t port, bool as_is, struct error *err);

/* For these two, `published` may be NULL. The first cuts the port's connections too. */
void published_remove(struct published *published, uint16_t port);
void published_report(const struct published *published, struct buffer *message);

#define WSL_FOLDER "/run/WSL" /* Its init makes this, whatever the kernel is called. */
/* Whether a connection that was accepted on IPv4's loopback comes from the user's own process. */
bool published_admits(int fd, bool wsl);
