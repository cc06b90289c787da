/* The worker's end of cubby-intercept, which decrypts the connections that the policy inspects.
 *
 * The worker sends a NET_AUTHORITY with a new socket down the queue, and the certificate comes back
 * on that. So do NET_REFUSALs, and each NET_CONNECT goes out on it with two descriptors: the
 * client's stream and the server's. The worker sees neither a secret nor a key. */
#pragma once

#include "keeper/egress/egress.h"

struct interceptor *interceptor_new(struct loop *loop, int queue_fd,
                                    struct egress_observer observer);

/* The certificate that the sandbox must trust, as DER. It starts the program if need be, and waits
 * for it. Empty if that fails. */
struct bytes interceptor_authority(struct interceptor *interceptor);

/* Passes on a copy of `server_fd`, and returns the socket to relay the client to, or -1. */
int interceptor_take(struct interceptor *interceptor, const struct network_policy *policy,
                     const struct endpoint *target, const char *cause, int server_fd);
