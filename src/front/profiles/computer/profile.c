#include "front/profiles/profile.h"
#include "base/clock.h"
#include "base/sha256.h"
#include "front/profiles/command.h"
#include "front/profiles/computer/computer.h"
#include "front/profiles/state.h"
#include "front/tools/dashboard.h"

#define PAGE_URI "ui://kilntainers/computers"

#define SPACES " \t\r\n"

static bool is_another_profiles(const char *id)
{
    return text_starts(id, CODE_SANDBOX_PREFIX) || text_starts(id, LLM_LIBRARIES_PREFIX);
}

/* The caller frees it. NULL on failure. */
static char *read_id(const json_t *args, struct error *err)
{
    const char *given = arg_text(args, "computer_id");
    const char *start = given + strspn(given, SPACES);
    size_t length = strlen(start);
    while (length && strchr(SPACES, start[length - 1]))
        length--;
    scoped_free char *id = xstrndup(start, length);
    if (record_check_id(id, err) < 0 || *id == '-' || id[length - 1] == '-')
        error_set(err, EINVAL,
                  "computer_id is '%.80s'; use 1 to 63 of a-z, 0-9 and -, with no - at either end",
                  id);
    else if (is_another_profiles(id))
        error_set(err, EINVAL, "ids that start as '%s' does are reserved; choose another", id);
    else
        return take(id);
    return NULL;
}

/* Worked out instead of remembered, so that connections leave nothing behind in the server. */
static char *default_id(const struct caller *caller)
{
    scoped_buffer key = { 0 };
    buffer_append(&key, computer_settings.salt, sizeof computer_settings.salt);
    buffer_printf(&key, "%s\n%s", caller->tenant ? caller->tenant : "",
                  caller->connection ? caller->connection : "");
    return xformat("default-computer-%.12s", sha256_of(buffer_bytes(&key)).text);
}

/* What stands for the provider's id: the same until the computer is made anew. */
static json_t *instance_id(const struct record *record)
{
    scoped_free char *key = xformat("%s %ju", record->id, (uintmax_t)record->created_ms);
    return json_format("%.12s", sha256_of(bytes_of(key)).text);
}

static bool is_temporary(const struct record *record)
{
    return record->temporary || record->kept_since_ms;
}

static json_t *describe(const struct sandbox_summary *item)
{
    const struct record *record = &item->record;
    bool on_fly = text_equal(record->backend, "fly");
    const char *state =
        item->running ? (on_fly ? "started" : "running") : (on_fly ? "stopped" : "exited");
    return json_pack("{s:s, s:o, s:o, s:s, s:b, s:o?, s:s}", "computer_id", record->id,
                     "sandbox_id", instance_id(record), "backend", json_text(record->backend),
                     "state", state, "temporary", is_temporary(record), "image",
                     json_text(record->image), "created_at", clock_text(record->created_ms).text);
}

static int computer_list(struct call *call, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (sandbox_list(call->caller, &listing, err) < 0)
        return error_result(err);
    json_t *computers = json_array();
    for (const struct sandbox_summary *item = listing.items; item < listing.items + listing.count;
         item++)
        if (!item->problem && !item->record.one_off && !is_another_profiles(item->record.id))
            json_array_append_new(computers, describe(item));
    json_put(call->result, "computers", computers);
    json_put_number(call->result, "count", json_array_size(computers));
    call->unlogged = true; /* The dashboard polls it. */
    return 0;
}

static int explain_missing(const char *id, struct error *err)
{
    if (err->reason == REASON_NO_SANDBOX)
        return fail(err, ENOENT, "there is no computer '%s'; computer_list names them", id);
    return error_result(err);
}

static int make(struct call *call, const char *id, bool temporary, struct sandbox *sandbox,
                struct error *err)
{
    const struct sandbox_options options = { .id = id,
                                             .image = debian_choose(call),
                                             .persistent = !temporary };
    if (sandbox_create(call->caller, &options, sandbox, err) < 0)
        return error_result(err);
    if (debian_advice(call, sandbox))
        call_add_note(call, "%s", debian_advice(call, sandbox));
    return 0;
}

