#include "front/profiles/profile.h"

#include "front/profiles/computer/computer.h"
#include "front/profiles/reply.h"
#include "front/tools/dashboard.h"

#define PAGE_URI "ui://kilntainers/computers"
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
    reply_result(reply, call, 0);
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
    .groups = (const struct tool *const[]){ tools, NULL },
    .resources = (const struct resource *const[]){ &page, NULL },
    .instructions = instructions,
};

const struct profile profile_computer = {
    .name = "computer",
    .server_name = "Kilntainers",
    .toolset = &toolset,
    .usage_exit = 2,
    .setting_exit = 1,
    .take_flags = computer_take_flags,
    .translate = computer_translate,
    .complete = complete,
};
