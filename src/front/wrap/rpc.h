/* Telling MCP's messages from other lines, without changing either. */
#pragma once

#include "base/buffer.h"
#include "policy/host.h"
#include "store/json.h"

#define RPC_LINE_MAX (32 * MIB)

/* A JSON-RPC message or a batch of them, or NULL for anything else. What JavaScript writes and
 * Jansson refuses, such as half of a surrogate pair, is read as U+FFFD. With `strict`, it refuses
 * what would let another reader find other tools in the line, such as a repeated key.
 * Of a line with too many values to parse it gives the outer levels only, or with `strict` NULL. */
json_t *rpc_parse(struct bytes line, bool strict);

/* Whether a line that may be a message has too many values to parse. */
bool rpc_is_oversized(struct bytes line);

/* A batch's messages, or else the one. NULL past the last. */
json_t *rpc_at(json_t *parsed, size_t index);

/* Gathers a stream into lines. */
struct rpc_lines {
    struct buffer data;
    size_t searched; /* That much of it has no newline. */
    size_t given;    /* The length of the line last returned. */
};

/* The next line, with its newline, valid until the next call or addition. At the `end` of the
 * stream the rest counts as one. */
bool rpc_next_line(struct rpc_lines *lines, bool end, struct bytes *line);

/* A request's id as a key, equal for ids that JSON takes as equal. The caller frees it. */
char *rpc_id_key(const json_t *id);
