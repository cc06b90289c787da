#include "policy/policy.h"

#include <stdarg.h>
#include <stdio.h>

#include "link/protocol.h"
#include "policy/address.h"

const char *const network_mode_names[] = { "none", "web", "nat", NULL };

struct ruling ruling_of(enum verdict verdict, const char *fmt, ...)
{
    struct ruling ruling = { verdict };
    va_list args;
    va_start(args, fmt);
    vsnprintf(ruling.why, sizeof ruling.why, fmt, args);
    va_end(args);
    return ruling;
}

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[VERDICT_COUNT] = {
        "public",     "private_grant", "offline",  "not_listed",  "port",
        "not_public", "protocol",      "too_many", "unreachable", "abandoned",
    };
    return verdict < VERDICT_COUNT ? names[verdict] : "unknown";
}

/* A sandbox's programs resolve "localhost" themselves, so the two cannot be told apart. */
static const char *without_localhost(const struct endpoint *endpoint)
{
    return text_equal(endpoint->host.text, "localhost") ? "127.0.0.1" : endpoint->host.text;
}

static bool is_granted(const struct strings *entries, const struct endpoint *target)
{
    struct endpoint entry;
    for (size_t i = 0; i < entries->count; i++)
        if (endpoint_parse(bytes_of(entries->items[i]), 0, &entry) &&
            (!target->port || entry.port == target->port) &&
            text_equal(without_localhost(&entry), without_localhost(target)))
            return true;
    return false;
}

static bool is_web_port(const struct strings *ports, unsigned port)
{
    for (size_t i = 0; i < ports->count; i++)
        if (port_parse(bytes_of(ports->items[i])) == port)
            return true;
    return false;
}

struct ruling policy_judge(const struct network_policy *policy, const struct endpoint *target)
{
    const char *host = target->host.text, *what;
    struct address address;
    if (policy->mode != NETWORK_WEB)
        return ruling_of(VERDICT_OFFLINE, "the sandbox's network is %s",
                         network_mode_names[policy->mode]);
    if (is_granted(&policy->allow_private, target))
        return (struct ruling){ VERDICT_GRANTED };
    if (address_parse(host, &address) && (what = address_why_not_public(&address)))
        return ruling_of(VERDICT_NOT_PUBLIC, "it is %s", what);
    if (host_is_internal(host))
        return ruling_of(VERDICT_NOT_PUBLIC, "it is not a public name");
    if (target->port && !is_web_port(&policy->web_ports, target->port))
        return ruling_of(VERDICT_PORT,
                         "only web traffic (HTTP and HTTPS) is allowed, and %u is not a web port",
                         target->port);
    if (!patterns_cover(&policy->allow_hosts, host))
        return ruling_of(VERDICT_NOT_LISTED, "it is not among the allowed hosts");
    return (struct ruling){ VERDICT_PUBLIC };
}

void policy_fini(struct network_policy *policy)
{
    strings_fini(&policy->allow_hosts);
    strings_fini(&policy->allow_private);
    strings_fini(&policy->web_ports);
    *policy = (struct network_policy){ 0 };
}

void policy_add_to_message(const struct network_policy *policy, struct buffer *message)
{
    message_add_number(message, FIELD_NETWORK, policy->mode);
    message_add_list(message, FIELD_ALLOW_HOST, &policy->allow_hosts);
    message_add_list(message, FIELD_ALLOW_PRIVATE, &policy->allow_private);
    message_add_list(message, FIELD_WEB_PORT, &policy->web_ports);
}

void policy_from_message(struct network_policy *policy, const struct message *message)
{
    uint64_t mode = message_number(message, FIELD_NETWORK);
    policy->mode = mode <= NETWORK_NAT ? mode : NETWORK_NONE;
    message_list(message, FIELD_ALLOW_HOST, &policy->allow_hosts);
    message_list(message, FIELD_ALLOW_PRIVATE, &policy->allow_private);
    message_list(message, FIELD_WEB_PORT, &policy->web_ports);
}
