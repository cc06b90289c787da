#include "policy/registries.h"

/* proxy.golang.org sends large modules here. Everybody else's buckets are here too. */
#define GO_STORAGE "storage.googleapis.com"

static const char registries[] =
    "pypi.org files.pythonhosted.org registry.npmjs.org registry.yarnpkg.com "
    "crates.io index.crates.io static.crates.io proxy.golang.org sum.golang.org "
    "rubygems.org index.rubygems.org repo.maven.apache.org repo1.maven.org "
    "cloud.r-project.org cran.r-project.org "
    "deb.debian.org security.debian.org archive.ubuntu.com security.ubuntu.com ports.ubuntu.com "
    "dl-cdn.alpinelinux.org "
    "plugins.gradle.org plugins-artifacts.gradle.org services.gradle.org "
    "conda.anaconda.org repo.anaconda.com repo.yarnpkg.com nodejs.org static.rust-lang.org "
    "api.nuget.org repo.packagist.org repo.hex.pm " GO_STORAGE;

void registries_add(struct strings *list)
{
    strings_split(list, registries, " ");
}

void registries_abbreviate(const struct strings *hosts, struct strings *out)
{
    scoped_strings usual = { 0 };
    bool has_all = true;
    registries_add(&usual);
    for (size_t i = 0; i < usual.count; i++)
        has_all &= strings_contain(hosts, usual.items[i]);
    if (has_all)
        strings_add(out, REGISTRIES_WORD);
    for (size_t i = 0; i < hosts->count; i++)
        if (!has_all || !strings_contain(&usual, hosts->items[i]))
            strings_add(out, hosts->items[i]);
}

void registries_add_download_rules(const char *host, struct strings *rules)
{
    strings_adopt(rules, xformat("GET %s/%s*", host,
                                 text_equal(host, GO_STORAGE) ? "proxy-golang-org-prod/" : ""));
    /* Every `npm install` asks for an audit, which is stored under nobody's name. */
    if (text_index(WORDS("registry.npmjs.org", "registry.yarnpkg.com"), host) >= 0)
        strings_adopt(rules, xformat("POST %s/-/npm/v1/security/*", host));
}
