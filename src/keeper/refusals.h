/* The latest refusals of the network, and which jobs were running at the time. */
#pragma once

#include "policy/policy.h"

struct refusals;

struct refusals *refusals_new(void);

/* `job` is the one that caused it, or "" for any that is running. False if it only repeats a lookup
 * of a moment ago, as the one for IPv6 does. */
bool refusals_add(struct refusals *refusals, const struct endpoint *target,
                  const struct ruling *ruling, const char *job);

/* Both do nothing for NULL. */
void refusals_begin_job(struct refusals *refusals, const char *job);
void refusals_end_job(struct refusals *refusals, const char *job);

/* Adds a FIELD_REFUSAL for each one during the job that a KEEPER_FINDINGS names: by its id, or
 * else by its age. */
void refusals_report(const struct refusals *refusals, const struct message *request,
                     struct buffer *reply);
