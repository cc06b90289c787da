/* A sandbox's network, within the operator's ceiling. */
#pragma once

#include "policy/host.h"
#include "sandbox/sandbox.h"

/* Fills in a new sandbox's policy. A NULL mode or list is the operator's. */
int network_choose(const struct settings *settings, const char *mode,
                   const struct strings *allow_hosts, struct network_policy *policy,
                   struct error *err);

/* The rest of it, which it keeps for life: its secrets and request rules. A fork copies them. */
int network_choose_inspection(const struct settings *settings, struct network_policy *policy,
                              struct error *err);
void network_copy_inspection(struct network_policy *to, const struct network_policy *from);
int network_check_inspection(const struct network_policy *policy, struct error *err);

/* Whether a tool may use a sandbox that something else made. The first is for what cannot change.
 */
int network_check_grants(const struct settings *settings, const struct network_policy *policy,
                         struct error *err);
int network_check_use(const struct settings *settings, const struct record *record,
                      struct error *err);

/* Adds the most that this server lets the sandbox's list of hosts be. */
void network_host_ceiling(const struct settings *settings, const struct record *record,
                          struct strings *ceiling);

/* Changes a locked sandbox's record, and its box if that runs. A NULL list keeps the present one.
 * On return, connections that are no longer allowed have been cut. */
int network_change(struct sandbox *sandbox, const char *mode, const struct strings *allow_hosts,
                   struct error *err);

/* The same with a whole policy, which the caller has held to the ceiling. */
int network_replace(struct sandbox *sandbox, const struct network_policy *policy,
                    struct error *err);

/* Gives the place on the host's loopback that leads to `port` until the box stops. The caller
 * gets a notice of whatever would keep a visitor from the server. */
int network_publish(struct sandbox *sandbox, unsigned port, struct endpoint *out,
                    struct error *err);

/* The same at that very port of 127.0.0.1, which only the operator may ask for. */
int network_publish_as_is(struct sandbox *sandbox, unsigned port, struct error *err);

/* Adds to a KEEPER_DIAL and a GUEST_JOB_START what lets that one job reach `hosts`, whatever the
 * sandbox's mode. It includes the --allow-private services on those
 * hosts. Patterns are passed over. EPERM if the operator's ceiling allows none of them. */
int network_grant(const struct sandbox *sandbox, const struct strings *hosts, struct buffer *dial,
                  struct buffer *start, struct error *err);

/* For the server's instructions: what the network can be here. */
void network_describe(const struct settings *settings, struct buffer *text);

/* 1 if something in the sandbox listens on that port. */
int network_is_listening(struct sandbox *sandbox, unsigned port, struct error *err);
/* Returns a non-blocking socket that leads to that port, and appends what has come from there. It
 * ends at once if nothing listens. */
int network_connect(struct sandbox *sandbox, unsigned port, struct buffer *early,
                    struct error *err);
int network_unpublish(struct sandbox *sandbox, unsigned port, struct error *err);
