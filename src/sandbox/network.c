#include "sandbox/network.h"

#include "keeper/keeper.h"
#include "link/protocol.h"
#include "policy/inspection.h"
#include "policy/policy.h"
#include "sandbox/discover.h"
#include "sandbox/secrets.h"
#include "store/settings_network.h"

static bool operator_lists_hosts(const struct settings *settings)
{
    return settings_source(settings, "allow-host") != NULL;
}

static int check_mode(const struct settings *settings, uint64_t mode, bool listed,
                      struct error *err)
{
    if (mode > settings->max_network)
        return fail(err, EPERM,
                    "network %s is more than the operator allows, which is %s; only they can "
                    "raise that, with --max-network %s",
                    network_mode_names[mode], network_mode_names[settings->max_network],
                    network_mode_names[mode]);
    if (mode == NETWORK_NAT && listed)
        return fail(err, EINVAL,
                    "network nat reaches every host, so it cannot keep to allow_hosts; use "
                    "network web, or drop the list");
    if (mode == NETWORK_NAT && operator_lists_hosts(settings))
        return fail(err, EPERM,
                    "network nat reaches every host, so it cannot keep to the operator's "
                    "--allow-host; use network web");
    return 0;
}

static int check_hosts(const struct strings *ceiling, const struct strings *hosts,
                       struct error *err)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (patterns_cover(ceiling, hosts->items[i]))
            continue;
        scoped_strings brief = { 0 };
        registries_abbreviate(ceiling, &brief);
        scoped_free char *allowed = strings_join(&brief, ", ");
        return fail(err, EPERM,
                    "'%s' is beyond the hosts that the operator allows (%.500s); only they can add "
                    "it, with --allow-host",
                    hosts->items[i], ceiling->count ? allowed : "none");
    }
    return 0;
}

static int choose_reach(const struct settings *settings, const char *mode,
                        const struct strings *allow_hosts, struct network_policy *policy,
                        struct error *err)
{
    int index = mode ? text_index(network_mode_names, mode) : (int)settings->network;
    if (index < 0)
        return fail(err, EINVAL, "'%.100s' is not a network; use none, web or nat", mode);
    policy->mode = (uint64_t)index;
    strings_extend(&policy->allow_private, &settings->allow_private);
    strings_extend(&policy->web_ports, &settings->web_ports);
    if (check_mode(settings, policy->mode, allow_hosts != NULL, err) < 0)
        return error_result(err);
    return settings_add_hosts(&policy->allow_hosts,
                              allow_hosts ? allow_hosts : &settings->allow_hosts, err);
}

int network_check_inspection(const struct network_policy *policy, struct error *err)
{
    if (policy->mode == NETWORK_NAT && (policy->secrets.count || policy->requests.count))
        return fail(err, EPERM,
                    "network nat passes cubby by, so --secret and --allow-request cannot work with "
                    "it; use network web");
    return 0;
}

int network_choose(const struct settings *settings, const char *mode,
                   const struct strings *allow_hosts, struct network_policy *policy,
                   struct error *err)
{
    if (choose_reach(settings, mode, allow_hosts, policy, err) < 0)
        return error_result(err);
    return check_hosts(&settings->allow_hosts, &policy->allow_hosts, err);
}

int network_choose_inspection(const struct settings *settings, struct network_policy *policy,
                              struct error *err)
{
    strings_extend(&policy->requests, &settings->allow_requests);
    strings_extend(&policy->download_hosts, &settings->download_hosts);
    return secrets_choose(settings, policy, err) < 0 ? error_result(err)
                                                     : network_check_inspection(policy, err);
}

void network_copy_inspection(struct network_policy *to, const struct network_policy *from)
{
    strings_extend(&to->requests, &from->requests);
    strings_extend(&to->secrets, &from->secrets);
    strings_extend(&to->placeholders, &from->placeholders);
    strings_extend(&to->download_hosts, &from->download_hosts);
}

static int check_subset(const struct strings *ceiling, const struct strings *items,
                        const char *flag, struct error *err)
{
    for (size_t i = 0; i < items->count; i++)
        if (!strings_contain(ceiling, items->items[i]))
            return fail(err, EPERM, "'%s' is not in this server's %s", items->items[i], flag);
    return 0;
}

int network_check_use(const struct settings *settings, const struct record *record,
                      struct error *err)
{
    const struct network_policy *policy = &record->network;
    scoped_strings ceiling = { 0 };
    strings_extend(&ceiling, &settings->allow_hosts);
    strings_extend(&ceiling, &policy->granted_hosts);
    if (check_mode(settings, policy->mode, false, err) == 0 &&
        (policy->mode != NETWORK_WEB ||
         (check_hosts(&ceiling, &policy->allow_hosts, err) == 0 &&
          check_subset(&settings->allow_private, &policy->allow_private, "--allow-private", err) ==
              0 &&
          check_subset(&settings->web_ports, &policy->web_ports, "--web-ports", err) == 0)))
        return 0;
    return fail_context(err, "sandbox '%s' has more network than this server allows", record->id);
}

