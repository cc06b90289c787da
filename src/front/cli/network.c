/* Commands that change what a sandbox can reach, and what can reach it. */
#include <stdio.h>

#include "front/cli/command.h"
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
    { "publish", "ID PORT",
      "Print a URL on this machine that leads to a sandbox's port. It works until the sandbox stops.",
      NULL, 2, 2, .run = publish },
    { 0 },
};
/* clang-format on */
