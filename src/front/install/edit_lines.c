/* TOML and YAML, in the layouts that the clients write and document. Any other is refused. A JSON
 * string, flag or list means the same in both. */
#include "front/install/edit.h"

#include <errno.h>

struct line {
    size_t start, end; /* `end` is past the line end. */
    size_t indent;
    char *text; /* With no space or quotes, up to any comment. */
    bool in_string;
};

void edit_splice(struct bytes text, size_t start, size_t end, const char *addition,
                 struct buffer *out)
{
    bool crlf = memmem(text.data, text.size, "\r\n", 2);
    buffer_append(out, text.data, start);
    for (const char *at = addition; *at; at++)
        buffer_append_text(out, crlf && *at == '\n' ? "\r\n" : (char[]){ *at, 0 });
    buffer_append(out, text.data + end, text.size - end);
}

static void line_fini(struct line *line)
{
    free(take(line->text));
}

static bool next_line(struct bytes text, struct line *line)
{
    scoped_buffer bare = { 0 };
    size_t at = line->start = MAX(line->end, bom_length(text));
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

static void print_members(const json_t *entry, size_t indent, const char *between,
                          struct buffer *out)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)entry, key, value) {
        scoped_free char *text = json_dumps(value, JSON_ENCODE_ANY);
        buffer_printf(out, "%*s%s%s%s\n", (int)indent, "", key, between, text);
    }
}

static const char *line_break_before(struct bytes text, size_t at)
{
    return at > bom_length(text) && text.data[at - 1] != '\n' ? "\n" : "";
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
    scoped_free char *group_heading = xformat("[%s]", group), *table = xstrdup("");
    scoped(line_fini) struct line line = { 0 };
    scoped_buffer addition = { 0 };
    size_t start = edit->text.size, end = start;
    bool found = false;
    for (; next_line(edit->text, &line); line.in_string ^= toggles_long_string(edit->text, &line)) {
        if (!line.in_string && *line.text == '[' && !strchr(line.text, ',')) {
            free(table);
            table = xstrdup(line.text);
        }
        const char *key = !*table ? group : text_equal(table, group_heading) ? name : NULL;
        if (key && !line.in_string && text_starts(line.text, key) &&
            strspn(line.text + strlen(key), ".="))
            return fail(err, EINVAL, "it sets %s with dotted keys or an inline table", key);
        if (!text_equal(table, heading) || !*line.text)
            continue;
        start = found ? start : line.start;
        end = line.end;
        found = true;
    }
    if (line.in_string)
        return fail(err, EINVAL, "it has a long string with no end");
    buffer_printf(&addition, "%s%s%s\n", line_break_before(edit->text, start),
                  !found && start > bom_length(edit->text) ? "\n" : "", heading);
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
    buffer_append_text(&addition, line_break_before(edit->text, place.start));
    if (!place.has_group)
        buffer_printf(&addition, "%s:\n", edit->keys[0]);
    buffer_printf(&addition, "%*s%s:\n", (int)place.indent, "", edit->keys[1]);
    print_members(edit->entry, 2 * place.indent, ": ", &addition);
    edit_splice(edit->text, place.start, place.end, buffer_text(&addition), out);
    return place.found;
}
