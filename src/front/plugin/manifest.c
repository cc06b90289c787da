/* plugin.json and mcp.json. */
#include "front/plugin/plugin.h"

#include <ctype.h>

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
