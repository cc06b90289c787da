/* Commands as the other servers run them: to their end, within one call. */
#pragma once

#include "front/tools/tool.h"
#include "sandbox/jobs.h"

struct output_rule {
    uint64_t each_bytes; /* The start of each stream that is kept. */
    uint64_t both_bytes; /* The same for the two together, or 0. */
    bool kill;           /* Stop a command that writes more. */
};

/* As jobs_run(), but it waits for the end. A stream that was over the rule is `truncated`. */
int command_run(struct sandbox *sandbox, const struct job_request *request,
                const struct output_rule *rule, struct outcome *outcome, struct error *err);

/* From a number of seconds. 0 is the operator's ceiling, and more than that is refused. */
int command_timeout(const struct call *call, uint64_t seconds, uint64_t *timeout_ms,
                    struct error *err);

/* Cuts the streams to what `room` can carry, keeping their starts or their ends. */
void command_fit(struct outcome *outcome, bool keep_ends, size_t room);

/* Adds a line to stderr. */
void command_add_notice(struct outcome *outcome, const char *fmt, ...)
    __attribute__((format(printf, 2, 3)));

/* Adds sentences on the limits that were hit, other than time, and on blocked connections. */
void command_explain(const struct outcome *outcome, struct strings *sentences);
/* The same, as notes of the call. */
void command_note(struct call *call, const struct outcome *outcome);

/* Members of a result: stdout and stderr, and stdout_truncated and stderr_truncated. */
void command_put_streams(json_t *object, struct outcome *outcome);
void command_put_truncated(json_t *object, const struct outcome *outcome);
/* The exit code and the sizes, for cubby's own log. */
void command_audit(struct call *call, const struct outcome *outcome);

/* Results as the Python MCP SDK shapes them, which all four servers are built on. */

/* Each adds a block of content. */
void reply_add_text(struct tool_reply *reply, const char *text);
void reply_add_json(struct tool_reply *reply, const json_t *value, size_t flags);

/* An uncaught exception. */
void reply_exception(struct tool_reply *reply, const struct tool *tool, const struct error *err);

/* The call's result as JSON text with Jansson's `flags`, and as the structured result. A string or
 * a list is under the sole key "result". Its notes, which no such shape has a place for, follow as
 * blocks of their own. */
void reply_result(struct tool_reply *reply, struct call *call, size_t flags);

/* For a handler that returns a string. */
void call_return_text(struct call *call, const char *fmt, ...)
    __attribute__((format(printf, 2, 3)));

/* Clients drop the connection at a line of 10 MiB, and text is sent twice, with its escapes. */
#define REPLY_TEXT_ROOM (8 * MIB + 512 * KIB)

/* How much of the start (or the end) of valid UTF-8 fits in `*room`, which it lowers. */
size_t reply_fit(struct bytes text, bool from_end, size_t *room);
