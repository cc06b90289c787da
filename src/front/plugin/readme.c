/* The plugin's README.md. */
#include "front/plugin/plugin.h"

#include "front/plugin/markdown.h"

static void print_input(const json_t *input, struct buffer *page)
{
    const char *purpose = member_text(input, "purpose");
    markdown_add(page, "- %c (%m%m%m", member_text(input, "name"), member_text(input, "place"),
                 json_is_true(json_object_get(input, "required")) ? ", required" : "",
                 json_is_true(json_object_get(input, "secret")) ? ", secret" : "");
    if (json_object_get(input, "preset"))
        markdown_add(page, ", set to %c", member_text(input, "preset"));
    markdown_add(page, *purpose ? "): \"%t\"\n" : "): the record gives no purpose.\n", purpose);
}

static void print_inputs(const struct plugin *plugin, struct buffer *page)
{
    const json_t *inputs = plugin->wiring.inputs;
    for (size_t i = 0; i < json_array_size(inputs); i++)
        print_input(json_array_get(inputs, i), page);
    if (!json_array_size(inputs))
        markdown_add(page,
                     "The record names none%m. That does not show that the server needs none.\n",
                     plugin->wiring.entry ? "" : " for anything that could be wired");
    else
        markdown_add(
            page,
            "\nWhat is not set above is in no file of this plugin. Give it in your "
            "client's own configuration for the server%m. Keep secrets out of this folder.\n",
            plugin->wiring.confined
                ? ", and pass each variable on with `--env NAME` before the `--`"
                : "");
}

static void print_tools(const struct listing *listing, struct buffer *page)
{
    markdown_add(page, listing->tools ? "As the record lists them:\n\n"
                                      : "The list of tools was not published in the record.\n");
    for (size_t i = 0; i < json_array_size(listing->tools); i++) {
        const json_t *tool = json_array_get(listing->tools, i);
        markdown_add(page, *member_text(tool, "description") ? "- %c: \"%t\"\n" : "- %c\n",
                     json_is_string(tool) ? json_string_value(tool) : member_text(tool, "name"),
                     member_text(tool, "description"));
    }
}

void plugin_add_readme(struct plugin *plugin)
{
    const struct listing *listing = &plugin->listing;
    scoped_buffer page = { 0 };
    const char *path;
    json_t *text;
    markdown_add(&page, "# %t\n\n", listing->title);
    markdown_add(&page,
                 *listing->description ? "Its author says: \"%t\"\n"
                                       : "Its record has no description.\n",
                 listing->description);
    markdown_add(
        &page,
        "\nThis is an Agent Plugin for the MCP server %c, %m%c. It was made from the "
        "server's registry record, %c. **Read [LIMITS.md](LIMITS.md) before you install it.**\n",
        listing->name, *listing->version ? "version " : "whose version is ",
        *listing->version ? listing->version : "not stated", plugin->origin);
    if (!plugin->wiring.entry)
        markdown_add(&page, "\n**It starts no server**, because the record could not be wired. "
                            "LIMITS.md says why.\n");
    markdown_add(&page, "\n## Inputs\n\n");
    print_inputs(plugin, &page);
    markdown_add(&page, "\n## Tools\n\n");
    print_tools(listing, &page);
    if (plugin->observed)
        markdown_add(&page, "\nLIMITS.md has those that the server listed when it was run.\n");
    markdown_add(&page, "\n## Jobs\n\n");
    json_object_foreach (plugin->files, path, text)
        if (text_starts(path, "skills/"))
            markdown_add(&page, "- [%m](%m)\n", path, path);
    markdown_add(&page, "\n## Where this stops\n\n");
    limits_print_stops(plugin, &page);
    plugin_add_file(plugin, "README.md", &page);
}
