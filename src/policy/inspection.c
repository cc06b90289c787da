#include "policy/inspection.h"

#include <ctype.h>

#include "policy/registries.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
#define METHOD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz,-*"
#define SHOWN_MAX 100

bool site_parse(struct bytes text, struct endpoint *out)
{
    scoped_free char *copy = xstrndup(text.data, text.size);
    char *colon = strrchr(copy, ':');
    out->port = 0;
    if (!text_starts(copy, "*."))
        return host_parse(text, &out->host) || endpoint_parse(text, 0, out);
    if (colon) {
        *colon = '\0';
        out->port = port_parse(bytes_of(colon + 1));
    }
    return (!colon || out->port) && pattern_parse(copy, &out->host);
}

static bool has_host(const struct endpoint *site, const struct endpoint *target)
{
    const struct strings pattern = { (char *[]){ (char *)site->host.text }, 1 };
    return host_is_same(site->host.text, target->host.text) ||
           patterns_cover(&pattern, target->host.text);
}

static bool site_matches(const struct endpoint *site, const struct endpoint *target)
{
    return has_host(site, target) && (!site->port || site->port == target->port);
}

bool secret_parse(const char *binding, struct strings *sites)
{
    size_t length = strspn(binding, NAME_CHARACTERS), before = sites->count;
    struct endpoint site;
    if (!length || isdigit((unsigned char)*binding) || binding[length] != '@')
        return false;
    strings_split(sites, binding + length + 1, ", ");
    for (size_t i = before; i < sites->count; i++)
        if (!site_parse(bytes_of(sites->items[i]), &site))
            return false;
    return sites->count > before && sites->count - before <= INSPECTED_MAX;
}

char *secret_name(const char *binding)
{
    return xstrndup(binding, strcspn(binding, "@"));
}

bool secret_is_for(const char *binding, const struct endpoint *target)
{
    scoped_strings sites = { 0 };
    struct endpoint site;
    secret_parse(binding, &sites);
    for (size_t i = 0; i < sites.count; i++)
        if (site_parse(bytes_of(sites.items[i]), &site) && site_matches(&site, target))
            return true;
    return false;
}

bool request_rule_parse(const char *text, struct request_rule *out)
{
    out->methods = (struct bytes){ text, strspn(text, METHOD_CHARACTERS) };
    const char *site = text + out->methods.size;
    if (!out->methods.size || !isblank((unsigned char)*site))
        return false;
    site += strspn(site, " \t");
    site += text_starts(site, "https://") ? strlen("https://") : 0;
    size_t length = strcspn(site, "/");
    out->path = site[length] ? site + length : "/*";
    return !strpbrk(out->path, " \t#") && site_parse((struct bytes){ site, length }, &out->site);
}

/* A rule for one port of a public host closes its others. A private service is a thing of its own.
 */
static bool has_rules(const struct network_policy *policy, const struct endpoint *target)
{
    struct request_rule rule;
    bool granted = policy_judge(policy, target).verdict == VERDICT_GRANTED;
    for (size_t i = 0; i < policy->requests.count; i++)
        if (request_rule_parse(policy->requests.items[i], &rule) &&
            (granted ? site_matches(&rule.site, target) : has_host(&rule.site, target)))
            return true;
    return false;
}

enum inspection policy_inspection(const struct network_policy *policy,
                                  const struct endpoint *target)
{
    if (has_rules(policy, target) || strings_contain(&policy->download_hosts, target->host.text))
        return INSPECT_EVERYTHING;
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (secret_is_for(policy->secrets.items[i], target))
            return INSPECT_FOR_SECRETS;
    return INSPECT_NOTHING;
}

void policy_add_bound_hosts(const struct network_policy *policy, struct strings *hosts)
{
    scoped_strings sites = { 0 };
    struct request_rule rule;
    struct endpoint site;
    for (size_t i = 0; i < policy->secrets.count; i++)
        secret_parse(policy->secrets.items[i], &sites);
    for (size_t i = 0; i < sites.count; i++)
        if (site_parse(bytes_of(sites.items[i]), &site))
            strings_add_once(hosts, site.host.text);
    for (size_t i = 0; i < policy->requests.count; i++)
        if (request_rule_parse(policy->requests.items[i], &rule))
            strings_add_once(hosts, rule.site.host.text);
}

/* Requests */

