/* What a process needs in order to be a server, whatever its transport. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define PROCESS_FILES_WANTED ((uint64_t)8192) /* Several for each call in progress. */

/* Raises the limit on descriptors to `count`, as far as the hard limit allows. */
void process_allow_files(uint64_t count);

/* An eventfd, never to be closed, that becomes readable at SIGTERM, SIGINT or SIGHUP. The same
 * signal again ends the process at once, even if it is stuck writing. */
int process_catch_stop(struct error *err);
