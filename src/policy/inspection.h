/* The hosts whose traffic is read on its way out, and which requests may reach them. Pure. */
#pragma once

#include "policy/policy.h"

#define INSPECTED_MAX 100 /* Of secrets, of one secret's hosts, and of request rules. */

/* "name", "*.name" or an address, perhaps with a port. Without one, `out->port` is 0. */
bool site_parse(struct bytes text, struct endpoint *out);

/* For NAME@HOST[,HOST]. The first adds its hosts as they are written, and is false if it is
 * malformed. */
bool secret_parse(const char *binding, struct strings *sites);
char *secret_name(const char *binding);
bool secret_is_for(const char *binding, const struct endpoint *target);

/* METHOD[,METHOD] HOST[/PATH]. Its parts point into the text. */
struct request_rule {
    struct bytes methods;
    struct endpoint site;
    const char *path;
};
bool request_rule_parse(const char *text, struct request_rule *out);

enum inspection {
    INSPECT_NOTHING,
    INSPECT_FOR_SECRETS, /* What is not TLS may pass unread. */
    INSPECT_EVERYTHING,
};
enum inspection policy_inspection(const struct network_policy *policy,
                                  const struct endpoint *target);

/* Adds the hosts and patterns of its secrets and request rules. */
void policy_add_bound_hosts(const struct network_policy *policy, struct strings *hosts);

static inline bool policy_may_inspect(const struct network_policy *policy)
{
    return policy->secrets.count || policy->requests.count || policy->download_hosts.count;
}

struct request_summary {
    struct bytes method, path;
    bool has_body, websocket;
    bool disguised; /* A header asks the server to take it for another method or path. */
};

/* For a target that policy_judge() has allowed. */
struct ruling policy_judge_request(const struct network_policy *policy,
                                   const struct endpoint *target,
                                   const struct request_summary *request);
