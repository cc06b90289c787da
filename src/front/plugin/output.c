/* The plugin's files, from memory to a folder. */
#include "front/plugin/output.h"

#include <ctype.h>
#include <linux/openat2.h>
#include <stdarg.h>

#include "base/file.h"
#include "base/utf8.h"
#include "front/plugin/plugin.h"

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

/* plugin.json and mcp.json. */

char *plugin_valid_name(const char *text, bool dots, size_t most)
{
    char *name = xalloc(most + 1), gap = 0;
    size_t length = 0;
    for (; *text && length + (gap && length) < most; text++) {
        if (!isascii(*text) || !isalnum(*text)) {
            gap = dots && *text == '.' && !gap ? '.' : '-';
            continue;
        }
        if (gap && length)
            name[length++] = gap;
        name[length++] = (char)tolower(*text);
        gap = 0;
    }
    return name;
}

static void add_json(struct plugin *plugin, const char *kind, json_t *members)
{
    scoped_buffer text = { 0 };
    scoped_json *json = json_pack(
        "{s:o}", "$schema",
        json_format("https://agent-plugins.org/schemas/%s/%s.schema.json", plugin->spec, kind));
    json_object_update_new(json, members);
    scoped_free char *dumped = json_dumps(json, JSON_INDENT(2)), *path = xformat("%s.json", kind);
    buffer_printf(&text, "%s\n", dumped);
    plugin_add_file(plugin, path, &text);
}

static const char *if_any(const char *text)
{
    return *text ? text : NULL;
}

void plugin_add_manifests(struct plugin *plugin)
{
    const struct listing *listing = &plugin->listing;
    add_json(plugin, "plugin",
             json_pack("{s:s, s:s*, s:s*, s:s*, s:s*}", "name", plugin->name, "version",
                       if_any(listing->version), "description", if_any(listing->description),
                       "homepage", if_any(listing->website), "repository",
                       if_any(listing->repository)));
    add_json(plugin, "mcp",
             json_pack("{s:{s:O*}}", "mcpServers", plugin->name, plugin->wiring.entry));
}

void plugin_fini(struct plugin *plugin)
{
    json_t *held[] = { plugin->listing.server, plugin->listing.official,
                       plugin->wiring.entry,   plugin->wiring.inputs,
                       plugin->jobs,           plugin->observed,
                       plugin->files };
    for (size_t i = 0; i < COUNT_OF(held); i++)
        json_decref(held[i]);
    strings_fini(&plugin->wiring.notes);
    strings_fini(&plugin->wiring.refused);
    strings_fini(&plugin->wiring.steering);
    strings_fini(&plugin->grants);
    free(plugin->name);
    free(plugin->origin);
}

void plugin_add_file(struct plugin *plugin, const char *path, struct buffer *text)
{
    if (!plugin->files)
        plugin->files = json_object();
    json_put(plugin->files, path, json_text(buffer_text(text)));
}

int plugin_check_folder(const char *folder, bool force, struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 ? errno != ENOENT : folder_list(fd, &names) < 0)
        return fail(err, errno, "cannot use %s as a folder: %m", folder);
    if (names.count && !force)
        return fail(err, EEXIST,
                    "%s is not empty; choose another folder, or give --force to write over its "
                    "plugin files",
                    folder);
    return 0;
}

int plugin_write(const struct plugin *plugin, const char *folder, struct error *err)
{
    const char *path;
    json_t *text;
    scoped_fd top = folder_make(AT_FDCWD, folder, 0777);
    json_object_foreach (plugin->files, path, text) {
        scoped_free char *parent = NULL, *name = NULL;
        path_split(path, &parent, &name);
        scoped_fd fd = top < 0 ? -1
                               : folder_make_resolved(top, parent, 0777,
                                                      RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
        if (fd < 0 || (unlinkat(fd, name, 0) < 0 && errno != ENOENT) ||
            file_write(fd, name, json_string_value(text), json_string_length(text), 0666) < 0)
            return fail(err, errno, "cannot write %s/%s: %m", folder, path);
    }
    return 0;
}