/* Undoes each %XX, except for the bytes in `kept`, whose escapes are written in capitals. */
static char *unescape(const char *text, const char *kept)
{
    char *out = xstrdup(text), *to = out;
    for (const char *at = text; *at; at++) {
        bool escape =
            *at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        char byte = (char)(escape ? strtol((char[]){ at[1], at[2], 0 }, NULL, 16) : *at);
        if (escape && strchr(kept, byte))
            to = mempcpy(to,
                         (char[]){ '%', (char)toupper((unsigned char)at[1]),
                                   (char)toupper((unsigned char)at[2]) },
                         3);
        else
            *to++ = byte;
        at += escape ? 2 : 0;
    }
    *to = '\0';
    return out;
}

/* Whether some server would resolve it to another path, also after decoding it twice. */
static bool is_ambiguous(const char *path)
{
    scoped_free char *once = unescape(path, ""), *twice = unescape(once, "");
    scoped_free char *closed = xformat("%s/", twice);
    return strstr(closed, "/../") || strstr(closed, "/./") || strpbrk(closed, "\\;#?\t\r\n") ||
           strstr(closed, "%00");
}

/* `*` stands for anything, slashes included. */
static bool glob_matches(const char *glob, const char *text)
{
    const char *star = NULL, *resume = NULL;
    while (*text) {
        if (*glob == '*') {
            star = ++glob;
            resume = text;
        } else if (*glob == *text) {
            glob++;
            text++;
        } else if (star) {
            glob = star;
            text = ++resume;
        } else {
            return false;
        }
    }
    return !glob[strspn(glob, "*")];
}

static bool part_matches(struct bytes glob, const char *text)
{
    static const char separators[] = "/?#%&=";
    scoped_free char *written = xstrndup(glob.data, glob.size);
    scoped_free char *plain_glob = unescape(written, separators),
                     *plain_text = unescape(text, separators);
    return glob_matches(plain_glob, plain_text);
}

/* A rule with no query allows any. */
static bool path_matches(const char *glob, struct bytes target)
{
    scoped_free char *path = xstrndup(target.data, target.size);
    char *query = strchrnul(path, '?');
    size_t length = strcspn(glob, "?");
    if (*query)
        *query++ = '\0';
    if (text_equal(glob, "/*"))
        return true;
    return !is_ambiguous(path) &&
           part_matches((struct bytes){ glob, length }, *path ? path : "/") &&
           (!glob[length] || part_matches(bytes_of(glob + length + 1), query));
}

static bool method_matches(struct bytes allowed, const struct request_summary *request)
{
    scoped_free char *list = xstrndup(allowed.data, allowed.size);
    scoped_free char *method = xstrndup(request->method.data, request->method.size);
    scoped_strings methods = { 0 };
    for (char *at = list; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    strings_split(&methods, list, ",");
    if (strings_contain(&methods, "*"))
        return true;
    if (request->websocket)
        return strings_contain(&methods, "WEBSOCKET");
    if (text_index(WORDS("GET", "HEAD"), method) >= 0)
        return !request->has_body &&
               (strings_contain(&methods, "GET") || strings_contain(&methods, method));
    return strings_contain(&methods, method);
}

static bool any_rule_allows(const struct strings *rules, const struct endpoint *target,
                            const struct request_summary *request)
{
    struct request_rule rule;
    for (size_t i = 0; i < rules->count && !request->disguised; i++)
        if (request_rule_parse(rules->items[i], &rule) && site_matches(&rule.site, target) &&
            method_matches(rule.methods, request) && path_matches(rule.path, request->path))
            return true;
    return false;
}

struct ruling policy_judge_request(const struct network_policy *policy,
                                   const struct endpoint *target,
                                   const struct request_summary *request)
{
    scoped_strings downloads = { 0 };
    bool ruled = has_rules(policy, target);
    if (!ruled && !strings_contain(&policy->download_hosts, target->host.text))
        return (struct ruling){ VERDICT_PUBLIC };
    registries_add_download_rules(target->host.text, &downloads);
    if (any_rule_allows(ruled ? &policy->requests : &downloads, target, request))
        return (struct ruling){ VERDICT_PUBLIC };
    const char *query = memchr(request->path.data, '?', request->path.size);
    size_t length = query ? (size_t)(query - request->path.data) : request->path.size;
    scoped_free char *what =
        xformat("%.*s %.*s%s", (int)MIN(request->method.size, 20), request->method.data,
                (int)MIN(length, SHOWN_MAX), request->path.data,
                request->disguised   ? ", with a header that overrides that,"
                : request->websocket ? ", for a WebSocket,"
                                     : "");
    if (ruled)
        return ruling_of(VERDICT_REQUEST,
                         "%s is not among the requests that the operator allows (--allow-request)",
                         what);
    return ruling_of(VERDICT_REQUEST,
                     "%s is refused, since a package registry takes only downloads from this "
                     "sandbox; the user can lift that with --allow-host %s, or `cubby allow`",
                     what, target->host.text);
}
