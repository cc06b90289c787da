/* Hosts that a sandbox was refused only for being off its list, and a person's answers about them.
 */
#pragma once

#include "sandbox/sandbox.h"

#define ASKED_HOSTS_MAX 5 /* In one question, so that a person reads them all. */

/* Adds those that the running box has been refused, and that nobody has answered for. */
void asking_list(const struct sandbox *sandbox, struct strings *hosts);

/* For a person's own request, on a locked sandbox. The first lets it reach `host`, uploads
 * included, whatever the server's ceiling. */
int asking_grant(struct sandbox *sandbox, const char *host, struct error *err);
int asking_decline(struct sandbox *sandbox, const char *host, struct error *err);

/* For a model's request. If some of `wanted` are beyond the ceiling and a person could grant them
 * all, it asks through the caller, and grants them or fails. It must not hold the sandbox's lock.
 */
int asking_ask(const struct caller *caller, const char *id, const struct strings *wanted,
               struct error *err);
