#include "front/http/guard.h"

#include <strings.h>

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static bool is_listed(const char *text, size_t length, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (is_word(text, length, words->items[i]))
            return true;
    return false;
}

bool guard_allows_host(const char *host, const char *own_address, const struct strings *names)
{
    const char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    size_t length = bracket ? (size_t)(bracket + 1 - host) : strcspn(host, ":");
    const char *port = host + length;
    if (!length || (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return false;
    return is_word(host, length, "localhost") || is_word(host, length, "127.0.0.1") ||
           is_word(host, length, "[::1]") || is_word(host, length, own_address) ||
           is_listed(host, length, names) || strings_contain(names, "*");
}

bool guard_allows_origin(const char *origin, const char *host, const struct strings *origins)
{
    /* Either scheme, since a proxy may have taken the TLS off. */
    bool web = text_starts(origin, "http://") || text_starts(origin, "https://");
    return (web && strcasecmp(strchr(origin, '/') + 2, host) == 0) ||
           is_listed(origin, strlen(origin), origins);
}

static bool is_media_type(const char *item, const char *type)
{
    item += strspn(item, " \t");
    return is_word(item, strcspn(item, "; \t"), type);
}

bool guard_accepts(const char *accept, const char *type)
{
    scoped_strings items = { 0 };
    scoped_free char *family = xformat("%.*s/*", (int)strcspn(type, "/"), type);
    strings_split(&items, accept ? accept : "", ",");
    for (size_t i = 0; i < items.count; i++)
        if (is_media_type(items.items[i], type) || is_media_type(items.items[i], family) ||
            is_media_type(items.items[i], "*/*"))
            return true;
    return !items.count;
}

bool guard_is_json(const char *content_type)
{
    return content_type && is_media_type(content_type, "application/json");
}