int network_check_grants(const struct settings *settings, const struct network_policy *policy,
                         struct error *err)
{
    if (check_subset(&settings->secrets, &policy->secrets, "--secret", err) < 0)
        return error_result(err);
    if (!settings->allow_requests.count)
        return 0;
    if (check_subset(&policy->requests, &settings->allow_requests, "", err) < 0)
        return fail(err, EPERM, "it was made without this server's --allow-request");
    return check_subset(&settings->allow_requests, &policy->requests, "--allow-request", err);
}

/* Changing a sandbox's network */

void network_host_ceiling(const struct settings *settings, const struct record *record,
                          struct strings *ceiling)
{
    /* Another server, which was shown the host's data, may have made it. */
    if (!operator_lists_hosts(settings) && (record->project || record->read.count)) {
        registries_add(ceiling);
        policy_add_bound_hosts(&(struct network_policy){ .requests = settings->allow_requests,
                                                         .secrets = settings->secrets },
                               ceiling);
    } else {
        strings_extend(ceiling, &settings->allow_hosts);
    }
    strings_extend(ceiling, &record->network.granted_hosts);
}

/* A person changes only what they name. A host that they add to a model's sandbox is their grant,
 * or the model's server would refuse the sandbox for having it. */
static void keep_to_persons_choice(const struct sandbox *sandbox, const struct strings *named,
                                   struct network_policy *policy)
{
    const struct network_policy *now = &sandbox->record.network;
    const struct strings *limited = &sandbox->caller->context->settings->download_hosts;
    strings_fini(&policy->allow_private);
    strings_fini(&policy->web_ports);
    strings_extend(&policy->allow_private, &now->allow_private);
    strings_extend(&policy->web_ports, &now->web_ports);
    for (size_t i = 0; named && i < now->download_hosts.count; i++) {
        const char *host = now->download_hosts.items[i];
        if (patterns_cover(named, host) && !strings_contain(limited, host) &&
            !(strings_contain(named, host) && strings_contain(&now->allow_hosts, host)))
            strings_remove(&policy->download_hosts, host);
    }
    for (size_t i = 0; named && i < now->granted_hosts.count; i++)
        if (!patterns_cover(&policy->allow_hosts, now->granted_hosts.items[i]))
            strings_remove(&policy->granted_hosts, now->granted_hosts.items[i]);
    for (size_t i = 0; sandbox->record.made_by_model && i < policy->allow_hosts.count; i++)
        if (!patterns_cover(&now->allow_hosts, policy->allow_hosts.items[i]))
            strings_add_once(&policy->granted_hosts, policy->allow_hosts.items[i]);
}

static int choose_again(const struct sandbox *sandbox, const char *mode,
                        const struct strings *allow_hosts, struct network_policy *policy,
                        struct error *err)
{
    const struct settings *settings = sandbox->caller->context->settings;
    scoped_strings ceiling = { 0 };
    network_host_ceiling(settings, &sandbox->record, &ceiling);
    const struct network_policy *now = &sandbox->record.network;
    network_copy_inspection(policy, now);
    strings_extend(&policy->granted_hosts, &now->granted_hosts);
    strings_extend(&policy->declined_hosts, &now->declined_hosts);
    if (choose_reach(settings, mode, allow_hosts, policy, err) < 0 ||
        network_check_inspection(policy, err) < 0)
        return error_result(err);
    if (!allow_hosts) {
        strings_fini(&policy->allow_hosts);
        policy->allow_hosts = (struct strings){ 0 };
        strings_extend(&policy->allow_hosts, &sandbox->record.network.allow_hosts);
    }
    if (!sandbox->caller->context->from_tool) {
        keep_to_persons_choice(sandbox, allow_hosts, policy);
        return 0;
    }
    return policy->mode == NETWORK_WEB || allow_hosts
               ? check_hosts(&ceiling, &policy->allow_hosts, err)
               : 0;
}

/* Nat is the one network that needs no keeper, and a keeper cannot report that a stop failed. */
static int halt_leftover(const struct backend *backend, const struct record *record,
                         struct error *err)
{
    return backend->traits.nat_without_keeper ? backend->halt(record, err) : 0;
}

