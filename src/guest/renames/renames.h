/* Lets workloads rename folders that lie in an overlay's lower layers.
 *
 * An overlay mounted in a user namespace refuses that with EXDEV. So a job's renames wait while its
 * reaper looks at them, lifts such a folder into the upper layer, and lets the call go on.
 * The kernel still carries out and judges every call: this is never a security decision. */
#pragma once

#include "guest/notify.h"

/* In a reaper, for a rename that waits for it (notify_listen_to_job()). */
void renames_look_at(const struct seccomp_notif *call);
