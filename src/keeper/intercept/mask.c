#include "keeper/intercept/mask.h"

#include <ctype.h>

#include "base/base64.h"

void mask_fini(struct mask *mask)
{
    strings_fini(&mask->forms);
    buffer_fini(&mask->tail);
}

/* The characters that depend on the value alone, when `before` bytes of a group precede it. */
static void add_base64(struct mask *mask, const char *value, size_t before)
{
    scoped_free char *shifted = xformat("%.*s%s", (int)before, "..", value);
    scoped_buffer encoded = { 0 };
    base64_encode(&encoded, shifted, strlen(shifted));
    size_t first = (before * 4 + 2) / 3, end = strlen(shifted) * 4 / 3;
    scoped_free char *form = xstrndup(encoded.data + first, end - first);
    strings_add_once(&mask->forms, form);
    for (char *at = form; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    strings_add_once(&mask->forms, form);
}

void mask_add(struct mask *mask, const char *value)
{
    scoped_buffer url = { 0 }, json = { 0 }, strict_json = { 0 };
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        buffer_printf(&url, isalnum(*at) || strchr("-._~", *at) ? "%c" : "%%%02X", *at);
        buffer_printf(&json, strchr("\"\\", *at) ? "\\%c" : "%c", *at);
        buffer_printf(&strict_json, strchr("\"\\/", *at) ? "\\%c" : "%c", *at);
    }
    strings_add_once(&mask->forms, value);
    strings_add_once(&mask->forms, buffer_text(&url));
    strings_add_once(&mask->forms, buffer_text(&json));
    strings_add_once(&mask->forms, buffer_text(&strict_json));
    for (size_t before = 0; before < 3; before++)
        add_base64(mask, value, before);
}

/* How many of the last bytes could begin a secret. The client sees what waits, so that must not
 * depend on whether they do: it could guess the value byte by byte. No form has a line break. */
static size_t open_end(const struct mask *mask, const char *data, size_t size)
{
    size_t most = 0, count = 0;
    for (size_t i = 0; i < mask->forms.count; i++)
        most = MAX(most, strlen(mask->forms.items[i]) - 1);
    while (count < MIN(size, most) && data[size - count - 1] != '\n')
        count++;
    return count;
}

void mask_pass(struct mask *mask, struct bytes input, bool whole, struct buffer *out)
{
    size_t start = out->length, size = mask->tail.length + input.size, sent = mask->tail_sent;
    if (!size)
        return;
    buffer_append(out, mask->tail.data, mask->tail.length);
    buffer_append(out, input.data, input.size);
    char *data = out->data + start;
    for (size_t i = 0; i < mask->forms.count; i++) {
        const char *form = mask->forms.items[i];
        size_t length = strlen(form);
        for (char *at = data; (at = memmem(at, size - (size_t)(at - data), form, length));
             at += length)
            memset(at, '*', length);
    }
    size_t open = open_end(mask, data, size);
    mask->tail.length = 0;
    buffer_append(&mask->tail, data + size - open, open);
    size_t end = whole ? size : MAX(size - open, sent);
    mask->tail_sent = end - (size - open);
    if (sent)
        memmove(data, data + sent, end - sent);
    out->length = start + end - sent;
}
