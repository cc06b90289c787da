/* The protocol's revisions, and what differs between them. */
#pragma once

#include "front/tools/toolset.h"

enum revision {
    REVISION_NONE,
    REVISION_2024_11_05,
    REVISION_2025_03_26, /* Annotations, progress messages, and the only one with batches. */
    REVISION_2025_06_18, /* Titles and structured results. */
    REVISION_2025_11_25,
    REVISION_2026_07_28, /* The modern era: no handshake, and the revision in every request. */
};

#define REVISION_NEWEST_LEGACY REVISION_2025_11_25
#define REVISION_MODERN REVISION_2026_07_28
#define META_KEY(name) "io.modelcontextprotocol/" name

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_NO_RESOURCE = -32002, /* Legacy only. */
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* REVISION_NONE for NULL, and for one that we do not have. */
enum revision revision_parse(const char *text);
bool revision_is_legacy(enum revision revision);
/* Their names, newest first. */
json_t *revision_list(void);

/* Whether `value`, which may be NULL, can be a request's id or a progress token. */
bool is_request_id(const json_t *value);

/* For a process that stands in for another server. Call it before there are threads. */
void revision_name_server(const char *name);

json_t *shape_initialize(enum revision revision, const struct toolset *toolset,
                         const struct settings *settings);
json_t *shape_discover(const struct toolset *toolset, const struct settings *settings);
json_t *shape_tool(enum revision revision, const struct tool *tool);
json_t *shape_tool_reply(enum revision revision, const struct tool_reply *reply);

/* Each takes its last argument. A `cacheable` result gets the modern era's hints. */
json_t *shape_response(enum revision revision, const json_t *id, bool cacheable, json_t *result);
json_t *shape_error(const json_t *id, int code, const char *text, json_t *data);
