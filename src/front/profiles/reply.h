/* Results as the Python MCP SDK shapes them, which all four servers are built on. */
#pragma once

#include "front/tools/tool.h"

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
