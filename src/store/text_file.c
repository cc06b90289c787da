#include "store/text_file.h"

#include <iconv.h>

#include "base/file.h"
#include "base/utf8.h"

#define FILE_MAX MIB

/* Windows PowerShell's ">" writes UTF-16. */
static int convert_to_utf8(struct buffer *text)
{
    buffer_consume(text, utf8_bom_length(buffer_bytes(text)));
    if (!text_starts(buffer_text(text), "\xff\xfe") && !text_starts(text->data, "\xfe\xff"))
        return 0;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return -1;
    scoped_buffer wide = *text;
    *text = (struct buffer){ 0 };
    size_t left = wide.length, room = 2 * wide.length;
    char *from = wide.data, *to = buffer_reserve(text, room);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    text->length = 2 * wide.length - room;
    return left ? -1 : 0;
}

int text_file_read(const char *path, size_t limit, struct buffer *text, struct error *err)
{
    if (file_read(AT_FDCWD, path, limit, text) < 0) {
        bool missing = errno == ENOENT || errno == ENOTDIR;
        return fail_as(err, missing ? REASON_NO_DOCUMENT : REASON_NONE, errno, "cannot read %s: %m",
                       path);
    }
    if (convert_to_utf8(text) < 0 || strlen(buffer_text(text)) != text->length)
        return fail(err, EINVAL, "%s is not text; save it as UTF-8", path);
    return 0;
}

static char *trim(char *text)
{
    static const char no_break_space[] = "\xc2\xa0";
    while (*text == ' ' || *text == '\t' || text_starts(text, no_break_space))
        text += *text == ' ' || *text == '\t' ? 1 : 2;
    for (char *end = text + strlen(text); end > text; *end = '\0') {
        if (end[-1] == ' ' || end[-1] == '\t')
            end--;
        else if (end - text >= 2 && text_starts(end - 2, no_break_space))
            end -= 2;
        else
            break;
    }
    return text;
}

static char *clean_value(char *value)
{
    value = trim(value);
    char *close = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    if (close && strchr("#;", close[1 + strspn(close + 1, " \t")])) {
        *close = '\0';
        return value + 1;
    }
    for (char *at = value; (at = strpbrk(at, "#;")); at++)
        if (at == value || at[-1] == ' ' || at[-1] == '\t')
            *at = '\0';
    return trim(value);
}

/* inih is of no use here: it has a fixed limit on a line, usually 200 bytes. */
static int read_line(char *line, const char **section, ini_key_handler *handle, void *user,
                     struct error *err)
{
    char *divider = strpbrk(line, *line == '[' ? "]" : "=:");
    if (strchr("#;", *line))
        return 0;
    if (!divider)
        return fail(err, EINVAL, "expected `name = value`, a [heading] or a # comment");
    *divider = '\0';
    if (*line != '[')
        return handle(user, *section, trim(line), clean_value(divider + 1), err);
    *section = line + 1;
    return 0;
}

int ini_file_read(const char *path, ini_key_handler *handle, void *user, struct error *err)
{
    scoped_buffer text = { 0 };
    if (text_file_read(path, FILE_MAX, &text, err) < 0)
        return error_result(err);
    return ini_text_read(path, text.data, handle, user, err);
}

int ini_text_read(const char *name, const char *text, ini_key_handler *handle, void *user,
                  struct error *err)
{
    scoped_free char *copy = xstrdup(text);
    const char *section = "";
    char *rest = copy;
    for (int number = 1; *rest; number++) {
        char *line = rest, *end = line + strcspn(line, "\r\n");
        rest = end + (text_starts(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        if (read_line(trim(line), &section, handle, user, err) < 0)
            return fail_context(err, "%s, line %d", name, number);
    }
    return 0;
}
