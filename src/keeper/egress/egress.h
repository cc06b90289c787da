/* The keeper's end of the tunnel: serves the lookups and connections that the guest passes up,
 * under the sandbox's policy and the grants that single jobs hold. The guest is not trusted. */
#pragma once

#include "link/link.h"
#include "policy/policy.h"

struct egress;

struct egress_observer {
    /* Once for every connection, allowed or not, and for every refused lookup (port 0). */
    void (*ruled)(void *user, const struct endpoint *target, const struct ruling *ruling,
                  const char *job);
    /* egress_describe() has changed, as when a grant runs out. */
    void (*changed)(void *user);
    void *user;
};

/* It starts offline. The two queues lead to cubby-egress and cubby-intercept (client.h). */
struct egress *egress_new(struct loop *loop, const int queue_fds[2],
                          struct egress_observer observer);

/* Takes a channel that the guest opened. */
void egress_accept(struct egress *egress, struct channel *channel);

/* Copies the policy, ends every grant, and cuts the connections that it does not allow. */
void egress_set_policy(struct egress *egress, const struct network_policy *policy);

/* Lets the connections of one job follow `policy` too, for at most `limit_ms`. */
int egress_grant(struct egress *egress, const char *job, const struct network_policy *policy,
                 uint64_t limit_ms, struct error *err);
/* Cuts what depended on the job's grant. False if it had none. */
bool egress_revoke(struct egress *egress, const char *job);

/* Adds to a NET_CONFIGURE what the guest has to set up. It may wait for cubby-intercept to start.
 */
void egress_describe(const struct egress *egress, struct buffer *message);
