#include "front/cli/command.h"

#include "front/http/server.h"
#include "front/mcp/process.h"
#include "front/mcp/stdio.h"
#include "front/profiles/profile.h"
#include "sandbox/spare.h"

static int choose_tools(const struct invocation *invocation, const struct toolset *toolset,
                        struct strings *names, struct error *err)
{
    const char *list = invocation_option(invocation, "tools");
    scoped_strings given = { 0 };
    strings_split(&given, list ? list : "", ", ");
    for (size_t i = 0; i < given.count; i++) {
        const char *name = given.items[i];
        bool whole = toolset_find(toolset, name) || text_starts(name, "sandbox_");
        strings_adopt(names, xformat("%s%s", whole ? "" : "sandbox_", name));
        if (!toolset_find(toolset, names->items[i]))
            return fail(err, EINVAL,
                        "--tools: there is no tool '%.80s'; `cubby help reference` lists them",
                        name);
    }
    return 0;
}

const struct toolset *invocation_toolset(const struct invocation *invocation,
                                         struct strings *only_tools, struct error *err)
{
    const struct toolset *toolset = profile_choose(invocation_option(invocation, "profile"), err);
    return toolset && choose_tools(invocation, toolset, only_tools, err) == 0 ? toolset : NULL;
}

static void on_listening(void *user, const char *url)
{
    (void)user;
    print_notice("serving MCP at %s/mcp", url);
}

static int serve(struct invocation *invocation, struct error *err)
{
    scoped_strings tools = { 0 };
    const char *address = invocation_option(invocation, "http");
    const struct toolset *toolset = invocation_toolset(invocation, &tools, err);
    if (!toolset || !backend_find(invocation->settings.backend, err))
        return error_result(err);
    process_allow_files(PROCESS_FILES_WANTED);
    if (!address && isatty(STDIN_FILENO))
        print_notice(
            "waiting for an MCP client on standard input; the README shows how to add one");
    invocation->context.from_tool = true;
    invocation->context.fork_keepers = false;
    invocation->context.spare = spare_new(&invocation->context);
    sandbox_sweep_later(&invocation->context);
    if (address)
        return http_serve(&(struct http_plan){ &invocation->context, toolset, &tools, address,
                                               .listening = on_listening },
                          err);
    return mcp_serve_stdio(&invocation->context, toolset, &tools, err);
}

const struct command commands_mcp[] = {
    { "mcp", "[OPTIONS]",
      "Serve the sandbox tools over MCP on standard input and output, or over HTTP. The settings "
      "are the ceiling for what a model can ask.",
      (const struct option_row[]){
          { "http", "ADDR:PORT",
            "Serve Streamable HTTP at /mcp instead. Port 0 picks a free one." },
          { "profile", "NAME",
            "Stand in for another server: llm-sandbox, code-sandbox, computer or vm-sandbox." },
          { "tools", "LIST", "Offer only these tools, such as sandbox_run,sandbox_check." },
          { 0 } },
      .unlogged = true, .run = serve },
    { 0 },
};
