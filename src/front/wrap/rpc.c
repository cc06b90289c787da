#include "front/wrap/rpc.h"

#include <ctype.h>

#include "base/utf8.h"

/* 8 for the first half of a surrogate pair, 12 for the second, and otherwise 0. */
static int surrogate_at(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u' || tolower((unsigned char)at[2]) != 'd' ||
        !isxdigit((unsigned char)at[4]) || !isxdigit((unsigned char)at[5]))
        return 0;
    int digit = tolower((unsigned char)at[3]);
    if (digit == '8' || digit == '9' || digit == 'a' || digit == 'b')
        return 8;
    return digit >= 'c' && digit <= 'f' ? 12 : 0;
}

static void replace_lone_surrogates(struct buffer *text)
{
    const char *end = buffer_text(text) + text->length;
    for (char *at = text->data; at < end; at += *at == '\\' ? 2 : 1) {
        int half = surrogate_at(at, end);
        if (half == 8 && surrogate_at(at + 6, end) == 12)
            at += 6;
        else if (half)
            memcpy(at + 2, (char[]){ 'f', 'f', 'f', 'd' }, 4);
    }
}

json_t *rpc_at(json_t *parsed, size_t index)
{
    return json_is_array(parsed) ? json_array_get(parsed, index) : index ? NULL : parsed;
}

/* Java's and .NET's readers end a line there, and would find other messages than we do. */
static bool has_inner_return(struct bytes line)
{
    while (line.size && (line.data[line.size - 1] == '\n' || line.data[line.size - 1] == '\r'))
        line.size--;
    return memchr(line.data, '\r', line.size) != NULL;
}

/* Go's reader takes "Tools" for "tools", and a long s for an s. */
static bool has_lookalike(json_t *object, const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const char *at = key, *wanted = name;
        for (; *wanted; wanted++) {
            if (*wanted == 's' && text_starts(at, "\xc5\xbf"))
                at += 2;
            else if (tolower((unsigned char)*at++) != *wanted)
                break;
        }
        if (!*wanted && !*at && !text_equal(key, name))
            return true;
    }
    return false;
}

static bool may_be_message(struct bytes line)
{
    return memmem(line.data, line.size, "jsonrpc", strlen("jsonrpc")) != NULL;
}

bool rpc_is_oversized(struct bytes line)
{
    return json_count_values(line.data, line.size) > JSON_VALUES_MAX && may_be_message(line);
}

static json_t *load(struct bytes text, size_t flags)
{
    json_t *parsed = json_loadb(text.data, text.size, flags, NULL);
    if (parsed)
        return parsed;
    scoped_buffer repaired = { 0 };
    utf8_append_repaired(&repaired, text.data, text.size);
    replace_lone_surrogates(&repaired);
    return json_loadb(repaired.data, repaired.length, flags | JSON_DECODE_INT_AS_REAL, NULL);
}

/* Two levels hold a message's id and its result's isError. A batch has one more. */
static json_t *load_outline(struct bytes line, size_t flags)
{
    for (size_t depth = *line.data == '[' ? 3 : 2; depth; depth--) {
        scoped_buffer outline = { 0 };
        json_outline(line.data, line.size, depth, &outline);
        if (json_count_values(outline.data, outline.length) <= JSON_VALUES_MAX)
            return load((struct bytes){ buffer_text(&outline), outline.length }, flags);
    }
    return NULL;
}

json_t *rpc_parse(struct bytes line, bool strict)
{
    size_t flags = JSON_ALLOW_NUL | (strict ? JSON_REJECT_DUPLICATES : 0);
    bool oversized = rpc_is_oversized(line);
    if (!may_be_message(line) || (strict && (oversized || has_inner_return(line))))
        return NULL;
    scoped_json *parsed = oversized ? load_outline(line, flags) : load(line, flags);
    size_t count = 0;
    for (json_t *message; (message = rpc_at(parsed, count)); count++)
        if (!json_object_get(message, "jsonrpc") ||
            (strict && (has_lookalike(message, "result") ||
                        has_lookalike(json_object_get(message, "result"), "tools"))))
            return NULL;
    return count ? take(parsed) : NULL;
}

bool rpc_next_line(struct rpc_lines *lines, bool end, struct bytes *line)
{
    struct buffer *data = &lines->data;
    if (lines->given)
        buffer_consume(data, lines->given);
    lines->given = 0;
    if (!data->length)
        return false;
    const char *newline =
        memchr(data->data + lines->searched, '\n', data->length - lines->searched);
    lines->searched = newline || end ? 0 : data->length;
    lines->given = newline ? (size_t)(newline - data->data) + 1 : end ? data->length : 0;
    *line = (struct bytes){ data->data, lines->given };
    return lines->given;
}

char *rpc_id_key(const json_t *id)
{
    if (json_is_number(id))
        return xformat("%.17g", json_number_value(id));
    return xformat("\"%s", json_is_string(id) ? json_string_value(id) : "");
}
