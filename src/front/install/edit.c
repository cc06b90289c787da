#include "front/install/edit.h"

#include <ctype.h>

#include "base/utf8.h"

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
    size_t found_key, found_comma; /* The second is the one after it, or else before it, or 0. */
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
        size_t key_at = scanner->at, comma = object->first_key ? object->last_end - 1 : 0;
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
            object->found_key = key_at;
            object->found_comma = comma;
        }
        object->last_end = scanner->at;
        skip_space(scanner);
        if ((object->trailing_comma = take_text(scanner, ",")))
            object->last_end = scanner->at;
        if (object->trailing_comma && object->found_start == start)
            object->found_comma = scanner->at - 1;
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

/* Appends `text` with `addition` in place of the bytes from `start` to `end`. The addition
 * gets the file's kind of line end. */
static void edit_splice(struct bytes text, size_t start, size_t end, const char *addition,
                        struct buffer *out)
{
    bool crlf = memmem(text.data, text.size, "\r\n", 2);
    buffer_append(out, text.data, start);
    for (const char *at = addition; *at; at++)
        buffer_append_text(out, crlf && *at == '\n' ? "\r\n" : (char[]){ *at, 0 });
    buffer_append(out, text.data + end, text.size - end);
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

/* With one comma, and with its line if nothing else is on that. */
static void remove_member(struct bytes text, const struct object *object, struct buffer *out)
{
    size_t start = object->found_key,
           end = object->found_end + (object->found_comma == object->found_end);
    bool ends_line = end < text.size && (text.data[end] == '\n' || text.data[end] == '\r');
    while (ends_line && isspace((unsigned char)text.data[start - 1]))
        start--;
    size_t comma = object->found_comma && object->found_comma != object->found_end
                       ? object->found_comma
                       : text.size;
    for (size_t i = 0; i < text.size; i++)
        if ((i < start || i >= end) && i != comma)
            buffer_append(out, text.data + i, 1);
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
    struct scanner scanner = { edit->text, utf8_bom_length(edit->text) };
    scoped_buffer value = { 0 };
    struct object object;
    skip_space(&scanner);
    if (peek(&scanner) < 0 && !edit->entry)
        return 0;
    if (peek(&scanner) < 0) {
        size_t end = edit->text.size;
        if (end > utf8_bom_length(edit->text) && edit->text.data[end - 1] != '\n')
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
            if (edit->entry)
                add_member(edit, keys, &object, out);
            return 0;
        }
        if (!keys[1])
            break;
    }
    if (!edit->entry) {
        remove_member(edit->text, &object, out);
        return 1;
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

/* TOML and YAML, in the layouts that the clients write and document. Any other is refused. A JSON
 * string, flag or list means the same in both. */

struct line {
    size_t start, end; /* `end` is past the line end. */
    size_t indent;
    char *text; /* With no space or quotes, up to any comment. */
    bool in_string;
};

static void line_fini(struct line *line)
{
    free(take(line->text));
}

static bool next_line(struct bytes text, struct line *line)
{
    scoped_buffer bare = { 0 };
    size_t at = line->start = MAX(line->end, utf8_bom_length(text));
    bool comment = false;
    for (line->indent = 0; at < text.size && text.data[at] == ' '; at++)
        line->indent++;
    for (; at < text.size && text.data[at] != '\n'; at++)
        if (!(comment |= text.data[at] == '#') && !strchr(" \t\r\"'", text.data[at]))
            buffer_append(&bare, text.data + at, 1);
    line->end = MIN(at + 1, text.size);
    line_fini(line);
    line->text = xstrdup(buffer_text(&bare));
    return line->start < text.size;
}

/* Its keys are names of variables, which need no quotes. */
static char *print_table(json_t *table, const char *between)
{
    scoped_strings members = { 0 };
    const char *key;
    json_t *value;
    json_object_foreach (table, key, value) {
        scoped_free char *text = json_dumps(value, JSON_ENCODE_ANY);
        strings_adopt(&members, xformat("%s%s%s", key, between, text));
    }
    scoped_free char *joined = strings_join(&members, ", ");
    return xformat("{ %s }", joined);
}

static void print_members(const json_t *entry, size_t indent, const char *between,
                          struct buffer *out)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)entry, key, value) {
        scoped_free char *text = json_is_object(value) ? print_table(value, between)
                                                       : json_dumps(value, JSON_ENCODE_ANY);
        buffer_printf(out, "%*s%s%s%s\n", (int)indent, "", key, between, text);
    }
}

static const char *line_break_before(struct bytes text, size_t at)
{
    return at > utf8_bom_length(text) && text.data[at - 1] != '\n' ? "\n" : "";
}

