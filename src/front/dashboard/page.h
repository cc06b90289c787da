/* The dashboard: one HTML document that needs nothing but tool calls. Its source is in web/. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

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

/* Opening a link that holds a secret in the user's browser. */

/* Any user can read a command line, so the browser is given a private file in `folder` that leads
 * on to `url`. Returns that file's path, for the caller to remove and free, or NULL on failure.
 * `url` must need no escaping in HTML. */
char *browser_open(const char *folder, const char *url, struct error *err);