/* Opens the computer, or makes it. A NULL id is a new one. */
static int attach(struct call *call, const char *id, struct sandbox *sandbox, struct error *err)
{
    bool temporary = arg_flag(call->args, "temporary");
    scoped_named_lock lock = id ? named_lock(call->caller, "attach", id, err) : -1;
    if (id && lock < 0)
        return lock;
    if ((!id || sandbox_open(call->caller, id, sandbox, err) < 0) &&
        ((id && err->reason != REASON_NO_SANDBOX) || make(call, id, temporary, sandbox, err) < 0))
        return error_result(err);
    json_put(call->audit, "sandbox", json_string(sandbox->record.id));
    if (arg_text(call->args, "computer_id") && is_temporary(&sandbox->record) != temporary)
        return fail(err, EINVAL, "computer '%s' exists with temporary %s; pass that on every call",
                    id, temporary ? "false" : "true");
    return 0;
}

static int report_computer(struct call *call, const struct sandbox *sandbox)
{
    json_put(call->audit, "sandbox", json_string(sandbox->record.id));
    json_put(call->result, "ok", json_true());
    json_put(call->result, "computer_id", json_string(sandbox->record.id));
    json_put(call->result, "sandbox_id", instance_id(&sandbox->record));
    json_put(call->result, "temporary", json_boolean(is_temporary(&sandbox->record)));
    return 0;
}

static int read_command(const struct call *call, struct strings *args, struct job_request *request,
                        struct error *err)
{
    const char *command = arg_text(call->args, "command");
    const char *directory = arg_text(call->args, "working_directory");
    uint64_t seconds = arg_count(call->args, "timeout");
    arg_texts(call->args, "args", args);
    /* Callers match the first words of these. */
    if (command && args->count)
        return fail(err, EINVAL, "Cannot provide both 'command' and 'args'; give one");
    if (!command && !args->count)
        return fail(err, EINVAL, "Must provide either 'command' or 'args'");
    if (directory && *directory != '/' && !path_beneath(directory, "~"))
        return fail(err, EINVAL, "working_directory must be an absolute path");
    if (command && computer_settings.shell) {
        strings_add(args, computer_settings.shell);
        strings_add(args, "-c");
        strings_add(args, take(command));
    }
    *request = (struct job_request){ .command = command,
                                     .args = args,
                                     .input = arg_bytes(call->args, "stdin"),
                                     .directory = directory ? directory : "/",
                                     .timeout_ms = call->settings->default_timeout_ms };
    return seconds ? command_timeout(call, seconds, &request->timeout_ms, err) : 0;
}

static void report_run(struct call *call, const struct sandbox *sandbox, uint64_t timeout_ms,
                       struct outcome *outcome)
{
    command_fit(outcome, false, REPLY_TEXT_ROOM);
    if (outcome->limit == LIMIT_TIME) {
        command_add_notice(outcome, "[kilntainers: timed out after %ju s, and was stopped]",
                           (uintmax_t)(timeout_ms / SECOND_MS));
    } else if (outcome->streams[STREAM_OUT].truncated || outcome->streams[STREAM_ERR].truncated) {
        command_add_notice(
            outcome, "[kilntainers: output limit exceeded (%ju bytes); only the start is shown]",
            (uintmax_t)computer_settings.output_limit);
        outcome->exit_code = 1;
    }
    command_audit(call, outcome);
    json_put(call->result, "computer_id", json_string(sandbox->record.id));
    json_put(call->result, "temporary", json_boolean(is_temporary(&sandbox->record)));
    command_put_streams(call->result, outcome);
    json_put_number(call->result, "exit_code", (uint64_t)outcome->exit_code);
    json_put_number(call->result, "exec_duration_ms", outcome->duration_ms);
    command_note(call, outcome);
}

static char *computer_queue(const json_t *args, const struct caller *caller)
{
    return arg_text(args, "computer_id") ? read_id(args, &(struct error){ 0 }) : default_id(caller);
}

