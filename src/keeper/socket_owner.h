/* Who owns a TCP socket of this network namespace, as the kernel's sock_diag tells it. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

/* The socket with these two ends; with a zeroed `remote`, the listener. Returns a negative errno if
 * that cannot be told, as when its process has already closed it. */
int socket_owner(const struct sockaddr_in *local, const struct sockaddr_in *remote, uid_t *owner);
