#include "sandbox/secrets.h"

#include "base/random.h"
#include "keeper/intercept/brief.h"

#define RANDOM_LENGTH 20
#define MARK "cubbyplaceholder"

/* Clients check how a token begins. The longer of two comes first. */
static const char *const prefixes[] = {
    "sk-ant-oat01-", "sk-ant-api03-", "sk-ant-",     "sk-proj-", "sk-or-", "sk-",   "sk_live_",
    "sk_test_",      "rk_live_",      "github_pat_", "ghp_",     "gho_",   "ghs_",  "ghu_",
    "glpat-",        "xoxb-",         "xoxp-",       "hf_",      "npm_",   "pypi-", "AIza"
};

static int add_placeholder(const struct settings *settings, const char *name,
                           struct strings *placeholders, struct error *err)
{
    const char *value = secret_value(name, err), *chosen = strings_lookup(&settings->env, name);
    if (!value)
        return fail_context(err, "--secret");
    if (chosen && (strlen(chosen) < PLACEHOLDER_MIN || strstr(chosen, value)))
        return fail(err, EINVAL,
                    "with --secret, --env %.200s=TEXT chooses the placeholder; give at least %d "
                    "bytes that are not the value",
                    name, PLACEHOLDER_MIN);
    size_t known = 0;
    while (known < COUNT_OF(prefixes) && !text_starts(value, prefixes[known]))
        known++;
    scoped_free char *start =
        xformat("%s=%s" MARK, name, known < COUNT_OF(prefixes) ? prefixes[known] : "");
    scoped_free char *assignment =
        chosen ? xformat("%s=%s", name, chosen) : random_name(start, RANDOM_LENGTH);
    strings_assign(placeholders, assignment);
    return 0;
}

int secrets_choose(const struct settings *settings, struct network_policy *policy,
                   struct error *err)
{
    for (size_t i = 0; i < settings->secrets.count; i++) {
        scoped_free char *name = secret_name(settings->secrets.items[i]);
        if (!strings_lookup(&policy->placeholders, name) &&
            add_placeholder(settings, name, &policy->placeholders, err) < 0)
            return error_result(err);
        strings_add_once(&policy->secrets, settings->secrets.items[i]);
    }
    return 0;
}

void secrets_keep_placeholders(struct network_policy *policy, const struct network_policy *old)
{
    for (size_t i = 0; i < policy->placeholders.count; i++) {
        const char *fresh = policy->placeholders.items[i], *mark = strstr(fresh, MARK);
        scoped_free char *shape =
            xstrndup(fresh, mark ? (size_t)(mark - fresh) + strlen(MARK) : SIZE_MAX);
        for (size_t k = 0; mark && k < old->placeholders.count; k++)
            if (text_starts(old->placeholders.items[k], shape))
                strings_assign(&policy->placeholders, old->placeholders.items[k]);
    }
}

static void add_git_setting(struct strings *env, const char *key, const char *value)
{
    const char *counted = strings_lookup(env, "GIT_CONFIG_COUNT");
    unsigned long index = counted ? strtoul(counted, NULL, 10) : 0;
    scoped_free char *count = xformat("GIT_CONFIG_COUNT=%lu", index + 1);
    strings_adopt(env, xformat("GIT_CONFIG_KEY_%lu=%s", index, key));
    strings_adopt(env, xformat("GIT_CONFIG_VALUE_%lu=%s", index, value));
    strings_assign(env, count);
}

/* ssh cannot leave the sandbox, so such a remote is reached by HTTPS. */
static void reroute_ssh(struct strings *env, const struct endpoint *site)
{
    scoped_free char *key = xformat("url.https://%s/.insteadOf", site->host.text);
    scoped_free char *brief = xformat("git@%s:", site->host.text),
                     *full = xformat("ssh://git@%s/", site->host.text);
    if (site->port || strpbrk(site->host.text, "*:"))
        return;
    add_git_setting(env, key, brief);
    add_git_setting(env, key, full);
}

void secrets_add_variables(const struct network_policy *policy, struct strings *env)
{
    scoped_buffer cases = { 0 };
    struct endpoint site;
    for (size_t i = 0; i < policy->placeholders.count; i++)
        if (strchr(policy->placeholders.items[i], '='))
            strings_assign(env, policy->placeholders.items[i]);
    for (size_t i = 0; i < policy->secrets.count; i++) {
        scoped_free char *name = secret_name(policy->secrets.items[i]);
        scoped_strings sites = { 0 };
        bool valid = secret_parse(policy->secrets.items[i], &sites);
        for (size_t k = 0; valid && k < sites.count && site_parse(bytes_of(sites.items[k]), &site);
             k++) {
            const char *user = strstr(site.host.text, "github")      ? "x-access-token"
                               : strstr(site.host.text, "bitbucket") ? "x-token-auth"
                                                                     : "oauth2";
            buffer_printf(&cases, "host=%s|host=%s:*) echo username=%s; echo \"password=$%s\";; ",
                          site.host.text, site.host.text, user, name);
            reroute_ssh(env, &site);
        }
    }
    if (!cases.length)
        return;
    scoped_free char *helper = xformat(
        "!f() { while read -r line; do [ \"$1\" = get ] && case $line in %sesac; done; :; }; f",
        buffer_text(&cases));
    add_git_setting(env, "credential.helper", helper);
}
