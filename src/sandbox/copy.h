/* Copies between the host and a sandbox. A tool's host paths are held to the transfer folder; the
 * operator's own may be anywhere.
 *
 * The destination is the name that the copy gets. A folder is merged into one that is there, and a
 * file goes inside a destination that is a folder or ends with a slash. */
#pragma once

#include "confine/helper.h"
#include "link/transfer.h"
#include "sandbox/sandbox.h"

int copy_in(struct sandbox *sandbox, const char *host_path, const char *guest_path,
            struct transfer_totals *totals, struct error *err);
int copy_out(struct sandbox *sandbox, const char *guest_path, const char *host_path,
             struct transfer_totals *totals, struct error *err);

/* What the guest sends for copy_out() is read there. */
extern const struct helper_job helper_job_copy_out;

/* Where on the host a tool's `path` leads. For reports alone. The caller frees it. */
char *copy_host_path(const struct sandbox *sandbox, const char *path);
