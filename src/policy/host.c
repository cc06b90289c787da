#include "policy/host.h"

#include <stdio.h>

#include "policy/address.h"

#define LABEL_MAX 63
#define DIGITS "0123456789"

static bool is_number(const char *label)
{
    if (text_starts(label, "0x"))
        return !label[2 + strspn(label + 2, DIGITS "abcdef")];
    return !label[strspn(label, DIGITS)];
}

static bool is_name(const char *text)
{
    for (;;) {
        size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz" DIGITS "-_");
        if (length < 1 || length > LABEL_MAX)
            return false;
        if (text[length] != '.')
            return !text[length] && !is_number(text);
        text += length + 1;
    }
}

bool host_parse(struct bytes text, struct host *out)
{
    struct host host = { 0 };
    struct address address;
    if (text.size && text.data[text.size - 1] == '.')
        text.size--;
    if (!text.size || text.size > HOST_MAX || memchr(text.data, 0, text.size))
        return false;
    for (size_t i = 0; i < text.size; i++)
        host.text[i] =
            text.data[i] >= 'A' && text.data[i] <= 'Z' ? text.data[i] | 0x20 : text.data[i];
    if (address_parse(host.text, &address))
        snprintf(host.text, sizeof host.text, "%s", address_text(&address).text);
    else if (!is_name(host.text))
        return false;
    *out = host;
    return true;
}

/* `suffix` starts with a dot, so that only whole labels match. */
static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), wanted = strlen(suffix);
    return length > wanted && text_equal(text + length - wanted, suffix);
}

bool host_is_internal(const char *host)
{
    static const char *const suffixes[] = { ".localhost", ".localdomain", ".local", ".internal",
                                            ".home.arpa" };
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (ends_with(host, suffixes[i]))
            return true;
    return !strpbrk(host, ".:") || text_equal(host, "metadata.goog");
}

bool host_is_same(const char *a, const char *b)
{
    static const char *const own[] = { "localhost", "127.0.0.1", NULL };
    return text_equal(a, b) || (text_index(own, a) >= 0 && text_index(own, b) >= 0);
}

bool pattern_parse(const char *text, struct host *out)
{
    struct host name;
    if (text_equal(text, "*"))
        *out = (struct host){ "*" };
    else if (!text_starts(text, "*."))
        return host_parse(bytes_of(text), out);
    else if (host_parse(bytes_of(text + 2), &name) && is_name(name.text))
        snprintf(out->text, sizeof out->text, "*.%.253s", name.text);
    else
        return false;
    return true;
}

bool patterns_cover(const struct strings *patterns, const char *inner)
{
    for (size_t i = 0; i < patterns->count; i++) {
        const char *pattern = patterns->items[i];
        if (text_equal(pattern, "*") || text_equal(pattern, inner) ||
            (text_starts(pattern, "*.") && ends_with(inner, pattern + 1)))
            return true;
    }
    return false;
}

unsigned port_parse(struct bytes text)
{
    unsigned port = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (i == 5 || text.data[i] < '0' || text.data[i] > '9')
            return 0;
        port = port * 10 + (unsigned)(text.data[i] - '0');
    }
    return port <= UINT16_MAX ? port : 0;
}

bool endpoint_parse(struct bytes text, unsigned default_port, struct endpoint *out)
{
    struct endpoint endpoint = { .port = default_port };
    const char *colon = memrchr(text.data, ':', text.size);
    if (colon && text.data[text.size - 1] != ']') {
        size_t before = (size_t)(colon - text.data);
        endpoint.port = port_parse((struct bytes){ colon + 1, text.size - before - 1 });
        text.size = before;
    }
    bool bracketed = text.size > 2 && text.data[0] == '[' && text.data[text.size - 1] == ']';
    if (bracketed)
        text = (struct bytes){ text.data + 1, text.size - 2 };
    if (!endpoint.port || bracketed != (memchr(text.data, ':', text.size) != NULL) ||
        !host_parse(text, &endpoint.host))
        return false;
    *out = endpoint;
    return true;
}

struct endpoint_text endpoint_text(const struct endpoint *endpoint, unsigned default_port)
{
    struct endpoint_text out;
    const char *host = endpoint->host.text;
    int length = snprintf(out.text, sizeof out.text, strchr(host, ':') ? "[%s]" : "%s", host);
    if (endpoint->port != default_port)
        snprintf(out.text + length, sizeof out.text - (size_t)length, ":%u", endpoint->port);
    return out;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && text_equal(a->host.text, b->host.text);
}
