#include "keeper/egress/egress.h"

#include "keeper/egress/connection.h"
#include "policy/inspection.h"

#define GRANTS_MAX JOBS_RUNNING_MAX
#define SSH_PORT 22

struct grant {
    LIST_ENTRY(grant) entry;
    struct egress *egress;
    char *job;
    struct network_policy policy;
    struct timer *expiry;
};

struct egress *egress_new(struct loop *loop, const int queue_fds[2],
                          struct egress_observer observer)
{
    struct egress *egress = xalloc(sizeof *egress);
    *egress = (struct egress){ loop, queue_fds[0], interceptor_new(loop, queue_fds[1], observer),
                               observer };
    return egress;
}

struct ruling egress_judge(const struct egress *egress, const char *job,
                           const struct endpoint *target)
{
    struct ruling ruling = policy_judge(&egress->policy, target);
    for (const struct grant *grant = LIST_FIRST(&egress->grants); grant && !ruling_allows(&ruling);
         grant = LIST_NEXT(grant, entry)) {
        /* A lookup sends nothing out, so it does not matter who asks. */
        if (target->port && !text_equal(grant->job, job))
            continue;
        struct ruling granted = policy_judge(&grant->policy, target);
        if (ruling_allows(&granted))
            ruling = granted;
    }
    return ruling;
}

static void review_connections(struct egress *egress)
{
    for (struct connection *next, *one = LIST_FIRST(&egress->connections); one; one = next) {
        next = LIST_NEXT(one, entry);
        connection_review(one);
    }
}

void egress_set_policy(struct egress *egress, const struct network_policy *policy)
{
    policy_fini(&egress->policy);
    policy_copy(&egress->policy, policy);
    for (struct grant *next, *grant = LIST_FIRST(&egress->grants); grant; grant = next) {
        next = LIST_NEXT(grant, entry);
        egress_revoke(egress, grant->job);
    }
    review_connections(egress);
}

static struct grant *find_grant(const struct egress *egress, const char *job)
{
    struct grant *grant = job ? LIST_FIRST(&egress->grants) : NULL;
    while (grant && !text_equal(grant->job, job))
        grant = LIST_NEXT(grant, entry);
    return grant;
}

bool egress_revoke(struct egress *egress, const char *job)
{
    struct grant *grant = find_grant(egress, job);
    if (!grant)
        return false;
    LIST_REMOVE(grant, entry);
    egress->grant_count--;
    timer_free(grant->expiry);
    policy_fini(&grant->policy);
    free(grant->job);
    free(grant);
    review_connections(egress);
    return true;
}

static void on_expiry(void *user)
{
    const struct grant *grant = user;
    struct egress *egress = grant->egress;
    egress_revoke(egress, grant->job);
    egress->observer.changed(egress->observer.user);
}

int egress_grant(struct egress *egress, const char *job, const struct network_policy *policy,
                 uint64_t limit_ms, struct error *err)
{
    if (find_grant(egress, job))
        return 0;
    if (egress->grant_count == GRANTS_MAX)
        return fail(err, EAGAIN, "%d installs are running; wait for some to end", GRANTS_MAX);
    struct grant *grant = xalloc(sizeof *grant);
    *grant = (struct grant){ .egress = egress,
                             .job = xstrdup(job),
                             .expiry = timer_new(egress->loop, on_expiry, grant) };
    policy_copy(&grant->policy, policy);
    timer_start(grant->expiry, limit_ms);
    LIST_INSERT_HEAD(&egress->grants, grant, entry);
    egress->grant_count++;
    return 0;
}

static void add_port(struct strings *ports, unsigned port)
{
    scoped_free char *text = xformat("%u", port);
    strings_add_once(ports, text);
}

static void add_ports(struct strings *ports, const struct network_policy *policy)
{
    struct endpoint entry;
    for (size_t i = 0; i < policy->web_ports.count; i++)
        add_port(ports, port_parse(bytes_of(policy->web_ports.items[i])));
    for (size_t i = 0; i < policy->allow_private.count; i++)
        if (endpoint_parse(bytes_of(policy->allow_private.items[i]), 0, &entry))
            add_port(ports, entry.port);
}

static bool needs_authority(const struct egress *egress)
{
    const struct network_policy *policy = &egress->policy;
    bool reaches = policy->secrets.count || policy->requests.count;
    for (size_t i = 0; i < policy->download_hosts.count; i++)
        reaches |= patterns_cover(&policy->allow_hosts, policy->download_hosts.items[i]);
    return egress->grant_count || (policy->mode == NETWORK_WEB && reaches);
}

void egress_describe(const struct egress *egress, struct buffer *message)
{
    scoped_strings ports = { 0 };
    if (policy_may_inspect(&egress->policy)) {
        struct bytes authority =
            needs_authority(egress) ? interceptor_authority(egress->interceptor) : bytes_of("");
        message_add_bytes(message, FIELD_AUTHORITY, authority.data, authority.size);
    }
    if (egress->policy.mode == NETWORK_NAT) {
        message_add_number(message, FIELD_NAT, true);
        return;
    }
    if (egress->policy.mode == NETWORK_WEB) {
        add_ports(&ports, &egress->policy);
        add_port(&ports, SSH_PORT); /* Only to explain the refusal. */
    }
    for (const struct grant *grant = LIST_FIRST(&egress->grants); grant;
         grant = LIST_NEXT(grant, entry)) {
        add_ports(&ports, &grant->policy);
        message_add_text(message, FIELD_GRANT, grant->job);
    }
    message_add_number(message, FIELD_TUNNEL, ports.count > 0);
    message_add_list(message, FIELD_PORT, &ports);
}
