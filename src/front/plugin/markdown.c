#include "front/plugin/markdown.h"

#include <stdarg.h>

#include "base/utf8.h"

/* Controls, and what hides text or changes its direction. */
static bool is_invisible(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x200b ||
           (code >= 0x2028 && code <= 0x202e) || (code >= 0x2060 && code <= 0x2069) ||
           code == 0xfeff || code == 0xfffe || code == 0xffff ||
           (code >= 0xe0000 && code <= 0xe007f);
}

static void add_line(struct buffer *page, const char *text, const char *escaped)
{
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        length = utf8_character_length(text, left);
        uint32_t code = length ? utf8_decode(text, length) : 0;
        length = MAX(length, 1);
        if (code == '\n' || code == '\r' || code == '\t')
            buffer_append_text(page, " ");
        else if (is_invisible(code))
            buffer_printf(page, "(U+%04X)", code);
        else
            buffer_printf(page, "%s%.*s", strchr(escaped, *text) ? "\\" : "", (int)length, text);
    }
}

static void add_code(struct buffer *page, const char *text)
{
    scoped_buffer fence = { 0 };
    size_t longest = 0;
    for (const char *at = text; (at = strchr(at, '`')); at += strspn(at, "`"))
        longest = MAX(longest, strspn(at, "`"));
    while (fence.length <= longest)
        buffer_append_text(&fence, "`");
    const char *gap = fence.length > 1 || !*text ? " " : "";
    buffer_printf(page, "%s%s", buffer_text(&fence), gap);
    add_line(page, text, "");
    buffer_printf(page, "%s%s", gap, fence.data);
}

/* Some loaders end the front matter at any three dashes. */
static void add_yaml(struct buffer *page, const char *text)
{
    scoped_buffer line = { 0 };
    add_line(&line, text, "\"\\");
    buffer_append_text(page, "\"");
    for (const char *at = buffer_text(&line); *at; at++)
        buffer_append_text(page, text_starts(at, "---") ? "\\x2d" : (char[]){ *at, 0 });
    buffer_append_text(page, "\"");
}

static void add_formatted(struct buffer *page, const char *format, va_list values)
{
    for (const char *at = format; *at; at++) {
        if (*at != '%') {
            buffer_append(page, at, 1);
            continue;
        }
        const char *value = va_arg(values, const char *);
        if (*++at == 't')
            add_line(page, value, "\\`*_[]<>&#|~$");
        else if (*at == 'c')
            add_code(page, value);
        else if (*at == 'y')
            add_yaml(page, value);
        else
            buffer_append_text(page, value);
    }
}

void markdown_add(struct buffer *page, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    add_formatted(page, format, values);
    va_end(values);
}

void markdown_note(struct strings *notes, const char *format, ...)
{
    scoped_buffer note = { 0 };
    va_list values;
    va_start(values, format);
    add_formatted(&note, format, values);
    va_end(values);
    strings_add(notes, buffer_text(&note));
}

void markdown_list(struct buffer *page, const struct strings *items)
{
    for (size_t i = 0; i < items->count; i++)
        markdown_add(page, "- %m\n", items->items[i]);
}
