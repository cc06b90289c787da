/* `cubby-guest trace CMD...` runs a program and reports the paths that it tries.
 *
 *   tracer ── program      0 and 1 are the program's alone; 2 passes through the tracer
 *
 * The tracer is an ordinary workload and lets every call continue. It only explains what the box
 * has refused, and decides nothing. */
#pragma once

#include <linux/seccomp.h>

#include "link/protocol_trace.h"

/* calls.c */

/* Has this process's calls reported from now on, to the descriptor returned. -1 on failure. */
int trace_listen(void);
