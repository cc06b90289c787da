#include "storage/project/tokens.h"

#include <ctype.h>

#include "base/strings.h"

#define ASSIGNED_MIN 16
#define KEY_LINE_MIN 40
#define RUN_MAX 100

/* How many letters, digits and `extra` characters there are from `at`. 0 unless they look random.
 */
static size_t random_run(const char *at, const char *end, const char *extra)
{
    size_t length = 0, digits = 0, lower = 0, upper = 0;
    for (; at + length < end && at[length] && length < RUN_MAX; length++) {
        unsigned char byte = (unsigned char)at[length];
        if (!isalnum(byte) && !strchr(extra, byte))
            break;
        digits += isdigit(byte) != 0;
        lower += islower(byte) != 0;
        upper += isupper(byte) != 0;
    }
    return (digits > 0) + (lower > 0) + (upper > 0) >= 2 ? length : 0;
}

static const char *find_after(const char *at, const char *end, const char *word)
{
    const char *found = memmem(at, (size_t)(end - at), word, strlen(word));
    return found ? found + strlen(word) : NULL;
}

/* In JSON its line breaks are escaped. Source code that only names the heading has no key. */
static bool has_private_key(const char *at, const char *end)
{
    while ((at = find_after(at, end, "PRIVATE KEY")))
        for (const char *near = at; near < end && near - at < 200; near++)
            if (random_run(near, end, "+/") >= KEY_LINE_MIN)
                return true;
    return false;
}

bool tokens_find_issued(struct bytes text)
{
    static const struct {
        const char *prefix;
        size_t length; /* Of what follows, at least. */
    } forms[] = {
        { "ghp_", 30 },        { "gho_", 30 },     { "ghs_", 30 },     { "ghu_", 30 },
        { "github_pat_", 30 }, { "glpat-", 20 },   { "xoxb-", 20 },    { "xoxp-", 20 },
        { "sk-ant-", 30 },     { "sk-proj-", 30 }, { "sk_live_", 20 }, { "rk_live_", 20 },
        { "AKIA", 16 },        { "AIza", 35 },     { "pypi-AgE", 30 }, { "dckr_pat_", 20 },
    };
    const char *end = text.data + text.size;
    if (memchr(text.data, 0, text.size))
        return false;
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        for (const char *at = text.data; (at = find_after(at, end, forms[i].prefix));) {
            const char *start = at - strlen(forms[i].prefix);
            /* Within a longer word it is a piece of base64. */
            if ((start == text.data || (!isalnum((unsigned char)start[-1]) && start[-1] != '+')) &&
                random_run(at, end, "_-") >= forms[i].length)
                return true;
        }
    return has_private_key(text.data, end);
}

bool tokens_is_settings(const char *name)
{
    const char *dot = strrchr(name, '.');
    if (text_equal(name, "config"))
        return true;
    return dot && (*name == '.' || strstr(name, ".env.") || strstr(name, ".tfstate") ||
                   text_index_any_case(WORDS(".json", ".yml", ".yaml", ".toml", ".ini", ".cfg",
                                             ".conf", ".properties", ".local"),
                                       dot) >= 0);
}

static bool is_assigned(const char *at, const char *end)
{
    size_t gap = strspn(at, "\"' \t");
    if (at[gap] != '=' && at[gap] != ':')
        return false;
    at += gap + 1 + strspn(at + gap + 1, "\"' \t");
    size_t length = random_run(at, end, "_-+/=.");
    return length >= ASSIGNED_MIN && strcspn(at, "0123456789") < length;
}

/* The settings of a repository that cubby does not rewrite. */
static bool has_git_login(struct bytes text)
{
    scoped_buffer stripped = { 0 };
    tokens_strip_urls(text, &stripped);
    return stripped.length != text.size || strcasestr(buffer_text(&stripped), "extraheader");
}

bool tokens_find_assigned(const char *name, struct bytes text)
{
    static const char *const keys[] = { "token",  "secret",  "password",   "api_key",
                                        "apikey", "api-key", "access_key", "secret_key" };
    if (text_equal(name, "config") && has_git_login(text))
        return true;
    if (!tokens_is_settings(name))
        return false;
    scoped_free char *copy = xstrndup(text.data, text.size);
    const char *end = copy + strlen(copy);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        for (const char *at = copy; (at = strcasestr(at, keys[i]));)
            if (is_assigned(at += strlen(keys[i]), end))
                return true;
    return false;
}

void tokens_strip_urls(struct bytes text, struct buffer *out)
{
    const char *at = text.data, *end = text.data + text.size;
    for (const char *start; (start = find_after(at, end, "://"));) {
        const char *host = start;
        for (const char *next = start; next < end && !strchr("/ \t\n", *next); next++)
            if (*next == '@')
                host = next + 1;
        /* ssh needs its user, which is no secret. */
        bool login = start - at >= 6 && memcmp(start - 6, "ssh", 3) == 0 &&
                     !memchr(start, ':', (size_t)(host - start));
        buffer_append(out, at, (size_t)(start - at));
        at = login ? start : host;
    }
    buffer_append(out, at, (size_t)(end - at));
}
