/* A toolset is what one server offers: cubby's own tools, or a profile's. */
#pragma once

#include "front/tools/tool.h"

#define APP_MIME_TYPE "text/html;profile=mcp-app" /* Of a resource that is an MCP App. */

struct resource {
    const char *uri, *name, *help, *mime_type;
    const char *meta; /* Optional: its _meta, as JSON. */
    /* Adds its text. It is quick, and touches no sandbox. */
    int (*read)(const struct settings *settings, struct buffer *text, struct error *err);
};

struct toolset {
    const struct tool *const *groups;        /* Ends at NULL, and each group at a NULL name. */
    const struct resource *const *resources; /* Ends at NULL. May be NULL. */
    /* What a model should know before its first call. The caller frees it. */
    char *(*instructions)(const struct settings *settings);
};

extern const struct toolset toolset_cubby;

/* The tool at `index` in the toolset's fixed order, or NULL past the last. */
const struct tool *toolset_at(const struct toolset *toolset, size_t index);
size_t toolset_count(const struct toolset *toolset);
/* NULL if it has none of that name. */
const struct tool *toolset_find(const struct toolset *toolset, const char *name);
