/* Tools that change what a sandbox can reach, and what can reach it. */
#include "front/tools/tool.h"

#include "link/protocol.h"
#include "sandbox/asking.h"
#include "sandbox/network.h"

static int change_network(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings hosts = { 0 };
    const char *mode = arg_text(call->args, "network");
    bool listed = arg_texts(call->args, "allow_hosts", &hosts);
    json_put(call->audit, "network", json_string(mode));
    if (text_equal(mode, "web") && listed &&
        asking_ask(call->caller, arg_text(call->args, "sandbox_id"), &hosts, err) < 0)
        return error_result(err);
    if (sandbox_open_for(call->caller, arg_text(call->args, "sandbox_id"), OPERATION_SET_NETWORK,
                         true, &sandbox, err) < 0 ||
        network_change(&sandbox, mode, listed ? &hosts : NULL, err) < 0)
        return error_result(err);
    if (listed)
        json_put(call->audit, "allow_hosts", json_names(&sandbox.record.network.allow_hosts));
    json_object_update_new(call->result,
                           sandbox_describe(&sandbox.record, store_is_running(sandbox.dir_fd)));
    return 0;
}

static int publish_port(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    unsigned port = (unsigned)arg_count(call->args, "port");
    struct endpoint at;
    if (call_open_sandbox(call, &sandbox, err) < 0 || network_publish(&sandbox, port, &at, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "port", port);
    json_put_number(call->audit, "host_port", at.port);
    json_put(call->result, "url", json_format("http://%s", endpoint_text(&at, 0).text));
    return 0;
}

/* clang-format off */
const struct tool tools_network[] = {
    { "sandbox_network", "Change a sandbox's network",
      "Change what a sandbox can reach, while it runs. Connections that are no longer allowed are "
      "cut, so you can install with network web and then go offline with none.",
      "Its entry as in `sandbox_list`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "network", PARAM_TEXT, "none: offline. web: HTTP and HTTPS to public hosts. nat: "
            "everything, if the operator allows it.", .required = true,
            .choices = network_mode_names },
          { "allow_hosts", PARAM_TEXTS, "With network web, reach only these hosts, such as "
            "[\"pypi.org\", \"*.github.com\"] or [\"*\"]. It replaces the sandbox's list; omit it "
            "to keep that.", .max = NET_HOSTS_MAX },
          { 0 } },
      .idempotent = true, .open_world = true, .handle = change_network },

    { "sandbox_publish", "Publish a port",
      "Let the user open a server that runs in a sandbox: get a URL on the host's loopback that "
      "leads to one of its TCP ports. It works with any network, until the sandbox stops.",
      "`url`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "port", PARAM_INTEGER, "The port that the server listens on inside, such as 8000.",
            .required = true, .min = 1, .max = 65535 },
          { 0 } },
      .idempotent = true, .open_world = true, .handle = publish_port },
    { 0 },
};
/* clang-format on */
