#include "store/settings_network.h"

#include "base/program.h"
#include "link/protocol.h"
#include "policy/host.h"
#include "policy/inspection.h"
#include "store/audit.h"

int settings_check_host(const char *value, struct error *err)
{
    struct host pattern;
    if (pattern_parse(value, &pattern))
        return 0;
    return fail(err, EINVAL,
                "'%.300s' is not a host; give a name such as example.com, *.example.com or *, in "
                "ASCII and with no scheme, port or path",
                value);
}

int settings_check_private(const char *value, struct error *err)
{
    struct endpoint endpoint;
    if (endpoint_parse(bytes_of(value), 0, &endpoint) || text_equal(value, FAKE_IP_WORD))
        return 0;
    return fail(err, EINVAL,
                "'%.300s' is not HOST:PORT; give one name or address and one port, such as "
                "10.0.0.5:8080",
                value);
}

int settings_check_port(const char *value, struct error *err)
{
    if (port_parse(bytes_of(value)))
        return 0;
    return fail(err, EINVAL, "'%.300s' is not a port from 1 to 65535", value);
}

/* It quotes nothing, since the value may have been put in the name's place. */
int settings_check_secret(const char *value, struct error *err)
{
    scoped_strings sites = { 0 };
    if (secret_parse(value, &sites))
        return 0;
    return fail(err, EINVAL,
                "write NAME@HOST[,HOST], such as GITHUB_TOKEN@github.com,api.github.com: a "
                "variable's name, not its value, and up to %d of name, *.name or name:port",
                INSPECTED_MAX);
}

int settings_check_request(const char *value, struct error *err)
{
    if (request_rule_parse(value, &(struct request_rule){ 0 }))
        return 0;
    return fail(
        err, EINVAL,
        "'%.300s' is not a request; write METHOD HOST/PATH, such as 'GET api.github.com/repos/*'",
        value);
}

int settings_add_hosts(struct strings *list, const struct strings *patterns, struct error *err)
{
    struct host pattern;
    if (patterns->count > NET_HOSTS_MAX)
        return fail(err, EINVAL, "at most %d hosts can be allowed; use *.name", NET_HOSTS_MAX);
    for (size_t i = 0; i < patterns->count; i++) {
        if (!pattern_parse(patterns->items[i], &pattern))
            return settings_check_host(patterns->items[i], err);
        scoped_strings meant = { 0 };
        if (text_equal(pattern.text, REGISTRIES_WORD))
            registries_add(&meant);
        else
            strings_add(&meant, pattern.text);
        for (size_t k = 0; k < meant.count; k++)
            strings_add_once(list, meant.items[k]);
    }
    return 0;
}

static void respell_private(struct strings *entries)
{
    struct endpoint endpoint;
    for (size_t i = 0; i < entries->count; i++)
        if (endpoint_parse(bytes_of(entries->items[i]), 0, &endpoint)) {
            free(entries->items[i]);
            entries->items[i] = xstrdup(endpoint_text(&endpoint, 0).text);
        }
}

int settings_settle_hosts(struct settings *settings, const struct strings *given, bool sees_data,
                          struct error *err)
{
    const struct network_policy bound = { .requests = settings->allow_requests,
                                          .secrets = settings->secrets };
    scoped_strings named = { 0 }, usual = { 0 }, added = { 0 };
    struct host pattern;
    if (settings_add_hosts(&settings->allow_hosts, given, err) < 0)
        return error_result(err);
    policy_add_bound_hosts(&bound, &added);
    for (size_t i = 0; i < added.count; i++)
        if (!patterns_cover(&settings->allow_hosts, added.items[i]))
            strings_add(&settings->allow_hosts, added.items[i]);
    for (size_t i = 0; i < given->count; i++)
        if (pattern_parse(given->items[i], &pattern))
            strings_add(&named, pattern.text);
    if (sees_data || strings_contain(&named, REGISTRIES_WORD))
        registries_add(&usual);
    for (size_t i = 0; i < usual.count; i++)
        if (!patterns_cover(&named, usual.items[i]))
            strings_add(&settings->download_hosts, usual.items[i]);
    return 0;
}

static int check_inspection(struct settings *settings, struct error *err)
{
    if (settings->secrets.count > INSPECTED_MAX || settings->allow_requests.count > INSPECTED_MAX)
        return fail(err, EINVAL, "--secret and --allow-request can each be given at most %d times",
                    INSPECTED_MAX);
    for (size_t i = 0; i < settings->secrets.count; i++) {
        scoped_free char *name = secret_name(settings->secrets.items[i]);
        if (strings_contain(&settings->env, name))
            return fail(err, EINVAL,
                        "--env %.200s would give the sandbox the value that --secret keeps from "
                        "it; drop one",
                        name);
        program_withhold(name);
        const char *value = variable_text(name);
        if (value)
            audit_hide(value);
    }
    return 0;
}

int settings_complete_network(struct settings *settings, struct error *err)
{
    const char *listed = settings_source(settings, "allow-host");
    if (listed && settings->network == NETWORK_NAT)
        return fail(err, EINVAL,
                    "network nat reaches every host, so it cannot keep to %s; use network web, or "
                    "drop the list",
                    listed);
    if (settings->allow_private.count > NET_PORTS_MAX || settings->web_ports.count > NET_PORTS_MAX)
        return fail(err, EINVAL, "--allow-private and --web-ports take at most %d items each",
                    NET_PORTS_MAX);
    if (check_inspection(settings, err) < 0)
        return error_result(err);
    respell_private(&settings->allow_private);
    scoped_strings given = settings->allow_hosts;
    settings->allow_hosts = (struct strings){ 0 };
    bool sees_files = settings->projects.count || settings->read.count;
    /* An operator who gives both --env and --network web has chosen where the values may go.
     * With every host allowed, a server's address would be a way round the rules for its name. */
    if (!listed)
        strings_add(&given, sees_files || settings->allow_requests.count ||
                                    (settings->env.count && settings->network == NETWORK_NONE)
                                ? REGISTRIES_WORD
                                : "*");
    return settings_settle_hosts(settings, &given, sees_files, err);
}