static int computer_exec(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_strings args = { 0 };
    struct job_request request;
    const struct output_rule rule = { computer_settings.output_limit,
                                      computer_settings.output_limit, .kill = true };
    scoped_free char *id =
        arg_text(call->args, "computer_id") ? read_id(call->args, err) : default_id(call->caller);
    if (!id || read_command(call, &args, &request, err) < 0 || attach(call, id, &sandbox, err) < 0)
        return error_result(err);
    scoped_named_lock lock = named_lock(call->caller, "use", id, err);
    if (lock < 0 || command_run(&sandbox, &request, &rule, &outcome, err) < 0)
        return error_result(err);
    report_run(call, &sandbox, request.timeout_ms, &outcome);
    return 0;
}

static int computer_create(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *id = NULL;
    if ((arg_text(call->args, "computer_id") && !(id = read_id(call->args, err))) ||
        attach(call, id, &sandbox, err) < 0)
        return error_result(err);
    report_computer(call, &sandbox);
    return sandbox_start(&sandbox, err);
}

/* Opens the computer that the call names, which must exist. */
static int find(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_free char *id = read_id(call->args, err);
    if (!id)
        return error_result(err);
    json_put(call->audit, "sandbox", json_string(id));
    return sandbox_open(call->caller, id, sandbox, err) < 0 ? explain_missing(id, err) : 0;
}

static int computer_restart(struct call *call, struct error *err)
{
    scoped_sandbox old = SANDBOX_CLOSED, sandbox = SANDBOX_CLOSED;
    if (find(call, &old, err) < 0 ||
        sandbox_restart(call->caller, old.record.id, &sandbox, err) < 0)
        return error_result(err);
    return report_computer(call, &sandbox);
}

/* Not sandbox_reset(): this one takes the image and the limits that are configured now. */
static int computer_factory_reset(struct call *call, struct error *err)
{
    scoped_sandbox old = SANDBOX_CLOSED, sandbox = SANDBOX_CLOSED;
    if (find(call, &old, err) < 0)
        return error_result(err);
    scoped_named_lock lock = named_lock(call->caller, "attach", old.record.id, err);
    if (lock < 0 || sandbox_destroy(call->caller, old.record.id, false, err) < 0 ||
        make(call, old.record.id, is_temporary(&old.record), &sandbox, err) < 0)
        return error_result(err);
    return report_computer(call, &sandbox);
}

static int computer_delete(struct call *call, struct error *err)
{
    scoped_free char *id = read_id(call->args, err);
    if (!id)
        return error_result(err);
    json_put(call->audit, "sandbox", json_string(id));
    if (sandbox_destroy(call->caller, id, false, err) < 0)
        return explain_missing(id, err);
    json_put(call->result, "ok", json_true());
    json_put(call->result, "computer_id", json_string(id));
    json_put(call->result, "deleted", json_true());
    return 0;
}

#define VISIBLE "\"visibility\": [\"model\", \"app\"]"
#define META "{\"ui\": {" VISIBLE "}}"

static void answer(const struct tool *tool, struct call *call, const struct error *failure,
                   struct tool_reply *reply)
{
    if (!call->args) {
        reply_exception(reply, tool, failure);
        return;
    }
    reply->failed = failure != NULL;
    if (failure && tool->handle == computer_exec) {
        reply_add_text(reply, failure->text);
        return;
    }
    if (failure) {
        json_object_clear(call->result);
        json_put(call->result, "error", json_text(failure->text));
    }
    /* Callers expect one block, so any notes stay in the object. */
    reply_add_json(reply, call->result, 0);
    reply->result = json_incref(call->result);
}

static const struct dialect dialect = { answer };

/* clang-format off */
#define PARAM_COMPUTER \
    { "computer_id", PARAM_TEXT, "The computer, as computer_list gives it.", .required = true, \
      .max = 200 }
#define PARAM_TEMPORARY \
    { "temporary", PARAM_FLAG, "A temporary computer ends with this connection, and a permanent " \
      "one stays. It must match on every call that names the computer.", .initial = "true" }

