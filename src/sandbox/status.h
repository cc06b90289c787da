/* What running sandboxes are doing, as JSON. The callers here should be `watching`. */
#pragma once

#include "sandbox/sandbox.h"

/* The listing of sandbox_list, with each one's limits and, if it answers soon, its `usage`. The one
 * named `focus` (or NULL) also gets its `jobs` and `hosts`. */
int status_survey(const struct caller *caller, const char *focus, json_t *result,
                  struct error *err);

/* Its jobs, or the one named with its whole command. NULL on failure. */
json_t *status_jobs(struct sandbox *sandbox, const char *job_id, struct error *err);

/* Adds one sandbox's `usage` and `disk_bytes`. */
int status_usage(struct sandbox *sandbox, json_t *entry, struct error *err);

/* Each adds to a sandbox's entry what a reply holds: to GUEST_STATUS, and to KEEPER_HOSTS. Neither
 * trusts it. */
void status_read_guest(const struct message *reply, json_t *entry);
void status_read_hosts(const struct message *reply, json_t *entry);
