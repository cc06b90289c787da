/* Commands that change what a sandbox can reach, and what can reach it. */
#include <stdio.h>

#include "front/cli/command.h"
#include "sandbox/asking.h"
#include "sandbox/network.h"

static int change_network(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct settings *settings = &invocation->settings;
    const char *mode = invocation->operands.items[1];
    const char *source = settings_source(settings, "allow-host");
    if (text_index(network_mode_names, mode) < 0)
        return fail(err, EINVAL, "'%.80s' is not a mode; give none, web or nat", mode);
    if (!settings_source(settings, "max-network"))
        settings->max_network = NETWORK_NAT;
    json_put(invocation->audit, "network", json_string(mode));
    if (invocation_refuse_creation_flags_but(invocation, "allow-host", err) < 0 ||
        sandbox_open_for(&invocation->caller, invocation_sandbox_id(invocation, 0),
                         OPERATION_SET_NETWORK, true, &sandbox, err) < 0)
        return error_result(err);
    bool listed = source && text_starts(source, "--");
    if (listed)
        json_put(invocation->audit, "allow_hosts", json_names(&settings->allow_hosts));
    return network_change(&sandbox, mode, listed ? &settings->allow_hosts : NULL, err);
}

static int list_waiting(struct invocation *invocation, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    scoped_strings cells = { 0 };
    scoped_json *waiting = json_array();
    const char *only = invocation->operands.count ? invocation_sandbox_id(invocation, 0) : NULL;
    scoped_sandbox named = SANDBOX_CLOSED;
    invocation->caller.watching = true;
    if ((only && sandbox_open(&invocation->caller, only, &named, err) < 0) ||
        sandbox_list(&invocation->caller, &listing, err) < 0)
        return error_result(err);
    words_add(&cells, WORDS("ID", "HOST"));
    for (size_t i = 0; i < listing.count; i++) {
        const char *id = listing.items[i].record.id;
        scoped_sandbox sandbox = SANDBOX_CLOSED;
        scoped_strings hosts = { 0 };
        if (listing.items[i].running && (!only || text_equal(id, only)) &&
            sandbox_open(&invocation->caller, id, &sandbox, err) == 0)
            asking_list(&sandbox, &hosts);
        for (size_t k = 0; k < hosts.count; k++) {
            words_add(&cells, WORDS(id, hosts.items[k]));
            json_array_append_new(
                waiting, json_pack("{s:s, s:s}", "sandbox_id", id, "host", hosts.items[k]));
        }
    }
    scoped_json *result = json_pack("{s:O}", "waiting", waiting);
    if (invocation_option(invocation, "json"))
        print_json(result);
    else if (json_array_size(waiting))
        print_table(&cells, 2);
    else
        print_notice("no running sandbox has a refused host that awaits you");
    return 0;
}

static int allow(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (invocation_refuse_creation_flags(invocation, err) < 0)
        return error_result(err);
    if (invocation->operands.count < 2)
        return list_waiting(invocation, err);
    const char *host = invocation->operands.items[1];
    if (sandbox_open_for(&invocation->caller, invocation_sandbox_id(invocation, 0),
                         OPERATION_SET_NETWORK, true, &sandbox, err) < 0)
        return error_result(err);
    if (invocation_option(invocation, "refuse"))
        return asking_decline(&sandbox, host, err);
    if (asking_grant(&sandbox, host, err) < 0)
        return error_result(err);
    print_notice("%s can reach %s%s, and can send it anything", sandbox.record.id, host,
                 sandbox.record.network.mode == NETWORK_NONE ? " once its network is web" : "");
    return 0;
}

static int publish(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct endpoint at;
    const char *text = invocation->operands.items[1];
    unsigned long port = text[strspn(text, "0123456789")] ? 0 : strtoul(text, NULL, 10);
    if (port < 1 || port > UINT16_MAX)
        return fail(err, EINVAL, "'%.80s' is not a port; give a number from 1 to 65535", text);
    if (invocation_refuse_creation_flags(invocation, err) < 0 ||
        sandbox_open(&invocation->caller, invocation_sandbox_id(invocation, 0), &sandbox, err) <
            0 ||
        network_publish(&sandbox, (unsigned)port, &at, err) < 0)
        return error_result(err);
    json_put_number(invocation->audit, "port", port);
    json_put_number(invocation->audit, "host_port", at.port);
    printf("http://%s\n", endpoint_text(&at, 0).text);
    return 0;
}

/* clang-format off */
const struct command commands_network[] = {
    { "network", "[--allow-host HOST] ID MODE",
      "Change a sandbox's network to none, web or nat. Connections that are no longer allowed are "
      "cut. --allow-host replaces its list of hosts.",
      NULL, 2, 2, .run = change_network },
    { "allow", "[ID HOST]",
      "List refused hosts, or let a sandbox reach one. That holds whatever its server allows, and lets a registry take uploads.",
      (const struct option_row[]){ { "refuse", NULL, "Take the host off this list, and let no model ask for it." },
                                   OPTION_JSON, { 0 } }, 0, 2, .run = allow },
    { "publish", "ID PORT",
      "Print a URL on this machine that leads to a sandbox's port. It works until the sandbox stops.",
      NULL, 2, 2, .run = publish },
    { 0 },
};
/* clang-format on */
