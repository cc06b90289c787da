#include "store/settings_network.h"

#include "link/protocol.h"
#include "policy/host.h"

static const char registries[] =
    "pypi.org files.pythonhosted.org registry.npmjs.org registry.yarnpkg.com "
    "crates.io index.crates.io static.crates.io proxy.golang.org sum.golang.org "
    "rubygems.org index.rubygems.org repo.maven.apache.org repo1.maven.org "
    "cloud.r-project.org cran.r-project.org "
    "deb.debian.org security.debian.org archive.ubuntu.com security.ubuntu.com ports.ubuntu.com "
    "dl-cdn.alpinelinux.org "
    "plugins.gradle.org plugins-artifacts.gradle.org services.gradle.org "
    "conda.anaconda.org repo.anaconda.com repo.yarnpkg.com nodejs.org static.rust-lang.org "
    "api.nuget.org repo.packagist.org repo.hex.pm";

void settings_add_registries(struct strings *list)
{
    strings_split(list, registries, " ");
}

void settings_abbreviate_hosts(const struct strings *hosts, struct strings *out)
{
    scoped_strings usual = { 0 };
    bool has_all = true;
    settings_add_registries(&usual);
    for (size_t i = 0; i < usual.count; i++)
        has_all &= strings_contain(hosts, usual.items[i]);
    if (has_all)
        strings_add(out, REGISTRIES_WORD);
    for (size_t i = 0; i < hosts->count; i++)
        if (!has_all || !strings_contain(&usual, hosts->items[i]))
            strings_add(out, hosts->items[i]);
}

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

int settings_add_hosts(struct strings *list, const struct strings *patterns, struct error *err)
{
    struct host pattern;
    if (patterns->count > NET_HOSTS_MAX)
        return fail(err, EINVAL, "at most %d hosts can be allowed; use *.name", NET_HOSTS_MAX);
    for (size_t i = 0; i < patterns->count; i++) {
        if (!pattern_parse(patterns->items[i], &pattern))
            return settings_check_host(patterns->items[i], err);
        scoped_strings meant = { 0 };
        strings_split(&meant, text_equal(pattern.text, REGISTRIES_WORD) ? registries : pattern.text,
                      " ");
        for (size_t k = 0; k < meant.count; k++)
            if (!strings_contain(list, meant.items[k]))
                strings_add(list, meant.items[k]);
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
    respell_private(&settings->allow_private);
    scoped_strings given = settings->allow_hosts;
    settings->allow_hosts = (struct strings){ 0 };
    if (listed)
        return settings_add_hosts(&settings->allow_hosts, &given, err);
    /* An operator who gives both --env and --network web has chosen where the values may go. */
    if (settings->projects.count || settings->read.count ||
        (settings->env.count && settings->network == NETWORK_NONE))
        settings_add_registries(&settings->allow_hosts);
    else
        strings_add(&settings->allow_hosts, "*");
    return 0;
}