static int tell_keeper(const struct backend *backend, struct sandbox *sandbox, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_NETWORK);
    policy_add_to_message(&sandbox->record.network, &request);
    int result = sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, err);
    if (!failed_as(result, err, REASON_DISCONNECTED))
        return result;
    if (store_is_running(sandbox->dir_fd) && keeper_stop(sandbox->dir_fd, -1, err) < 0)
        return error_result(err);
    /* Keepers on other machines learn of the change only from the guest. */
    if (backend->shared)
        return sandbox_boot(sandbox, err) < 0
                   ? error_result(err)
                   : sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, err);
    /* The record is all that a stopped sandbox needs, but only a start shows that NAT works. */
    return sandbox->record.network.mode == NETWORK_NAT
               ? sandbox_boot(sandbox, err)
               : halt_leftover(backend, &sandbox->record, err);
}

/* Puts `other` in the record, and the record's policy in `other`. */
static int exchange_policy(struct sandbox *sandbox, struct network_policy *other, struct error *err)
{
    struct network_policy held = sandbox->record.network;
    sandbox->record.network = *other;
    *other = held;
    return discover_save(sandbox, err);
}

int network_replace(struct sandbox *sandbox, const struct network_policy *policy, struct error *err)
{
    scoped(policy_fini) struct network_policy other = { 0 };
    struct error later;
    const struct backend *backend = sandbox->backend;
    policy_copy(&other, policy);
    if (exchange_policy(sandbox, &other, err) < 0) {
        exchange_policy(sandbox, &other, &later);
        return error_result(err);
    }
    if (tell_keeper(backend, sandbox, err) == 0)
        return 0;
    /* A rise that failed is undone. In any other case the box stops, since it must never run with
     * more than its record says. */
    bool rose = sandbox->record.network.mode > other.mode;
    if (rose && exchange_policy(sandbox, &other, &later) == 0 &&
        tell_keeper(backend, sandbox, &later) == 0)
        return error_result(err);
    if (keeper_stop(sandbox->dir_fd, -1, &later) == 0 &&
        halt_leftover(backend, &sandbox->record, &later) == 0)
        error_append(err, "; the sandbox was stopped, and has network %s on its next use",
                     network_mode_names[sandbox->record.network.mode]);
    else
        error_append(err, "; the sandbox may still be running with the network that it had: %s",
                     later.text);
    return error_result(err);
}

int network_change(struct sandbox *sandbox, const char *mode, const struct strings *allow_hosts,
                   struct error *err)
{
    scoped(policy_fini) struct network_policy policy = { 0 };
    if (choose_again(sandbox, mode, allow_hosts, &policy, err) < 0 ||
        backend_check_network(sandbox->backend, policy.mode, err) < 0)
        return error_result(err);
    return network_replace(sandbox, &policy, err);
}

int network_is_listening(struct sandbox *sandbox, unsigned port, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, NET_IS_LISTENING);
    message_add_number(&request, FIELD_PORT, port);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    return message_number(&reply, FIELD_AWAITED) != 0;
}

int network_connect(struct sandbox *sandbox, unsigned port, struct buffer *early, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    message_begin(&request, NET_INBOUND);
    message_add_number(&request, FIELD_PORT, port);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0)
        return error_result(err);
    buffer_append(early, buffer_text(&wire.in) + wire.held, wire.in.length - wire.held);
    return fd_move(&wire.fd);
}

static void notice_obstacles(struct sandbox *sandbox, unsigned port, const struct endpoint *at)
{
    const struct caller *caller = sandbox->caller;
    const struct network_policy *policy = &sandbox->record.network;
    struct endpoint_text place = endpoint_text(at, 0);
    if (getenv("SSH_CONNECTION"))
        caller_notice(caller,
                      "cubby runs over SSH. To open the URL on another computer, add `-L %s:%s` to "
                      "ssh there.",
                      place.text, place.text);
    scoped_free char *number = xformat("%u", port);

    if (policy->mode == NETWORK_WEB && strings_contain(&policy->web_ports, number))
        caller_notice(caller,
                      "With network web, no new server can listen on port %u. Use another, such "
                      "as 8000.",
                      port);
    else if (network_is_listening(sandbox, port, &(struct error){ 0 }) == 0)
        caller_notice(caller, "Nothing listens on port %u yet. The URL works once a server does.",
                      port);
}

int network_publish(struct sandbox *sandbox, unsigned port, struct endpoint *out, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_PUBLISH);
    message_add_number(&request, FIELD_PORT, port);
    if (sandbox_ask_keeper(sandbox, &request, &wire, &reply, err) < 0)
        return error_result(err);
    const char *host = message_text(&reply, FIELD_HOST);
    if (!host || !host_parse(bytes_of(host), &out->host))
        return fail(err, EPROTO, "the sandbox's keeper named no host for the port");
    out->port = (uint16_t)message_number(&reply, FIELD_PORT);
    notice_obstacles(sandbox, port, out);
    return 0;
}

