/* System call filters, compiled when cubby is built from the tables in filter_rules.c. */
#pragma once

#include <linux/filter.h>

#include "base/error.h"

/* The allow list for everything inside a sandbox. */
extern const struct sock_fprog filter_box;
/* Where the sandbox has one id, for a command whose reaper cannot answer (guest/calls.h): chown
 * succeeds and does nothing, so tar works. */
extern const struct sock_fprog filter_ignore_chown;
/* Added when CPU affinity is the CPU limit, so that it cannot be widened. */
extern const struct sock_fprog filter_ignore_affinity;
/* Added when the sandbox can write to a host folder. With the first it cannot leave a set-id
 * program there, and with the second it cannot connect to a socket that the host makes there. */
extern const struct sock_fprog filter_no_set_id, filter_no_unix_sockets;
/* The allow lists for cubby's own confined processes. */
extern const struct sock_fprog filter_worker, filter_egress, filter_intercept, filter_helper;
/* Added for a helper that builds no layer: it can change no mode, owner, time or attribute. */
extern const struct sock_fprog filter_no_attributes;

/* Also sets no-new-privileges. */
int filter_install(const struct sock_fprog *filter, struct error *err);
