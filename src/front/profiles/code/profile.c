#include <strings.h>

#include "base/clock.h"
#include "base/program.h"
#include "base/utf8.h"
#include "front/profiles/code/code.h"
#include "front/profiles/command.h"
#include "front/profiles/profile.h"
#include "store/audit.h"

/* Error codes and audit records. */

#define NAMED(name)                                                                                \
    {                                                                                              \
        CODE_##name, #name                                                                         \
    }

static const char *name_of(const struct error *failure)
{
    static const struct {
        int code;
        const char *name;
    } names[] = {
        NAMED(INVALID_SESSION),
        NAMED(SESSION_EXPIRED),
        NAMED(INVALID_REQUEST),
        NAMED(INVALID_PATH),
        NAMED(PATH_TRAVERSAL),
        NAMED(FILE_NOT_FOUND),
        NAMED(FILE_TOO_LARGE),
        NAMED(BINARY_FILE),
        NAMED(UNSAFE_FILE_TYPE),
        NAMED(WORKSPACE_LIMIT_EXCEEDED),
        NAMED(CONTAINER_UNAVAILABLE),
        NAMED(CONTAINER_START_FAILED),
        NAMED(CONTAINER_REMOVAL_FAILED),
        NAMED(PROCESS_CLEANUP_FAILED),
        NAMED(TIMEOUT),
        { ENAMETOOLONG, "INVALID_PATH" },
        { ENOSPC, "WORKSPACE_LIMIT_EXCEEDED" },
        { ECANCELED, "REQUEST_CANCELLED" },
    };
    for (size_t i = 0; i < COUNT_OF(names) && !code_settings.bad.code; i++)
        if (names[i].code == failure->code)
            return names[i].name;
    return "INTERNAL_ERROR";
}

static json_t *session_hash(const struct call *call)
{
    const json_t *holder = json_object_get(call->result, "session_id") ? call->result : call->args;
    struct bytes id = arg_bytes(holder, "session_id");
    scoped_free char *hash = code_session_hash(id);
    return id.size ? json_string(hash) : json_null();
}

static void write_record(const struct tool *tool, const struct call *call, const char *code)
{
    static const char *const of_a_run[] = { "exit_code", "timed_out" };
    static const char *const facts[] = { "file_count", "submitted_bytes", "stdout_bytes",
                                         "stderr_bytes", "cleanup_result" };
    struct error err;
    scoped_json *entry =
        json_pack("{s:o, s:s, s:o, s:s}", "timestamp",
                  json_format("%.23s000+00:00", clock_text(clock_wall_ms()).text), "tool",
                  tool->name, "session_hash", session_hash(call), "result", code ? code : "ok");
    json_put_number(entry, "duration_ms", clock_now_ms() - call->began_ms);
    for (size_t i = 0; i < COUNT_OF(of_a_run) && !code; i++) {
        json_t *value = json_object_get(call->result, of_a_run[i]);
        json_object_set(entry, of_a_run[i], value ? value : json_null());
    }
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        json_put(entry, facts[i], json_incref(json_object_get(call->facts, facts[i])));
    if (audit_write(code_settings.audit_log, entry, &err) < 0)
        say("%s", err.text);
}

static void answer(const struct tool *tool, struct call *call, const struct error *failure,
                   struct tool_reply *reply)
{
    static const struct error overdue = { CODE_TIMEOUT,
                                          "the sandbox took too long over the files; try again" };
    if (!call->args) {
        reply_exception(reply, tool, failure);
        return;
    }
    if (failure && failure->code == ECANCELED && arg_flag(call->facts, "overdue"))
        failure = &overdue;
    const char *code = failure ? name_of(failure) : NULL;
    write_record(tool, call, code);
    if (failure) {
        json_put(call->result, "ok", json_false());
        json_put(call->result, "error",
                 json_pack("{s:s, s:o}", "code", code, "message", json_text(failure->text)));
    }
    reply_result(reply, call, JSON_INDENT(2));
    reply->failed = arg_flag(call->facts, "is_error");
}