int network_publish_as_is(struct sandbox *sandbox, unsigned port, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_PUBLISH);
    message_add_number(&request, FIELD_PORT, port);
    message_add_number(&request, FIELD_AS_IS, true);
    return sandbox_ask_keeper(sandbox, &request, &wire, &reply, err);
}

int network_unpublish(struct sandbox *sandbox, unsigned port, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_UNPUBLISH);
    message_add_number(&request, FIELD_PORT, port);
    int result = sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, err);
    return failed_as(result, err, REASON_DISCONNECTED) ? 0 : result;
}

/* Grants */

/* Whether the operator gave the host in a URL of --env, as that of a mirror. */
static bool operator_names_mirror(const struct settings *settings, const char *host)
{
    for (size_t i = 0; i < settings->env.count; i++) {
        const char *item = settings->env.items[i];
        const char *at = strchr(item, '=') ? item : getenv(item);
        for (const char *start = at; at && (at = strcasestr(at, host)); at++)
            if (at > start && strchr("/@", at[-1]) && strchr(":/,| ", at[strlen(host)]))
                return true;
    }
    return false;
}

/* Exact hosts only, and only the private services that are on those hosts. */
static void grant_host(const struct settings *settings, const struct strings *ceiling,
                       const char *host, struct network_policy *policy)
{
    struct endpoint service;
    if (patterns_cover(ceiling, host) ||
        (!operator_lists_hosts(settings) && operator_names_mirror(settings, host)))
        strings_add(&policy->allow_hosts, host);
    for (size_t i = 0; i < settings->allow_private.count; i++)
        if (endpoint_parse(bytes_of(settings->allow_private.items[i]), 0, &service) &&
            text_equal(service.host.text, host))
            strings_add(&policy->allow_private, settings->allow_private.items[i]);
}

int network_grant(const struct sandbox *sandbox, const struct strings *hosts, struct buffer *dial,
                  struct buffer *start, struct error *err)
{
    (void)start; /* The keeper tells the guest which jobs hold a grant. */
    const struct settings *settings = sandbox->caller->context->settings;
    scoped(policy_fini) struct network_policy policy = { .mode = NETWORK_WEB };
    scoped_strings wanted = { 0 }, ceiling = { 0 };
    struct host host;
    if (settings->max_network == NETWORK_NONE)
        return fail(err, EPERM,
                    "the operator allows no network; only they can change that, with "
                    "--max-network web");
    network_host_ceiling(settings, &sandbox->record, &ceiling);
    for (size_t i = 0; i < hosts->count; i++)
        if (host_parse(bytes_of(hosts->items[i]), &host) && !strings_contain(&wanted, host.text)) {
            strings_add(&wanted, host.text);
            grant_host(settings, &ceiling, host.text, &policy);
        }
    strings_extend(&policy.web_ports, &settings->web_ports);
    if (!policy.allow_hosts.count && !policy.allow_private.count)
        return check_hosts(&ceiling, &wanted, err);
    message_add_number(dial, FIELD_GRANT, true);
    policy_add_to_message(&policy, dial);
    return 0;
}

void network_describe(const struct settings *settings, struct buffer *text)
{
    if (settings->max_network == NETWORK_NONE) {
        buffer_append_text(text, "Sandboxes have no network but loopback.");
        return;
    }
    scoped_strings named = { 0 };
    for (size_t i = 0; i < settings->allow_private.count; i++)
        if (!text_equal(settings->allow_private.items[i], FAKE_IP_WORD))
            strings_add(&named, settings->allow_private.items[i]);
    scoped_free char *hosts = strings_join(&settings->allow_hosts, ", ");
    scoped_free char *services = strings_join(&named, ", ");
    buffer_printf(text,
                  "Sandboxes start with network %s; `network` or sandbox_network changes that. "
                  "Network web reaches HTTP and HTTPS, with no proxy set-up, on ",
                  network_mode_names[settings->network]);
    if (strings_contain(&settings->allow_hosts, "*"))
        buffer_append_text(text, "any public host");
    else
        buffer_printf(text, "these public hosts only: %.1000s", *hosts ? hosts : "none");
    if (*services)
        buffer_printf(text, "; it also reaches %.1000s", services);
    buffer_append_text(text, ".");
    scoped_free char *secrets = strings_join(&settings->secrets, " "),
                     *requests = strings_join(&settings->allow_requests, "; ");
    if (*secrets)
        buffer_printf(text,
                      " These variables hold placeholders that work as the real secrets in HTTPS "
                      "headers, and for git, to their hosts: %.1000s.",
                      secrets);
    if (*requests)
        buffer_printf(text, " These hosts take only these requests: %.1000s.", requests);
    if (settings->max_network == NETWORK_NAT && !operator_lists_hosts(settings))
        buffer_append_text(text, " Network nat reaches everything, the local network too.");
}
