/* Which hosts a box has reached or been refused since it started, and how often. */
#pragma once

#include "policy/policy.h"

struct host_tally;

struct host_tally *host_tally_new(void);
void host_tally_add(struct host_tally *tally, const struct endpoint *target,
                    const struct ruling *ruling);
/* Makes the reply to a KEEPER_HOSTS. */
void host_tally_report(const struct host_tally *tally, struct buffer *reply);
