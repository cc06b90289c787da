/* Calls take turns at a sandbox's mouse and keyboard, whichever process they are in, so that no
 * text gets mixed with another. The lock file's time also tells when the last input ended. */
#pragma once

#include "sandbox/sandbox.h"

/* Waits, and returns a descriptor for turn_end(). */
int turn_take(const struct sandbox *sandbox, struct error *err);
/* Copes with a negative one. */
void turn_end(int *fd);

/* UINT64_MAX if there has been no input. */
uint64_t turn_ended_ms_ago(const struct sandbox *sandbox);
