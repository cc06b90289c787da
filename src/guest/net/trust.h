/* Has the sandbox's programs trust the authority with which its keeper intercepts some hosts.
 * Everything here is best effort: a program that is not told fails closed. */
#pragma once

#include "base/strings.h"
#include "link/message.h"

/* Takes the FIELD_AUTHORITY of a configuration, if it has one. */
void trust_configure(const struct message *config);

/* For a process that is about to start: brings the files up to date, and points `env` at them. */
void trust_prepare(struct strings *env);
