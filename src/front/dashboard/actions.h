/* The actions of sandbox_page. Each is a row like a tool's, which only the page knows. */
#pragma once

#include "front/tools/tool.h"

struct page_action {
    const char *name;
    const struct param *params;
    int (*handle)(struct call *call, struct sandbox *sandbox, struct error *err);
    enum {
        ACTION_LOOKS, /* It starts nothing and is no use of the sandbox. It is logged sparingly. */
        ACTION_REPEATS, /* It is logged sparingly. */
        ACTION_USES,
        ACTION_FOR_OPERATOR, /* A model may be able to call the tool, but not this. */
    } kind;
    enum { OPENS, LOCKS, OPENS_NOTHING } access;
};

#define ACTION_PARAMS(...) ((const struct param[]){ __VA_ARGS__, { 0 } })
#define ACTION_NO_PARAMS ((const struct param[]){ { 0 } })

extern const struct page_action actions_changes[]; /* Ends at a NULL name. */
