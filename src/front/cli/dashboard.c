/* The dashboard in an ordinary browser. Its user is the operator, so it reaches every sandbox. */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/random.h"
#include "front/dashboard/browser.h"
#include "front/dashboard/page.h"
#include "front/http/server.h"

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
static void on_listening(void *user, const char *url)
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

static int serve(struct invocation *invocation, struct error *err)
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
                                           .listening = on_listening,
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
      .unlogged = true, .run = serve },
    { 0 },
};
