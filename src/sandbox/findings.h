/* What the keeper knows and the guest does not: how full the disk is, and what was refused. */
#pragma once

#include "policy/policy.h"
#include "sandbox/outcome.h"

/* Adds what happened during the job. If the keeper cannot be asked, adds nothing. True if it
 * has explained the outcome's limit, because that was the host's disk and not the sandbox's own. */
bool findings_add_to_outcome(const struct sandbox *sandbox, struct outcome *outcome);

struct refused_connection {
    struct endpoint target;
    enum verdict verdict;
    const char *why;
};

typedef void refusal_visitor(void *user, const struct refused_connection *refused);

/* Shows `visit` what the keeper has refused since `since_ms`, by clock_now_ms(). Returns 1 if there
 * was more, and -1 if the keeper cannot be asked. */
int findings_refused_since(const struct sandbox *sandbox, uint64_t since_ms, refusal_visitor *visit,
                           void *user);

/* Fails with EDQUOT if writing `bytes` more would take the sandbox over its disk limit, and
 * with ENOSPC if it would take from the host's reserve. */
int findings_check_room(struct sandbox *sandbox, uint64_t bytes, struct error *err);
