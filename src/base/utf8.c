#include "base/utf8.h"

#include <stdio.h>

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

static size_t announced_length(unsigned char lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

size_t utf8_character_length(const char *data, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)data;
    size_t length = size ? announced_length(bytes[0]) : 0;
    if (length > size)
        return 0;
    for (size_t i = 1; i < length; i++)
        if (!is_continuation(data[i]))
            return 0;
    /* Overlong forms, surrogates, and values past U+10FFFF. */
    if (length > 2 &&
        ((bytes[0] == 0xe0 && bytes[1] < 0xa0) || (bytes[0] == 0xed && bytes[1] > 0x9f) ||
         (bytes[0] == 0xf0 && bytes[1] < 0x90) || (bytes[0] == 0xf4 && bytes[1] > 0x8f)))
        return 0;
    return length;
}

uint32_t utf8_decode(const char *data, size_t length)
{
    uint32_t point = (uint8_t)data[0] & (length == 1 ? 0x7fU : 0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        point = point << 6 | ((uint8_t)data[i] & 0x3fU);
    return point;
}

static size_t valid_prefix(const char *data, size_t size)
{
    size_t at = 0;
    for (size_t length; at < size && (length = utf8_character_length(data + at, size - at));)
        at += length;
    return at;
}

bool utf8_valid(const char *data, size_t size)
{
    return valid_prefix(data, size) == size;
}

size_t utf8_append_repaired(struct buffer *out, const char *data, size_t size)
{
    for (size_t replaced = 0;; replaced++) {
        size_t valid = valid_prefix(data, size);
        buffer_append(out, data, valid);
        if (valid == size)
            return replaced;
        buffer_append_text(out, "\xef\xbf\xbd");
        data += valid + 1;
        size -= valid + 1;
    }
}

size_t utf8_unfinished_tail(const char *data, size_t size)
{
    for (size_t back = 1; back <= 3 && back <= size; back++)
        if (!is_continuation(data[size - back]))
            return announced_length((unsigned char)data[size - back]) > back ? back : 0;
    return 0;
}

size_t utf8_orphaned_head(const char *data, size_t size)
{
    size_t count = 0;
    while (count < 3 && count < size && is_continuation(data[count]))
        count++;
    return count;
}

/* C0 and C1 controls, and the marks that reorder or break a line. */
static bool is_control(const unsigned char *bytes, size_t length)
{
    if (length == 1)
        return bytes[0] < 0x20 || bytes[0] == 0x7f;
    if (length == 2)
        return bytes[0] == 0xc2 && bytes[1] < 0xa0;
    return bytes[0] == 0xe2 && ((bytes[1] == 0x80 && bytes[2] >= 0xa8 && bytes[2] <= 0xae) ||
                                (bytes[1] == 0x81 && bytes[2] >= 0xa6 && bytes[2] <= 0xa9));
}

void utf8_append_printable(struct buffer *out, struct bytes text, const char *kept)
{
    for (size_t at = 0, length; at < text.size; at += length) {
        const char *next = text.data + at;
        length = utf8_character_length(next, text.size - at);
        if (length &&
            (!is_control((const unsigned char *)next, length) || (*next && strchr(kept, *next)))) {
            buffer_append(out, next, length);
        } else {
            buffer_printf(out, "\\x%02x", (unsigned char)*next);
            length = 1;
        }
    }
}

char *utf8_printable(const char *text)
{
    scoped_buffer out = { 0 };
    utf8_append_printable(&out, bytes_of(text), "");
    return xstrdup(buffer_text(&out));
}

void say(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args), *safe = utf8_printable(text);
    va_end(args);
    fprintf(stderr, "cubby: %s\n", safe);
}

size_t utf8_bom_length(struct bytes text)
{
    return text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}
