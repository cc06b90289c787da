/* Interpreters that take code over a socket, their descriptor 3, and may serve many calls.
 *
 * Each call is a job. An idle interpreter is simply what its last call left in the background, and
 * the next call takes its processes and streams over. Calls run one at a time, in order.
 *
 *   to it     "SIZE FOLDER\n" and SIZE bytes of code. FOLDER is for the call's artifacts.
 *   from it   "ready PID\n", once, when SIGINT has become safe to send
 *             "value SIZE\n" and SIZE bytes, at most CODE_VALUE_MAX + 1
 *             "done EXIT_CODE\n", after its output. One that is not live exits instead.
 *
 * While a call runs, its code may be in the workspace, as JOB.py, JOB.cjs or JOB.mjs. That is
 * removed when the job ends.
 *
 * It is a workload, so nothing that it says is trusted. */
#pragma once

#include "guest/job.h"

/* Runs `code` as `job`, which is new. Calls with the same `name` share a live interpreter, and one
 * with NULL has one of its own. */
void interpreter_call(struct job *job, const struct strings *argv, const struct strings *env,
                      struct bytes code, const char *name);

/* Stops a call and what it started, sparing the interpreter. False if that does not apply. */
bool interpreter_stop(struct job *job, enum limit limit);

/* For every job whose first process has ended. */
void interpreter_ended(struct job *job);
