/* Connects our standard streams to a job. They are relayed as bytes: no descriptor of ours, and
 * above all not the user's terminal, is ever handed to the sandbox. */
#pragma once

#include "sandbox/jobs.h"

/* True if a person is at all three streams. */
bool attach_is_interactive(void);

/* Runs the job to its end, with a terminal of its own if asked. A signal to stop is passed on. A
 * second one, SIGHUP, or any with a terminal ends the call, and the job with it. */
int attach_run(struct sandbox *sandbox, const struct job_request *request, bool terminal,
               struct outcome *outcome, struct error *err);

struct invocation;
/* Prints what was blocked and the notes, and logs how it ended. */
void attach_report(struct invocation *invocation, const struct outcome *outcome);