const struct dialect code_dialect = { answer, &code_settings.bad };

struct code_settings code_settings = { .max_sessions = 3 };

static char *default_audit_log(void)
{
    const char *base = variable_text("XDG_STATE_HOME");
    scoped_free char *home = settings_home();
    if (base && *base == '/')
        return xformat("%s/code-sandbox-mcp/audit.jsonl", base);
    return home ? xformat("%s/.local/state/code-sandbox-mcp/audit.jsonl", home) : NULL;
}

static int choose_audit_log(struct error *err)
{
    const char *enabled = variable_text("CODE_SANDBOX_AUDIT_ENABLED");
    scoped_free char *path = variable_path("CODE_SANDBOX_AUDIT_LOG");
    if (enabled && strcasecmp(enabled, "false") == 0)
        return 0;
    code_settings.audit_log = path ? take(path) : default_audit_log();
    if (enabled && strcasecmp(enabled, "true") != 0)
        return fail(err, EINVAL, "CODE_SANDBOX_AUDIT_ENABLED is '%.80s'; give true or false",
                    enabled);
    return 0;
}

static int translate(struct settings *settings, struct strings *options, struct error *err)
{
    (void)options;
    static const struct alias aliases[] = {
        { "CODE_SANDBOX_MAX_LIFETIME", "max-lifetime", "s", 30, 3600 },
        { "CODE_SANDBOX_IDLE_TIMEOUT", "idle-timeout", "s", 10, 1800 },
        { "CODE_SANDBOX_DEFAULT_TIMEOUT", "default-timeout", "s", 1, 120 },
        { "CODE_SANDBOX_MAX_TIMEOUT", "max-timeout", "s", 1, 300 },
        { 0 },
    };
    if (choose_audit_log(err) < 0 || variable_apply_aliases(settings, aliases, err) < 0)
        return error_result(err);
    /* Caught here, since settings_load() would not let the server start. */
    if (settings->max_timeout_ms && settings->default_timeout_ms > settings->max_timeout_ms) {
        settings->default_timeout_ms = settings->max_timeout_ms;
        return fail(err, EINVAL, "CODE_SANDBOX_DEFAULT_TIMEOUT is above CODE_SANDBOX_MAX_TIMEOUT");
    }
    return variable_count("CODE_SANDBOX_MAX_SESSIONS", 1, 20, &code_settings.max_sessions, err);
}

static int complete(struct settings *settings, struct error *err)
{
    (void)err;
    bool own_default = settings_source(settings, "default-timeout") != NULL;
    settings->network = settings->max_network = NETWORK_NONE;
    default_number(settings, "max-lifetime", 600 * SECOND_MS);
    default_number(settings, "idle-timeout", 180 * SECOND_MS);
    default_number(settings, "max-timeout",
                   MAX(120 * SECOND_MS, own_default ? settings->default_timeout_ms : 0));
    default_number(settings, "default-timeout", MIN(30 * SECOND_MS, settings->max_timeout_ms));
    default_number(settings, "memory", MIN(512 * MIB, settings->max_memory));
    default_number(settings, "cpus", 1000);
    default_number(settings, "pids", 128);
    default_number(settings, "disk", 2 * WORKSPACE_BYTES_MAX);
    images_default(settings, "node:22-slim");
    return 0;
}

static char *instructions(const struct settings *settings)
{
    (void)settings;
    return xstrdup("Runs JavaScript in a sandbox with no network. Call create_sandbox, write_files "
                   "and run_javascript, and destroy_sandbox when you have finished.");
}

static char *session_queue(const json_t *args, const struct caller *caller)
{
    (void)caller;
    return xformat("session %s", arg_text(args, "session_id"));
}

/* clang-format off */
#define PARAM_SESSION \
    { "session_id", PARAM_DATA, "The session, as create_sandbox gave it.", .required = true, \
      .min = 32, .max = 128 }