static bool toggles_long_string(struct bytes text, const struct line *line)
{
    size_t marks = 0;
    for (size_t at = line->start; at + 3 <= line->end; at++)
        if (!memcmp(text.data + at, "\"\"\"", 3) || !memcmp(text.data + at, "'''", 3))
            marks++, at += 2;
    return marks % 2 && (*line->text || line->in_string || text.data[line->start] != '#');
}

int edit_toml(const struct entry_edit *edit, struct buffer *out, struct error *err)
{
    const char *group = edit->keys[0], *name = edit->keys[1];
    scoped_free char *heading = xformat("[%s.%s]", group, name);
    scoped_free char *inner = xformat("[%s.%s.", group, name);
    scoped_free char *group_heading = xformat("[%s]", group), *table = xstrdup("");
    scoped(line_fini) struct line line = { 0 };
    scoped_buffer addition = { 0 };
    size_t start = edit->text.size, end = start;
    bool found = false, left = false;
    for (; next_line(edit->text, &line); line.in_string ^= toggles_long_string(edit->text, &line)) {
        if (!line.in_string && *line.text == '[' && !strchr(line.text, ',')) {
            free(table);
            table = xstrdup(line.text);
        }
        const char *key = !*table ? group : text_equal(table, group_heading) ? name : NULL;
        if (key && !line.in_string && text_starts(line.text, key) &&
            strspn(line.text + strlen(key), ".="))
            return fail(err, EINVAL, "it sets %s with dotted keys or an inline table", key);
        bool inside = text_equal(table, heading) || text_starts(table, inner);
        left |= found && !inside;
        if (!inside || !*line.text)
            continue;
        if (left)
            return fail(err, EINVAL, "it has other tables between the parts of %s", heading);
        start = found ? start : line.start;
        end = line.end;
        found = true;
    }
    if (line.in_string)
        return fail(err, EINVAL, "it has a long string with no end");
    if (edit->entry)
        buffer_printf(&addition, "%s%s%s\n", line_break_before(edit->text, start),
                      !found && start > utf8_bom_length(edit->text) ? "\n" : "", heading);
    print_members(edit->entry, 0, " = ", &addition);
    edit_splice(edit->text, start, end, buffer_text(&addition), out);
    return found;
}

/* Where the entry is, or goes, in a YAML file. */
struct place {
    size_t start, end, indent;
    bool has_group, found;
};

static bool is_yaml_key(const struct line *line, const char *key)
{
    return text_starts(line->text, key) && line->text[strlen(key)] == ':';
}

/* `line` is the group's own. */
static int search_group(const struct entry_edit *edit, struct line *line, struct place *place,
                        struct error *err)
{
    const char *value = line->text + strlen(edit->keys[0]) + 1;
    bool first = true, inside = false;
    if (text_index((const char *[]){ "{}", "null", "~", NULL }, value) >= 0) {
        *place = (struct place){ line->start, line->end, 2 };
        return 0;
    }
    if (*value)
        return fail(err, EINVAL, "its %s is not an indented block", edit->keys[0]);
    *place = (struct place){ line->end, line->end, 2, .has_group = true };
    while (next_line(edit->text, line) && (line->indent || !*line->text)) {
        if (!*line->text)
            continue;
        if (first && strchr("-{[&*", *line->text))
            return fail(err, EINVAL, "its %s is not an indented block", edit->keys[0]);
        place->indent = first ? line->indent : place->indent;
        first = false;
        if (line->indent <= place->indent && (inside = is_yaml_key(line, edit->keys[1]))) {
            place->start = line->start;
            place->found = true;
        }
        place->end = inside ? line->end : place->end;
    }
    return 0;
}

int edit_yaml(const struct entry_edit *edit, struct buffer *out, struct error *err)
{
    scoped(line_fini) struct line line = { 0 };
    scoped_buffer addition = { 0 };
    struct place place = { edit->text.size, edit->text.size, 2 };
    for (bool began = false; next_line(edit->text, &line);) {
        bool marker = text_equal(line.text, "---") || text_equal(line.text, "...");
        if (!*line.text || (marker && !began))
            continue;
        if (marker || (!began && (line.indent || strchr("-{[", *line.text))))
            return fail(err, EINVAL, "it is not one block of keys");
        began = true;
        if (line.indent || !is_yaml_key(&line, edit->keys[0]))
            continue;
        if (search_group(edit, &line, &place, err) < 0)
            return error_result(err);
        break;
    }
    if (!edit->entry) {
        edit_splice(edit->text, place.start, place.end, "", out);
        return place.found;
    }
    buffer_append_text(&addition, line_break_before(edit->text, place.start));
    if (!place.has_group)
        buffer_printf(&addition, "%s:\n", edit->keys[0]);
    buffer_printf(&addition, "%*s%s:\n", (int)place.indent, "", edit->keys[1]);
    print_members(edit->entry, 2 * place.indent, ": ", &addition);
    edit_splice(edit->text, place.start, place.end, buffer_text(&addition), out);
    return place.found;
}
