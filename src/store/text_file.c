#include "store/text_file.h"

#include <iconv.h>
#include <ini.h>

#include "base/file.h"

#define FILE_MAX MIB

/* Windows PowerShell's ">" writes UTF-16. */
static int convert_to_utf8(struct buffer *text)
{
    if (text_starts(buffer_text(text), "\xef\xbb\xbf"))
        buffer_consume(text, 3);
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
    if (file_read(AT_FDCWD, path, limit, text) < 0)
        return fail(err, errno == ENOTDIR ? ENOENT : errno, "cannot read %s: %m", path);
    if (convert_to_utf8(text) < 0 || strlen(buffer_text(text)) != text->length)
        return fail(err, EINVAL, "%s is not text; save it as UTF-8", path);
    return 0;
}

/* inih's line buffer has a size that is fixed in the library, usually 200 bytes. So it is shown
 * each line only up to the "=", and the value is taken from the line itself. */
struct parser {
    char *rest, *value;
    int line;
    ini_key_handler *handle;
    void *user;
    struct error *err;
    int failed_line;
};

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

static char *next_line(char *out, int size, void *user)
{
    struct parser *parser = user;
    if (!*parser->rest || parser->failed_line)
        return NULL;
    char *line = parser->rest, *end = line + strcspn(line, "\r\n");
    parser->rest = end + (text_starts(end, "\r\n") ? 2 : *end != '\0');
    parser->line++;
    *end = '\0';
    line = trim(line);
    char *divider = *line == '[' ? NULL : strpbrk(line, "=:");
    if (divider) {
        *divider = '\0';
        parser->value = divider + 1;
    }
    snprintf(out, (size_t)size, "%.100s%s\n", trim(line), divider ? "=" : "");
    return out;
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

static int on_key(void *user, const char *section, const char *name, const char *value)
{
    (void)value;
    struct parser *parser = user;
    if (parser->handle(parser->user, section, name, clean_value(parser->value), parser->err) < 0)
        parser->failed_line = parser->line;
    return !parser->failed_line;
}

int ini_file_read(const char *path, ini_key_handler *handle, void *user, struct error *err)
{
    scoped_buffer text = { 0 };
    if (text_file_read(path, FILE_MAX, &text, err) < 0)
        return error_result(err);
    struct parser parser = { .rest = text.data, .handle = handle, .user = user, .err = err };
    int bad_line = ini_parse_stream(next_line, &parser, on_key, &parser);
    if (bad_line && bad_line != parser.failed_line)
        error_set(err, EINVAL, "expected `name = value`, a [heading] or a # comment");
    if (bad_line && err->code == ENOENT)
        err->code = EINVAL;
    return bad_line ? fail_context(err, "%s, line %d", path, bad_line) : 0;
}
