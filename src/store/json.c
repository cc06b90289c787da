#include "store/json.h"

#include <ctype.h>
#include <stdarg.h>

#include "base/file.h"
#include "base/utf8.h"

/* Past the string that starts at `at`, or else past one byte. */
static const char *skip_token(const char *at, const char *end)
{
    if (*at++ != '"')
        return at;
    while (at < end && *at != '"')
        at += *at == '\\' && at + 1 < end ? 2 : 1;
    return at < end ? at + 1 : end;
}

size_t json_count_values(const char *text, size_t size)
{
    size_t count = 1;
    for (const char *at = text; size && at < text + size; at = skip_token(at, text + size))
        count += *at == ',' || *at == '[' || *at == '{';
    return count;
}

json_t *json_load_bounded(const char *text, size_t size, size_t flags)
{
    return json_count_values(text, size) > JSON_VALUES_MAX ? NULL
                                                           : json_loadb(text, size, flags, NULL);
}

void json_outline(const char *text, size_t size, size_t depth, struct buffer *out)
{
    const char *kept = text, *end = text + size;
    size_t open = 0;
    for (const char *at = text; at < end; at = skip_token(at, end)) {
        if ((*at == '[' || *at == '{') && open++ == depth) {
            buffer_append(out, kept, (size_t)(at - kept));
            buffer_append_text(out, "null");
        } else if ((*at == ']' || *at == '}') && open && --open == depth) {
            kept = at + 1;
        }
    }
    if (open <= depth)
        buffer_append(out, kept, (size_t)(end - kept));
}

json_t *json_text(const char *text)
{
    if (!text)
        return NULL;
    scoped_buffer repaired = { 0 };
    utf8_append_repaired(&repaired, text, strlen(text));
    return json_string_nocheck(buffer_text(&repaired));
}

json_t *json_format(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args);
    va_end(args);
    return json_text(text);
}

/* The byte that an escape at `text` stands for, or 0. Other text, such as systemd's \x2d, is not
 * an escape, so ordinary names pass unchanged. */
static char escaped_byte(const char *text)
{
    if (!text_starts(text, "\\x") || !isxdigit((unsigned char)text[2]) ||
        !isxdigit((unsigned char)text[3]))
        return 0;
    long byte = strtol((char[]){ text[2], text[3], 0 }, NULL, 16);
    return (char)(byte >= 0x80 || byte == '\\' ? byte : 0);
}

json_t *json_name(const char *name)
{
    if (!name)
        return NULL;
    scoped_buffer text = { 0 };
    for (size_t left = strlen(name), length; left; name += length, left -= length) {
        length = utf8_character_length(name, left);
        if (length && !escaped_byte(name)) {
            buffer_append(&text, name, length);
        } else {
            buffer_printf(&text, "\\x%02x", (unsigned char)*name);
            length = 1;
        }
    }
    return json_string_nocheck(buffer_text(&text));
}

char *json_name_value(const json_t *string)
{
    if (!json_is_string(string))
        return NULL;
    char *name = xstrdup(json_string_value(string)), *to = name;
    for (const char *from = name; *from; to++) {
        char byte = escaped_byte(from);
        *to = (char)(byte ? byte : *from);
        from += byte ? 4 : 1;
    }
    *to = '\0';
    return name;
}

json_t *json_names(const struct strings *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_name(list->items[i]));
    return array;
}

void json_names_value(const json_t *array, struct strings *out)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            strings_adopt(out, json_name_value(json_array_get(array, i)));
}

void json_put(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(object, key, value);
}

void json_put_number(json_t *object, const char *key, uint64_t number)
{
    json_put(object, key, json_integer((json_int_t)MIN(number, INT64_MAX)));
}

const char *json_member_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int document_check(const json_t *document, int version, const char *what, struct error *err)
{
    json_int_t found = json_integer_value(json_object_get(document, "version"));
    if (found > version)
        return fail(err, ENOTSUP,
                    "%.600s was made by a newer cubby (version %lld; this one reads %d). Upgrade "
                    "cubby to use it",
                    what, (long long)found, version);
    return found < 1 ? fail_as(err, REASON_DAMAGED, EBADMSG, "%.600s is damaged", what) : 0;
}

int document_load(const struct document_format *format, int dir_fd, const char *name,
                  json_t **document, struct error *err)
{
    scoped_buffer text = { 0 };
    if (file_read(dir_fd, name, format->max_bytes, &text) < 0) {
        enum reason reason = errno == ENOENT ? REASON_NO_DOCUMENT : REASON_NONE;
        return fail_as(err, reason, errno, "cannot read %.600s: %m", format->what);
    }
    scoped_json *parsed = json_loadb(buffer_text(&text), text.length, 0, NULL);
    if (document_check(parsed, format->version, format->what, err) < 0)
        return error_result(err);
    *document = take(parsed);
    return 0;
}

int document_save(const struct document_format *format, int dir_fd, const char *name,
                  json_t *document, bool durable, struct error *err)
{
    json_put_number(document, "version", (uint64_t)format->version);
    scoped_free char *text = json_dumps(document, format->indented ? JSON_INDENT(1) : JSON_COMPACT);
    if (!text || file_replace(dir_fd, name, text, strlen(text), durable) < 0)
        return fail(err, errno, "cannot write %.600s: %m", format->what);
    return 0;
}
