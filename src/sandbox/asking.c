#include "sandbox/asking.h"

#include "policy/policy.h"
#include "sandbox/discover.h"
#include "sandbox/network.h"
#include "store/audit.h"
#include "store/settings_network.h"

void asking_list(const struct sandbox *sandbox, struct strings *hosts)
{
    const struct network_policy *policy = &sandbox->record.network;
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply, row;
    struct bytes field;
    struct host host;
    message_begin(&request, KEEPER_HOSTS);
    if (sandbox->record.wrap.server ||
        sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, &(struct error){ 0 }) < 0)
        return;
    for (size_t cursor = 0; message_next(&reply, FIELD_ROW, &cursor, &field);) {
        const char *text =
            message_parse(field.data, field.size, &row) > 0 ? message_text(&row, FIELD_HOST) : NULL;
        if (text && message_number(&row, FIELD_VERDICT) == VERDICT_NOT_LISTED &&
            host_parse(bytes_of(text), &host) && policy_is_public(&host) &&
            !patterns_cover(&policy->allow_hosts, host.text) &&
            !strings_contain(&policy->declined_hosts, host.text))
            strings_add_once(hosts, host.text);
    }
    strings_sort(hosts);
}

static int read_host(const struct sandbox *sandbox, const char *text, struct host *host,
                     struct error *err)
{
    const struct network_policy *policy = &sandbox->record.network;
    if (!host_parse(bytes_of(text), host))
        return fail(err, EINVAL,
                    "'%.300s' is not a host; give one name such as example.com, with no scheme, "
                    "port, path or *",
                    text);
    if (!policy_is_public(host))
        return fail(err, EPERM,
                    "%s is private; only a sandbox that is made with --allow-private HOST:PORT can "
                    "reach it",
                    host->text);
    if (MAX(policy->allow_hosts.count,
            policy->granted_hosts.count + policy->declined_hosts.count) >= NET_HOSTS_MAX)
        return fail(err, EINVAL, "the sandbox already lists %d hosts", NET_HOSTS_MAX);
    return 0;
}

int asking_grant(struct sandbox *sandbox, const char *text, struct error *err)
{
    scoped(policy_fini) struct network_policy policy = { 0 };
    struct host host;
    if (read_host(sandbox, text, &host, err) < 0)
        return error_result(err);
    scoped_json *entry = audit_entry("host_granted");
    json_put(entry, "sandbox", json_string(sandbox->record.id));
    json_put(entry, "host", json_string(host.text));
    if (audit_write(sandbox->caller->context->settings->audit_log, entry, err) < 0)
        return error_result(err);
    policy_copy(&policy, &sandbox->record.network);
    policy_grant_host(&policy, host.text);
    return network_replace(sandbox, &policy, err);
}

int asking_decline(struct sandbox *sandbox, const char *text, struct error *err)
{
    struct host host;
    if (read_host(sandbox, text, &host, err) < 0)
        return error_result(err);
    strings_add_once(&sandbox->record.network.declined_hosts, host.text);
    return discover_save(sandbox, err);
}

/* False if there is nothing to ask, or a yes would not be enough. */
static bool find_beyond(const struct sandbox *sandbox, const struct strings *wanted,
                        struct strings *beyond)
{
    scoped_strings hosts = { 0 }, ceiling = { 0 };
    struct host host;
    network_host_ceiling(sandbox->caller->context->settings, &sandbox->record, &ceiling);
    settings_add_hosts(&hosts, wanted, &(struct error){ 0 });
    for (size_t i = 0; i < hosts.count; i++) {
        if (patterns_cover(&ceiling, hosts.items[i]))
            continue;
        if (!host_parse(bytes_of(hosts.items[i]), &host) || !policy_is_public(&host) ||
            strings_contain(&sandbox->record.network.declined_hosts, host.text))
            return false;
        strings_add(beyond, host.text);
    }
    return beyond->count && beyond->count <= ASKED_HOSTS_MAX;
}

int asking_ask(const struct caller *caller, const char *id, const struct strings *wanted,
               struct error *err)
{
    scoped_sandbox seen = SANDBOX_CLOSED, locked = SANDBOX_CLOSED;
    scoped_strings beyond = { 0 };
    if (!caller->confirm || caller->context->settings->max_network == NETWORK_NONE)
        return 0;
    if (sandbox_open_for(caller, id, OPERATION_SET_NETWORK, false, &seen, err) < 0)
        return error_result(err);
    if (!find_beyond(&seen, wanted, &beyond))
        return 0;
    scoped_free char *hosts = strings_join(&beyond, ", ");
    scoped_free char *question = xformat(
        "Let the sandbox %s reach %s? It can then send anything there%s.", seen.record.id, hosts,
        seen.record.project ? ", your project's files included" : " that it can read");
    if (!caller->confirm(caller->user, question))
        return fail(
            err, EPERM,
            "the user has not allowed %.600s; do without, or ask them to run `cubby allow %s %s`",
            hosts, seen.record.id, beyond.items[0]);
    if (sandbox_open_for(caller, id, OPERATION_SET_NETWORK, true, &locked, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < beyond.count; i++)
        if (asking_grant(&locked, beyond.items[i], err) < 0)
            return error_result(err);
    return 0;
}