/* Flags can change the description of the first. */
static struct tool tools[] = {
    { "sandbox_exec", "Run a command",
      "Run a command on an isolated Linux computer, usually Debian with apt-get, and get its "
      "stdout, stderr and exit_code. Give command or args. Files and background processes last "
      "between calls; the folder and variables do not.",
      .params = (const struct param[]){
          { "command", PARAM_TEXT, "Shell text.", .audited = true },
          { "args", PARAM_TEXTS, "Instead of command: a program and its arguments, with no shell.",
            .max = 100000, .audited = true },
          { "stdin", PARAM_DATA, "Text for its standard input.", .max = 2 * MIB },
          { "working_directory", PARAM_TEXT, "An absolute path to start in.",
            .max = PATH_BYTES_MAX },
          { "timeout", PARAM_INTEGER, "Stop it after this many seconds; usually 120.", .min = 1 },
          { "computer_id", PARAM_TEXT, "The computer, which is made if it does not exist. Omit it "
            "for this connection's own.", .max = 200 },
          PARAM_TEMPORARY,
          { 0 } },
      .destructive = true, .open_world = true, .meta = META, .queue = computer_queue,
      .handle = computer_exec, .dialect = &dialect },

    { "computer_create", "Create a computer", "Make a computer, or attach to the one with this id.",
      .params = (const struct param[]){
          { "computer_id", PARAM_TEXT, "1 to 63 of a-z, 0-9 and -. Omit it for a new random one.",
            .max = 200 },
          PARAM_TEMPORARY,
          { 0 } },
      .meta = META, .handle = computer_create, .dialect = &dialect },

    { "computer_list", "List computers", "List the computers and their states.",
      .params = (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true, .meta = META, .handle = computer_list,
      .dialect = &dialect },

    { "computer_dashboard", "Open the dashboard", "Show the user a page on which to manage computers.",
      .params = (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true,
      .meta = "{\"ui\": {" VISIBLE ", \"resourceUri\": \"" PAGE_URI "\"}}",
      .handle = computer_list, .dialect = &dialect },

    { "computer_restart", "Restart a computer", "End all of a computer's processes, keeping its files.",
      .params = (const struct param[]){ PARAM_COMPUTER, { 0 } },
      .destructive = true, .meta = META, .handle = computer_restart, .dialect = &dialect },

    { "computer_factory_reset", "Reset a computer", "Erase a computer and make it anew under the same id.",
      .params = (const struct param[]){ PARAM_COMPUTER, { 0 } },
      .destructive = true, .meta = META, .handle = computer_factory_reset, .dialect = &dialect },

    { "computer_delete", "Delete a computer", "Delete a computer and all its files.",
      .params = (const struct param[]){ PARAM_COMPUTER, { 0 } },
      .destructive = true, .meta = META, .handle = computer_delete, .dialect = &dialect },
    { 0 },
};
/* clang-format on */

static int complete(struct settings *settings, struct error *err)
{
    if (computer_settings.description)
        tools[0].help = computer_settings.description;
    if (computer_settings.more_description)
        tools[0].help = xformat("%s\n\n%s", tools[0].help, computer_settings.more_description);
    return computer_complete(settings, err);
}

static char *instructions(const struct settings *settings)
{
    static const char *const networks[] = { "have no network",
                                            "can reach the web over HTTP and HTTPS",
                                            "have full network access" };
    return xformat("sandbox_exec runs commands on isolated Linux computers, which %s.",
                   networks[settings->network]);
}

static const struct resource page = {
    PAGE_URI,
    "Sandbox Computer Dashboard",
    "A page on which to manage the computers.",
    APP_MIME_TYPE,
    .meta = "{\"ui\": {\"csp\": {}, \"prefersBorder\": true}}",
    .read = dashboard_read_for_computers,
};

static const struct toolset toolset = {
    .groups = (const struct tool *const[]){ tools, tools_page, NULL },
    .resources = (const struct resource *const[]){ &page, NULL },
    .instructions = instructions,
};

const struct profile profile_computer = {
    .name = "computer",
    .server_name = "Kilntainers",
    .toolset = &toolset,
    .variables = "KILNTAINERS_* FLY_* DOCKER_HOST",
    .usage_exit = 2,
    .setting_exit = 1,
    .take_flags = computer_take_flags,
    .serves_http = computer_serves_http,
    .translate = computer_translate,
    .complete = complete,
};
