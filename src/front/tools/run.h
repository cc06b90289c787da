/* What the tools that run something share: their arguments, one-offs, and the outcome's shape. */
#pragma once

#include "front/tools/tool.h"
#include "sandbox/jobs.h"

/* clang-format off */
#define PARAM_OPTIONAL_SANDBOX_ID \
    { "sandbox_id", PARAM_TEXT, "Where to run. Omit it for a fresh sandbox that is gone " \
      "afterwards, or with a project, a shared one.", .max = 200 }
#define PARAM_MAX_OUTPUT \
    { "max_output_bytes", PARAM_INTEGER, "Of each stream, if not 14 KB in all. Longer output " \
      "keeps its start and end.", .min = 16, .max = JOB_REPLY_MAX }
#define PARAMS_OF_A_RUN \
    { "timeout_seconds", PARAM_NUMBER, "Stop it after this long. The default is the operator's, " \
      "usually 600.", .min = 0.125, .max = 31536000 }, \
    { "wait_seconds", PARAM_NUMBER, "After this long, return with status running; the job goes on.", .min = 0.125, .max = 3600, .initial = "50" }, \
    PARAM_MAX_OUTPUT, \
    { "network", PARAM_TEXT, "Only without sandbox_id: that sandbox's network. web allows " \
      "HTTP and HTTPS.", .choices = network_mode_names }
/* clang-format on */

/* From wait_seconds, max_output_bytes and the offsets, where the tool has them. */
struct output_view run_view(struct call *call);

/* From timeout_seconds, within the operator's ceiling. */
int run_timeout(const struct call *call, uint64_t *timeout_ms, struct error *err);

/* Opens the sandbox that the call names, or else the project's shared one, or makes a one-off.
 * It leaves `view` the time that is left, or zeroes it if nobody is waiting any more. */
int run_open(struct call *call, struct sandbox *sandbox, struct output_view *view,
             struct error *err);
/* Takes the time spent behind earlier calls, on a start or on an install off the wait. */
void run_shorten_wait(struct output_view *view, uint64_t since_ms);

/* True if the files that the call's job writes would be lost unless they are reported. */
bool run_needs_outputs(const struct call *call, const struct sandbox *sandbox);

/* Ends a one-off that this call made, unless there is a reason to `keep` it. Call it last. */
void run_close(struct call *call, struct sandbox *sandbox, bool keep);

/* Puts the outcome in the result. True if there is more to fetch later. */
bool run_report(struct call *call, struct sandbox *sandbox, const struct output_view *view,
                struct outcome *outcome);
