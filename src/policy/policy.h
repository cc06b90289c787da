/* The egress policy: what a name and a port may reach, before anything is resolved. Pure. */
#pragma once

#include "policy/host.h"
#include "policy/network_policy.h"

/* These cross from keepers to front ends, so the numbers never change their meaning. */
enum verdict {
    VERDICT_PUBLIC = 0,  /* Allowed, if every address that it has is public. */
    VERDICT_GRANTED = 1, /* By --allow-private, wherever it is. */
    VERDICT_OFFLINE = 2,
    VERDICT_NOT_LISTED = 3,
    VERDICT_PORT = 4,
    VERDICT_NOT_PUBLIC = 5,
    VERDICT_PROTOCOL = 6,
    VERDICT_TOO_MANY = 7,
    VERDICT_UNREACHABLE = 8, /* Allowed, but the attempt failed. */
    VERDICT_ABANDONED = 9,   /* Allowed, but it ended before anything was reached. */
    VERDICT_REQUEST = 10,    /* The host is allowed, but this request to it is not. */
    VERDICT_COUNT,
};

struct ruling {
    enum verdict verdict;
    char why[400]; /* Part of a sentence. Empty if it is allowed. */
};

static inline bool ruling_allows(const struct ruling *ruling)
{
    return ruling->verdict <= VERDICT_GRANTED;
}

struct ruling ruling_of(enum verdict verdict, const char *fmt, ...)
    __attribute__((format(printf, 2, 3)));

/* The stable word that the audit log uses. */
const char *verdict_name(enum verdict verdict);

/* Port 0 stands for a lookup: whether the host may be reached on any port. */
struct ruling policy_judge(const struct network_policy *policy, const struct endpoint *target);

/* False for a private address or name, which only --allow-private can grant. */
bool policy_is_public(const struct host *host);

/* Takes a person's yes for `host`. */
void policy_grant_host(struct network_policy *policy, const char *host);

void policy_fini(struct network_policy *policy);
/* `to` must be zeroed. */
void policy_copy(struct network_policy *to, const struct network_policy *from);
void policy_add_to_message(const struct network_policy *policy, struct buffer *message);
/* `policy` must be zeroed. */
void policy_from_message(struct network_policy *policy, const struct message *message);