static const struct tool tools[] = {
    { "create_sandbox", "Create a sandbox",
      "Make an offline sandbox with Node.js and an empty workspace, and get its session_id.",
      .params = (const struct param[]){ { 0 } }, .handle = code_create, .dialect = &code_dialect },

    { "write_files", "Write files",
      "Write text files into the workspace, with their folders. A file has at most 2 MiB, and the "
      "workspace 100 files and folders.",
      .params = (const struct param[]){
          PARAM_SESSION,
          { "files", PARAM_OBJECTS, "The files.", .required = true, .max = WORKSPACE_ENTRIES_MAX,
            .fields = (const struct param[]){
                { "path", PARAM_DATA, "Relative to the workspace.", .required = true },
                { "content", PARAM_DATA, "The text.", .required = true },
                { 0 } } },
          { "overwrite", PARAM_FLAG, "Replace files that exist, instead of skipping them.",
            .initial = "false" },
          { 0 } },
      .destructive = true, .idempotent = true, .queue = session_queue,
      .handle = code_write_files, .dialect = &code_dialect },

    { "list_files", "List files", "List the files and folders in the workspace, or in part of it.",
      .params = (const struct param[]){
          PARAM_SESSION,
          { "path", PARAM_DATA, "Relative to the workspace.", .initial = "\".\"" },
          { "recursive", PARAM_FLAG, "Look inside folders too.", .initial = "true" },
          { "max_depth", PARAM_INTEGER, "How many folders to go down.", .max = 10, .initial = "5" },
          { 0 } },
      .read_only = true, .idempotent = true, .queue = session_queue,
      .handle = code_list_files, .dialect = &code_dialect },

    { "read_file", "Read a file", "Read a text file from the workspace.",
      .params = (const struct param[]){
          PARAM_SESSION,
          { "path", PARAM_DATA, "Relative to the workspace.", .required = true },
          { "max_bytes", PARAM_INTEGER, "The most to read, from the start.", .min = 1,
            .max = WORKSPACE_FILE_MAX, .initial = "65536" },
          { 0 } },
      .read_only = true, .idempotent = true, .queue = session_queue,
      .handle = code_read_file, .dialect = &code_dialect },

    { "delete_files", "Delete files", "Delete files, but not folders, from the workspace.",
      .params = (const struct param[]){
          PARAM_SESSION,
          { "paths", PARAM_TEXTS, "Relative to the workspace.", .required = true,
            .max = WORKSPACE_ENTRIES_MAX, .raw = true },
          { 0 } },
      .destructive = true, .idempotent = true, .queue = session_queue,
      .handle = code_delete_files, .dialect = &code_dialect },

    { "run_javascript", "Run JavaScript",
      "Run a file of the workspace with Node.js and get its exit code and output. Its files last; "
      "its processes end with it.",
      .params = (const struct param[]){
          PARAM_SESSION,
          { "entrypoint", PARAM_DATA, "A .js, .mjs or .cjs file in the workspace.",
            .required = true },
          { "arguments", PARAM_TEXTS, "For the script.", .max = 32, .raw = true, .audited = true },
          { "timeout_seconds", PARAM_INTEGER, "Stop it after this long; usually 30.", .min = 1,
            .max = 120 },
          { 0 } },
      .destructive = true, .queue = session_queue,
      .handle = code_run_javascript, .dialect = &code_dialect },

    { "destroy_sandbox", "Destroy a sandbox", "End a session and delete its files.",
      .params = (const struct param[]){ PARAM_SESSION, { 0 } },
      .destructive = true, .idempotent = true, .handle = code_destroy, .dialect = &code_dialect },
    { 0 },
};
/* clang-format on */

static const struct toolset toolset = {
    .groups = (const struct tool *const[]){ tools, NULL },
    .instructions = instructions,
};

const struct profile profile_code = {
    .name = "code-sandbox",
    .server_name = "code-sandbox",
    .toolset = &toolset,
    .variables = "CODE_SANDBOX_*",
    .bad_settings = &code_settings.bad,
    .translate = translate,
    .complete = complete,
};
