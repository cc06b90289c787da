/* Makes every workload and file operation stand still, for a checkpoint or for a person.
 *
 * It uses SIGSTOP, since a box may have no cgroup. Parents stop before their children and go on
 * after them, so that no shell sees a job stop. */
#pragma once

#include "guest/guest.h"

struct pause *pause_new(struct guest *guest);

/* Serves GUEST_HOLD, GUEST_PAUSE and GUEST_RESUME. The OK comes once all stand still, and counts
 * them. */
request_handler pause_request;

/* For a request that would start or feed a process: ends a pause. True during a hold, in which the
 * request must wait. */
bool pause_defers(struct pause *pause);

bool pause_is_held(const struct pause *pause);
bool pause_is_lasting(const struct pause *pause);

bool pause_has_stopped(const struct pause *pause, pid_t pid);
