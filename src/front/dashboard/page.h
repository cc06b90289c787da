/* The dashboard: one HTML document that needs nothing but tool calls. Its source is in web/. */
#pragma once

#include "base/buffer.h"

/* Where the page's calls go. */
enum page_kind {
    PAGE_STANDALONE, /* To /mcp at its own origin. */
    PAGE_APP,        /* To the MCP Apps host that frames it. */
    PAGE_COMPUTERS,  /* The same, with the tools of the `computer` profile. */
};

void page_write(enum page_kind kind, struct buffer *out);
/* Its Content-Security-Policy, which the document also carries. */
void page_write_policy(enum page_kind kind, struct buffer *out);

/* What embed.sh makes of web/. */
extern const char page_style[], page_script[];
