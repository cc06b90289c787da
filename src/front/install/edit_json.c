#include "front/install/edit.h"

#include <ctype.h>
#include <errno.h>

#define DEPTH_MAX 200

struct scanner {
    struct bytes text;
    size_t at;
};

/* What is known of an object after a pass over it. */
struct object {
    size_t open, close;
    size_t first_key, last_end; /* 0 if it is empty. `last_end` is past any comma. */
    bool trailing_comma;
    size_t found_start, found_end; /* The wanted member's value, or 0. */
};

static int peek(const struct scanner *scanner)
{
    return scanner->at < scanner->text.size ? (unsigned char)scanner->text.data[scanner->at] : -1;
}

static bool take_text(struct scanner *scanner, const char *text)
{
    size_t length = strlen(text);
    if (scanner->text.size - scanner->at < length ||
        memcmp(scanner->text.data + scanner->at, text, length) != 0)
        return false;
    scanner->at += length;
    return true;
}

static void skip_space(struct scanner *scanner)
{
    for (;;) {
        const char *end = take_text(scanner, "//") ? "\n" : take_text(scanner, "/*") ? "*/" : NULL;
        while (end && peek(scanner) >= 0 && !take_text(scanner, end))
            scanner->at++;
        if (!end && !isspace(peek(scanner)))
            return;
        scanner->at += !end;
    }
}

/* A string, or a bare word or number. `inside` leaves out the quotes. */
static bool skip_atom(struct scanner *scanner, struct bytes *inside)
{
    int quote = peek(scanner) == '"' || peek(scanner) == '\'' ? peek(scanner) : 0;
    size_t start = scanner->at += !!quote;
    for (int next; (next = peek(scanner)) > 0 && next != quote && next != '\n'; scanner->at++) {
        if (!quote && !isalnum(next) && !strchr("_$+-.", next))
            break;
        if (next == '\\' && scanner->at + 1 < scanner->text.size)
            scanner->at++;
    }
    *inside = (struct bytes){ scanner->text.data + start, scanner->at - start };
    return quote ? take_text(scanner, (char[]){ (char)quote, 0 }) : inside->size > 0;
}

static bool scan_object(struct scanner *scanner, const char *wanted, struct object *object,
                        unsigned depth);

static bool skip_value(struct scanner *scanner, unsigned depth)
{
    if (depth > DEPTH_MAX)
        return false;
    if (peek(scanner) == '{')
        return scan_object(scanner, NULL, &(struct object){ 0 }, depth + 1);
    if (!take_text(scanner, "["))
        return skip_atom(scanner, &(struct bytes){ 0 });
    do {
        skip_space(scanner);
        if (peek(scanner) != ']' && !skip_value(scanner, depth + 1))
            return false;
        skip_space(scanner);
    } while (take_text(scanner, ","));
    return take_text(scanner, "]");
}

/* Of two members with one name, the last counts, as it does for the clients. */
static bool scan_object(struct scanner *scanner, const char *wanted, struct object *object,
                        unsigned depth)
{
    *object = (struct object){ .open = scanner->at };
    if (!take_text(scanner, "{"))
        return false;
    for (skip_space(scanner); peek(scanner) != '}'; skip_space(scanner)) {
        struct bytes key;
        if (object->first_key && !object->trailing_comma)
            return false;
        object->first_key = object->first_key ? object->first_key : scanner->at;
        if (!skip_atom(scanner, &key) || (skip_space(scanner), !take_text(scanner, ":")))
            return false;
        skip_space(scanner);
        size_t start = scanner->at;
        if (!skip_value(scanner, depth))
            return false;
        if (wanted && key.size == strlen(wanted) && memcmp(key.data, wanted, key.size) == 0) {
            object->found_start = start;
            object->found_end = scanner->at;
        }
        object->last_end = scanner->at;
        skip_space(scanner);
        if ((object->trailing_comma = take_text(scanner, ",")))
            object->last_end = scanner->at;
    }
    object->close = scanner->at++;
    return true;
}

static char *indent_at(struct bytes text, size_t at)
{
    size_t start = at, end;
    while (start && text.data[start - 1] != '\n')
        start--;
    for (end = start; end < at && (text.data[end] == ' ' || text.data[end] == '\t');)
        end++;
    return xstrndup(text.data + start, end - start);
}

/* The entry, inside an object for each of `keys`. */
static void print_value(const char *const *keys, const json_t *entry, const char *indent,
                        struct buffer *out)
{
    scoped_free char *deeper = xformat("%s%s", indent, *indent == '\t' ? "\t" : "  ");
    if (!*keys) {
        scoped_free char *text = json_dumps(entry, 0);
        buffer_append_text(out, text);
        return;
    }
    buffer_printf(out, "{\n%s\"%s\": ", deeper, *keys);
    print_value(keys + 1, entry, deeper, out);
    buffer_printf(out, "\n%s}", indent);
}

/* In front of the others, so that their commas and comments need no change. */
static void add_member(const struct entry_edit *edit, const char *const *keys,
                       const struct object *object, struct buffer *out)
{
    scoped_buffer addition = { 0 };
    scoped_free char *outer = indent_at(edit->text, object->open);
    scoped_free char *indent =
        object->first_key ? indent_at(edit->text, object->first_key) : xformat("%s  ", outer);
    size_t at = object->first_key ? object->open + 1 : object->close;
    buffer_printf(&addition, "\n%s\"%s\": ", indent, *keys);
    print_value(keys + 1, edit->entry, indent, &addition);
    if (object->first_key)
        buffer_append_text(&addition, ",");
    else
        buffer_printf(&addition, "\n%s", outer);
    edit_splice(edit->text, at, at, buffer_text(&addition), out);
}

static int misread(const struct scanner *scanner, struct error *err)
{
    size_t line = 1;
    for (size_t i = 0; i < scanner->at; i++)
        line += scanner->text.data[i] == '\n';
    return fail(err, EINVAL, "line %zu is not the JSON that was expected", line);
}

int edit_json(const struct entry_edit *edit, struct buffer *out, struct error *err)
{
    struct scanner scanner = { edit->text, bom_length(edit->text) };
    scoped_buffer value = { 0 };
    struct object object;
    skip_space(&scanner);
    if (peek(&scanner) < 0) {
        size_t end = edit->text.size;
        if (end > bom_length(edit->text) && edit->text.data[end - 1] != '\n')
            buffer_append_text(&value, "\n");
        print_value(edit->keys, edit->entry, "", &value);
        buffer_append_text(&value, "\n");
        edit_splice(edit->text, end, end, buffer_text(&value), out);
        return 0;
    }
    for (const char *const *keys = edit->keys;; scanner.at = object.found_start, keys++) {
        if (!scan_object(&scanner, *keys, &object, 0) ||
            (keys == edit->keys && (skip_space(&scanner), peek(&scanner) >= 0)))
            return misread(&scanner, err);
        if (!object.found_start) {
            add_member(edit, keys, &object, out);
            return 0;
        }
        if (!keys[1])
            break;
    }
    /* The client may have laid the same entry out anew. */
    scoped_json *old = json_loadb(edit->text.data + object.found_start,
                                  object.found_end - object.found_start, 0, NULL);
    if (!json_equal(old, edit->entry))
        print_value((const char *[]){ NULL }, edit->entry, "", &value);
    edit_splice(edit->text, object.found_start,
                value.length ? object.found_end : object.found_start, buffer_text(&value), out);
    return 1;
}
