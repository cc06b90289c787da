/* Tools. One row gives a tool's schema, the checks on its arguments, its annotations and its page
 * in the reference. Nothing here knows of transports or protocol revisions. */
#pragma once

#include "sandbox/sandbox.h"

enum param_type {
    PARAM_TEXT, /* No NUL. If optional, "" and "null" mean absent. */
    PARAM_DATA, /* Any text, taken exactly as given. */
    PARAM_INTEGER,
    PARAM_NUMBER, /* For both: if optional and below the minimum, 0 means absent. */
    PARAM_FLAG,
    PARAM_TEXTS,   /* A list of text with no NUL. */
    PARAM_OBJECTS, /* A list of objects that have `fields`. */
};

struct param {
    const char *name;
    enum param_type type;
    const char *help;
    bool required;
    double min, max;     /* Of a number. For the rest, they count bytes or items. */
    const char *initial; /* The default, as JSON. */
    const char *const *choices;
    const struct param *fields;
    bool words;   /* A text that may also come as a list of its words. */
    bool audited; /* A command or code: the audit log gets its hash. */
    bool raw;     /* Of PARAM_TEXTS: the items may hold NULs, which the handler looks for. */
};

/* A request whose arguments have passed the checks in its row. */
struct call {
    const struct caller *caller;
    const struct settings *settings;
    json_t *args;   /* With defaults filled in, and without what is absent. */
    json_t *result; /* An object for the handler to fill. */
    json_t *images; /* See call_add_image(). */
    json_t *audit;  /* The log entry, for sizes and the like. Never for contents. */
    bool unlogged;  /* Set by a polled tool: if this call succeeds, it is not logged. */
    json_t *facts;  /* An object for what the handler has to tell its dialect. */
    uint64_t began_ms;
    bool unbounded; /* Set if the result is as large as was asked for, or is not for a model. */
    struct slow_start *start; /* See slow_start.h. */
};

struct tool;
struct tool_reply;

/* Another server's manners (profiles/). Its tools ignore arguments that they do not know, and never
 * take 0 for absent. */
struct dialect {
    /* Fills a zeroed reply. `failure` is NULL for success, and `call->args` is NULL if the
     * arguments were refused. */
    void (*answer)(const struct tool *tool, struct call *call, const struct error *failure,
                   struct tool_reply *reply);
    /* Optional. Once its code is set, every call fails with it. */
    const struct error *bad_settings;
};

struct tool {
    const char *name, *title, *help;
    const char *returns;        /* For the reference. */
    const struct param *params; /* Ends at a NULL name. */
    bool for_apps;              /* Not listed to a client that is known to show no MCP Apps. */
    bool read_only, destructive, idempotent, open_world;
    const char *meta;                                 /* Optional: its _meta, as JSON. */
    bool (*offered)(const struct settings *settings); /* NULL for always. */
    /* Optional: names the queue in which a call waits for earlier ones, or gives NULL for none.
     * The caller frees the name. */
    char *(*queue)(const json_t *args, const struct caller *caller);
    int (*handle)(struct call *call, struct error *err);
    const struct dialect *dialect; /* NULL for cubby's own. */
};

/* Rows that many tools share. */
#define PARAM_SANDBOX_ID                                                                           \
    {                                                                                              \
        "sandbox_id", PARAM_TEXT, "From sandbox_create.", .required = true, .max = 200             \
    }
#define PATH_BYTES_MAX 16384

/* arguments.c. Each returns NULL, 0 or nothing for an absent argument. */
const char *arg_text(const json_t *args, const char *name);
struct bytes arg_bytes(const json_t *args, const char *name);
uint64_t arg_count(const json_t *args, const char *name);
double arg_number(const json_t *args, const char *name);
bool arg_flag(const json_t *args, const char *name);
/* False if absent, which an empty list is not. */
bool arg_texts(const json_t *args, const char *name, struct strings *out);
/* A file name, with \xNN turned back into bytes (store/json.h). The caller frees it. */
char *arg_path(const json_t *args, const char *name);

/* Checks `given` and returns it in the shape that the functions above read. NULL on failure. */
json_t *arguments_check(const struct param *params, const json_t *given, struct error *err);
/* The same, with the manners of `struct dialect`. */
json_t *arguments_dialect_check(const struct param *params, const json_t *given, struct error *err);
/* toolset.c */
json_t *arguments_schema(const struct param *params);
/* With the defaults, the lengths and the nulls that a Python server publishes. */
json_t *arguments_dialect_schema(const struct param *params);

/* call.c */

/* Opens the sandbox that the `sandbox_id` argument names. */
int call_open_sandbox(struct call *call, struct sandbox *sandbox, struct error *err);
void call_add_note(struct call *call, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
void call_add_image(struct call *call, const char *mime_type, const void *data, size_t size);

struct tool_reply {
    bool failed;
    char *text;      /* The result as JSON, or "code: what was wrong and what to do". */
    json_t *result;  /* NULL on failure, and with images, which a client would drop for it. */
    json_t *images;  /* MCP's image blocks. */
    json_t *content; /* A dialect's own blocks, instead of `text`. */
};

void tool_reply_fini(struct tool_reply *reply);

/* The `ticket` for a caller of tool_call(), or NULL. Take it as the call arrives. */
struct ticket *tool_take_ticket(const struct tool *tool, const struct caller *caller,
                                const json_t *arguments);

/* Checks the arguments, runs the tool and writes the audit log. */
struct tool_reply tool_call(const struct tool *tool, const struct caller *caller,
                            const json_t *arguments);
/* Logs a call that never reached a tool, and gives its reply. */
struct tool_reply tool_decline(const char *name, const struct caller *caller,
                               const struct error *err);
