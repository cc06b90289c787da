#include "front/wording.h"

#include "policy/host.h"
#include "sandbox/network.h"

static char *allow_by_flag(const struct sandbox *sandbox, const char *host, bool *names_tool)
{
    bool listed = patterns_cover(&sandbox->record.network.allow_hosts, host);
    *names_tool = false;
    if (!sandbox->record.one_off && sandbox->record.network.mode == NETWORK_WEB)
        return xformat("`cubby allow %s %s` would allow it", sandbox->record.id, host);
    if (!sandbox->record.one_off && listed)
        return xformat("`cubby network %s web` would allow it", sandbox->record.id);
    return xformat("a sandbox made with --network web%s%s would reach it",
                   listed ? "" : " --allow-host ", listed ? "" : host);
}

static char *allow_by_tool(const struct sandbox *sandbox, const char *host, bool *names_tool)
{
    const struct settings *settings = sandbox->caller->context->settings;
    const struct network_policy *policy = &sandbox->record.network;
    scoped_strings ceiling = { 0 };
    network_host_ceiling(settings, &sandbox->record, &ceiling);
    if (settings->max_network == NETWORK_NONE)
        return xstrdup("only the operator can allow it, with --max-network web");
    if (!patterns_cover(&ceiling, host) && sandbox->record.one_off)
        return xformat("only the operator can allow it, with --allow-host %s", host);
    if (!patterns_cover(&ceiling, host) && (!sandbox->caller->confirm || settings->has_profile))
        return xformat(
            "only the operator can allow it, with --allow-host %s or `cubby allow %s %s`", host,
            sandbox->record.id, host);
    *names_tool = true;
    if (sandbox->record.one_off)
        return xstrdup("to allow it, run again with network \"web\"");
    if (policy->mode == NETWORK_NONE && patterns_cover(&policy->allow_hosts, host))
        return xstrdup("to allow it, call sandbox_network with network \"web\"");
    return xformat(
        "to allow it, call sandbox_network with network \"web\" and \"%s\" added to allow_hosts%s",
        host, patterns_cover(&ceiling, host) ? "" : "; the user is then asked");
}

static char *allow_by_option(const struct sandbox *sandbox, const char *host, bool *names_tool)
{
    const struct settings *settings = sandbox->caller->context->settings;
    *names_tool = false;
    if (settings->max_network == NETWORK_NONE || !patterns_cover(&settings->allow_hosts, host))
        return allow_by_tool(sandbox, host, names_tool);
    return xformat("to allow it, add \"%s\" to the sandbox's allowOut", host);
}

const struct wording wording_for_programs = { "The operator", "--discard", "--replace",
                                              "use one of", allow_by_option };
const struct wording wording_for_commands = { "You", "--discard", "--replace",
                                              "give --project just one of", allow_by_flag };
const struct wording wording_for_tools = { "The user", "discard: true", "replace: true",
                                           "set project to one of", allow_by_tool };
