#include <stdio.h>

#include "base/random.h"
#include "front/cli/command.h"
#include "front/dashboard/page.h"
#include "front/http/server.h"
#include "front/mcp/stdio.h"
#include "front/profiles/profile.h"
#include "front/wording.h"
#include "sandbox/one_off.h"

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

/* A client that has no folder open starts its servers in the home folder or in the root. */
static void drop_accidental_project(struct invocation *invocation)
{
    if (!strings_contain(&invocation->flags, "project=.") &&
        !strings_contain(&invocation->flags, "project=./"))
        return;
    scoped_free char *named = settings_home(), *home = path_resolve(named ? named : "/"),
                     *here = path_resolve(".");
    if (!text_equal(here, "/") && !path_beneath(home, here))
        return;
    scoped_strings given = invocation->settings.projects;
    invocation->settings.projects = (struct strings){ 0 };
    for (size_t i = 0; i < given.count; i++) {
        scoped_free char *real = path_resolve(given.items[i]);
        if (!text_equal(real, here))
            strings_add(&invocation->settings.projects, given.items[i]);
    }
    print_notice(
        "--project . is %s here, so it is not shown; start the client in a project's folder", here);
}

static int serve(struct invocation *invocation, struct error *err)
{
    scoped_strings tools = { 0 };
    const char *address = invocation_option(invocation, "http");
    const struct toolset *toolset = invocation_toolset(invocation, &tools, err);
    if (!toolset || !backend_find(invocation->settings.backend, err))
        return error_result(err);
    drop_accidental_project(invocation);
    process_allow_files(PROCESS_FILES_WANTED);
    if (!address && isatty(STDIN_FILENO))
        print_notice(
            "waiting for an MCP client on standard input; the README shows how to add one");
    invocation->context.from_tool = true;
    invocation->context.wording = &wording_for_tools;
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

/* The dashboard in an ordinary browser. Its user is the operator, so it reaches every sandbox. */

struct visit {
    struct invocation *invocation;
    char *token, *launcher;
};

static void visit_fini(struct visit *visit)
{
    if (visit->launcher)
        unlink(visit->launcher);
    free(visit->launcher);
    free(visit->token);
}

static bool wants_browser(const struct invocation *invocation)
{
    if (invocation_option(invocation, "no-open"))
        return false;
    return getenv("BROWSER") ||
           (isatty(STDOUT_FILENO) && (getenv("DISPLAY") || getenv("WAYLAND_DISPLAY")));
}

/* A browser sends a fragment to no server, and puts it in no Referer. */
static void dashboard_on_listening(void *user, const char *url)
{
    struct visit *visit = user;
    struct error err;
    scoped_free char *link = xformat("%s/#token=%s", url, visit->token);
    print_notice("the dashboard is at this link until you press Ctrl-C. Keep it private: it "
                 "controls all your sandboxes");
    puts(link);
    fflush(stdout);
    if (!wants_browser(visit->invocation))
        return;
    if (!context_store(&visit->invocation->context, &err) ||
        !(visit->launcher = browser_open(visit->invocation->settings.state_dir, link, &err)))
        print_notice("%s. Open the link yourself", err.text);
}

static bool never(const struct settings *settings)
{
    (void)settings;
    return false;
}

/* cubby's tools, with sandbox_diff even without --project: others' sandboxes may have one. Not the
 * copies, which for the operator reach any path on the host. */
static struct tool *operator_tools(void)
{
    size_t count = toolset_count(&toolset_cubby);
    struct tool *tools = xalloc((count + 1) * sizeof *tools);
    for (size_t i = 0; i < count; i++) {
        tools[i] = *toolset_at(&toolset_cubby, i);
        if (text_equal(tools[i].name, "sandbox_diff"))
            tools[i].offered = NULL;
        if (text_starts(tools[i].name, "sandbox_copy_"))
            tools[i].offered = never;
    }
    return tools;
}

static int dashboard_serve(struct invocation *invocation, struct error *err)
{
    const char *port = invocation_option(invocation, "port");
    if (port && (!*port || strlen(port) > 5 || port[strspn(port, "0123456789")] ||
                 strtoul(port, NULL, 10) > UINT16_MAX))
        return fail(err, EINVAL, "--port is '%.40s'; give a number up to 65535", port);
    if (!backend_find(invocation->settings.backend, err))
        return error_result(err);
    if (!settings_source(&invocation->settings, "gui"))
        invocation->settings.desktop.gui = GUI_CONTROL;

    scoped(visit_fini) struct visit visit = { invocation, random_name("", 32) };
    scoped_free char *address = xformat("127.0.0.1:%s", port ? port : "0");
    scoped_free struct tool *tools = operator_tools();
    scoped_buffer page = { 0 }, policy = { 0 };
    struct toolset toolset = toolset_cubby;
    toolset.groups = (const struct tool *const[]){ tools, NULL };
    page_write(PAGE_STANDALONE, &page);
    page_write_policy(PAGE_STANDALONE, &policy);
    buffer_append_text(&policy, "; frame-ancestors 'none'");
    invocation->context.fork_keepers = false;
    sandbox_sweep_later(&invocation->context);
    return http_serve(&(struct http_plan){ .context = &invocation->context,
                                           .toolset = &toolset,
                                           .address = address,
                                           .page = buffer_text(&page),
                                           .page_policy = buffer_text(&policy),
                                           .operator_token = visit.token,
                                           .listening = dashboard_on_listening,
                                           .user = &visit },
                      err);
}

const struct command commands_dashboard[] = {
    { "dashboard", "[OPTIONS]",
      "Watch and control all your sandboxes in a browser. The settings apply to those made there, "
      "and --gui is control unless given.",
      (const struct option_row[]){
          { "port", "PORT", "Listen on this port of 127.0.0.1, instead of a free one." },
          { "no-open", NULL, "Only print the link." },
          { 0 } },
      .unlogged = true, .run = dashboard_serve },
    { 0 },
};
