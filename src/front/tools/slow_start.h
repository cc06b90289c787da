/* A pull, a copy or a boot can outlast wait_seconds. So a call that may need one is handled on a
 * thread of its own. If the time runs out first, the caller is told the ids that the sandbox and
 * the job will have, and the thread goes on to start that job. */
#pragma once

#include "front/tools/tool.h"

/* For a tool that runs something. */
int slow_start_handle(struct call *call, int (*handle)(struct call *call, struct error *err),
                      struct error *err);

/* For that handler. The first two are NULL if it has not been given a thread. */
const char *slow_start_sandbox_id(const struct call *call);
const char *slow_start_job_id(const struct call *call);
/* Its sandbox runs. True if the caller has gone, so that nothing need wait for the job. */
bool slow_start_arrive(struct call *call);

/* For a tool that names a job, which may be such a one: waits up to `wait_ms` for it to start, or
 * with `stop` calls that off. 1 if this has given the call its result, and 0 to go on as usual. */
int slow_start_await(struct call *call, uint64_t wait_ms, bool stop, struct error *err);

/* The call's sandbox_id may have been given out early. This waits until that sandbox is made. */
int slow_start_await_sandbox(const struct call *call, struct error *err);

/* Calls them all off and waits, as a server ends. */
void slow_start_end_all(void);
