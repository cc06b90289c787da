/* Looks names up in the host's /etc/hosts and DNS, without blocking.
 *
 * The host replaces its files when it changes network, and Landlock would not let a confined
 * process open the new ones. So the resolver only notices a change, and asks the supervisor for a
 * copy. */
#pragma once

#include "base/loop.h"
#include "policy/address.h"

#define ANSWER_ADDRESSES_MAX 16

struct answer {
    struct address addresses[ANSWER_ADDRESSES_MAX]; /* IPv4 first. */
    size_t count;
    const char *problem; /* If there are none. */
    bool unasked;        /* The problem is ours, and says nothing about the name. */
};

struct resolver *resolver_new(struct loop *loop);

/* `done` runs from the loop, once, unless the lookup is cancelled first. An address stands for
 * itself. */
struct lookup *resolver_lookup(struct resolver *resolver, const char *host,
                               void (*done)(void *user, const struct answer *answer), void *user);
void lookup_cancel(struct lookup *lookup);
/* True if `done` is about to run with addresses, or with a problem of ours. */
bool lookup_is_answered(const struct lookup *lookup);

/* How long ago DNS was first asked, if it has never answered. Otherwise 0. */
uint64_t resolver_silence_ms(const struct resolver *resolver);
