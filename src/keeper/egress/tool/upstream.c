#include "keeper/egress/tool/upstream.h"

#include <ctype.h>

#include "base/base64.h"
#include "base/program.h"
#include "keeper/egress/http.h"
#include "policy/address.h"

#define REPLY_MAX (16 * KIB)

static char *authorization(const char *encoded, size_t length)
{
    scoped_buffer plain = { 0 }, token = { 0 };
    for (size_t i = 0; i < length; i++) {
        char byte = encoded[i];
        if (byte == '%' && i + 2 < length && isxdigit((unsigned char)encoded[i + 1]) &&
            isxdigit((unsigned char)encoded[i + 2])) {
            byte = (char)strtoul((char[]){ encoded[i + 1], encoded[i + 2], 0 }, NULL, 16);
            i += 2;
        }
        buffer_append(&plain, &byte, 1);
    }
    if (!memchr(encoded, ':', length))
        buffer_append_text(&plain, ":");
    base64_encode(&token, plain.data, plain.length);
    return xformat("Proxy-Authorization: Basic %s\r\n", buffer_text(&token));
}

bool upstream_parse(const char *url, struct upstream *out)
{
    if (strncasecmp(url, "http://", strlen("http://")) == 0)
        url += strlen("http://");
    else if (strstr(url, "://"))
        return false;
    const char *at = strrchr(url, '@'), *host = at ? at + 1 : url;
    if (!endpoint_parse((struct bytes){ host, strcspn(host, "/") }, HTTP_PORT, &out->proxy))
        return false;
    out->fields = at ? authorization(url, (size_t)(at - url)) : xstrdup("");
    return true;
}

static bool entry_exempts(const char *entry, const struct endpoint *target)
{
    struct address address;
    struct endpoint named = { .port = target->port };
    if (text_equal(entry, "*") ||
        (address_parse(target->host.text, &address) && address_in_range(&address, entry)))
        return true;
    entry += strspn(entry, "*.");
    if (!host_parse(bytes_of(entry), &named.host) &&
        !endpoint_parse(bytes_of(entry), target->port, &named))
        return false;
    scoped_strings patterns = { 0 };
    strings_add(&patterns, named.host.text);
    strings_adopt(&patterns, xformat("*.%s", named.host.text));
    return named.port == target->port && patterns_cover(&patterns, target->host.text);
}

bool upstream_exempts(const char *no_proxy, const struct endpoint *target)
{
    scoped_strings entries = { 0 };
    strings_split(&entries, no_proxy, ", \t");
    for (size_t i = 0; i < entries.count; i++)
        if (entry_exempts(entries.items[i], target))
            return true;
    return false;
}

static const char *variable(const char *name, const char *upper_name)
{
    const char *value = variable_text(name);
    if (!value)
        value = getenv(upper_name);
    return value ? value : "";
}

int upstream_choose(const struct endpoint *target, bool tls, struct upstream *out,
                    struct error *err)
{
    const char *name = tls ? "https_proxy" : "http_proxy";
    const char *url = variable(name, tls ? "HTTPS_PROXY" : "HTTP_PROXY");
    *out = (struct upstream){ 0 };
    if (!*url || upstream_exempts(variable("no_proxy", "NO_PROXY"), target) ||
        upstream_parse(url, out))
        return 0;
    return fail(err, EINVAL,
                "the operator's %s must have the form http://[USER:PASSWORD@]HOST:PORT", name);
}

int upstream_read_reply(int fd, struct buffer *reply, struct error *err)
{
    /* In TLS the client speaks first, so nothing can follow the proxy's own head. */
    ssize_t got = buffer_read(reply, fd, 4 * KIB);
    if (got < 0 && errno == EAGAIN)
        return 0;
    if (got <= 0 || reply->length > REPLY_MAX)
        return fail(err, EPROTO, "it gave no valid answer");
    if (!memmem(reply->data, reply->length, "\r\n\r\n", 4))
        return 0;
    unsigned status = http_status((struct bytes){ reply->data, reply->length });
    return status / 100 == 2 ? 1 : fail(err, EPROTO, "it answered with status %u", status);
}
