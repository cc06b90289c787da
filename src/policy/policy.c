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
        "public",   "private_grant", "offline",     "not_listed", "port",    "not_public",
        "protocol", "too_many",      "unreachable", "abandoned",  "request",
    };
    return verdict < VERDICT_COUNT ? names[verdict] : "unknown";
}

static bool is_granted(const struct strings *entries, const struct endpoint *target)
{
    struct endpoint entry;
    for (size_t i = 0; i < entries->count; i++)
        if (endpoint_parse(bytes_of(entries->items[i]), 0, &entry) &&
            (!target->port || entry.port == target->port) &&
            host_is_same(entry.host.text, target->host.text))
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

bool policy_is_public(const struct host *host)
{
    struct address address;
    return !host_is_internal(host->text) &&
           !(address_parse(host->text, &address) && address_why_not_public(&address));
}

void policy_grant_host(struct network_policy *policy, const char *host)
{
    strings_add_once(&policy->granted_hosts, host);
    if (!patterns_cover(&policy->allow_hosts, host))
        strings_add(&policy->allow_hosts, host);
    strings_remove(&policy->download_hosts, host);
    strings_remove(&policy->declined_hosts, host);
}

#define AT(member) offsetof(struct network_policy, member)

static const struct {
    size_t offset;
    uint8_t tag; /* 0 if a keeper has no use for it. */
} lists[] = {
    { AT(allow_hosts), FIELD_ALLOW_HOST },
    { AT(allow_private), FIELD_ALLOW_PRIVATE },
    { AT(web_ports), FIELD_WEB_PORT },
    { AT(requests), FIELD_REQUEST_RULE },
    { AT(secrets), FIELD_SECRET },
    { AT(placeholders), FIELD_PLACEHOLDER },
    { AT(download_hosts), FIELD_DOWNLOAD_HOST },
    { AT(granted_hosts) },
    { AT(declined_hosts) },
};

static struct strings *list_at(const struct network_policy *policy, size_t index)
{
    return (struct strings *)((char *)policy + lists[index].offset);
}

void policy_fini(struct network_policy *policy)
{
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        strings_fini(list_at(policy, i));
    *policy = (struct network_policy){ 0 };
}

void policy_copy(struct network_policy *to, const struct network_policy *from)
{
    to->mode = from->mode;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        strings_extend(list_at(to, i), list_at(from, i));
}

void policy_add_to_message(const struct network_policy *policy, struct buffer *message)
{
    message_add_number(message, FIELD_NETWORK, policy->mode);
    for (size_t i = 0; lists[i].tag; i++)
        message_add_list(message, lists[i].tag, list_at(policy, i));
}

void policy_from_message(struct network_policy *policy, const struct message *message)
{
    uint64_t mode = message_number(message, FIELD_NETWORK);
    policy->mode = mode <= NETWORK_NAT ? mode : NETWORK_NONE;
    for (size_t i = 0; lists[i].tag; i++)
        message_list(message, lists[i].tag, list_at(policy, i));
}
