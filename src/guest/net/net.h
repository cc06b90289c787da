/* The guest's end of the network. It decides nothing: it only gathers what workloads ask for and
 * passes that up the link. */
#pragma once

#include "guest/guest.h"

struct net *net_new(struct guest *guest);

/* Sets up what the fields of a NET_CONFIGURE describe. A GUEST_CONTROL has them too. */
int net_configure(struct net *net, const struct message *config, struct error *err);

/* Serves the requests of link/protocol.h. */
request_handler net_request;

/* Rises whenever a workload asks for a name or a connection. */
uint64_t net_activity(const struct net *net);

/* Whether a workload listens on that TCP port. */
bool net_is_listening(const struct net *net, unsigned port);
