/* Reads a registry record: bare or in the API's envelope, in snake_case or camelCase. */
#include <ctype.h>
#include <errno.h>

#include "base/utf8.h"
#include "front/plugin/output.h"
#include "front/plugin/plugin.h"

#define OFFICIAL "io.modelcontextprotocol.registry/official"
#define PUBLISHER "io.modelcontextprotocol.registry/publisher-provided"
#define ITEMS_MAX 2000

const char *member_text(const json_t *object, const char *key)
{
    const char *text = json_member_text(object, key);
    return text ? text : "";
}

bool url_is_plain(const char *url)
{
    const char *host = text_starts(url, "https://")  ? url + 8
                       : text_starts(url, "http://") ? url + 7
                                                     : "";
    for (const char *at = url; *at; at++)
        if (*at <= ' ' || *at > '~' || strchr("?#<>{}\"\\`", *at))
            return false;
    return strcspn(host, "/") && strcspn(host, "/") <= strcspn(host, "@");
}

static char *camel_case(const char *key)
{
    char *camel = xstrdup(key), *out = camel;
    for (const char *at = key; *at; at++) {
        bool joins = *at == '_' && at > key && at[1];
        at += joins;
        *out++ = (char)(joins ? toupper((unsigned char)*at) : *at);
    }
    *out = '\0';
    return camel;
}

/* A copy with camelCase keys and no nulls. The keys of `variables` are the author's own. */
static json_t *modernise(const json_t *value, bool own_keys, size_t *longest)
{
    const char *key;
    json_t *child;
    if (!json_is_array(value) && !json_is_object(value))
        return json_deep_copy(value);
    json_t *copy = json_is_array(value) ? json_array() : json_object();
    *longest = MAX(*longest, json_array_size(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append_new(copy, modernise(json_array_get(value, i), false, longest));
    json_object_foreach ((json_t *)value, key, child) {
        scoped_free char *name = own_keys ? xstrdup(key) : camel_case(key);
        if (!json_is_null(child))
            json_put(copy, name, modernise(child, text_equal(key, "variables"), longest));
    }
    return copy;
}

static const json_t *unwrap(const json_t *item)
{
    const json_t *inner = json_object_get(item, "server");
    return json_is_object(inner) ? inner : item;
}

static bool is_latest(const json_t *item)
{
    const json_t *official = json_object_get(json_object_get(item, "_meta"), OFFICIAL);
    return json_is_true(json_object_get(official, "isLatest"));
}

static const json_t *pick(const json_t *document, const char *wanted, struct error *err)
{
    const json_t *list = json_is_array(document) ? document : json_object_get(document, "servers");
    const json_t *found = NULL, *latest = NULL;
    size_t count = 0, latest_count = 0;
    for (size_t i = 0; i < (list ? json_array_size(list) : 1); i++) {
        const json_t *item = list ? json_array_get(list, i) : document;
        if (wanted && !text_equal(member_text(unwrap(item), "name"), wanted))
            continue;
        found = item;
        count++;
        latest = is_latest(item) ? item : latest;
        latest_count += is_latest(item);
    }
    if (count == 1 || (wanted && latest_count == 1))
        return count == 1 ? found : latest;
    if (wanted)
        error_set(err, EINVAL, "it has %zu records named '%.200s'; give a file with just one",
                  count, wanted);
    else
        error_set(err, EINVAL, "it is a list of %zu records; choose one with --server NAME", count);
    return NULL;
}

static int check_types(const json_t *object, struct error *err)
{
    static const char *const lists[] = { "packages",         "remotes", "runtimeArguments",
                                         "packageArguments", "headers", "environmentVariables" };
    static const char *const texts[] = { "name", "description", "version", "identifier", "url" };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (json_object_get(object, texts[i]) && !json_member_text(object, texts[i]))
            return fail(err, EINVAL, "'%s' must be text in quotes", texts[i]);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(object, lists[i]);
        if (list && !json_is_array(list))
            return fail(err, EINVAL, "'%s' must be a list", lists[i]);
        for (size_t j = 0; j < json_array_size(list); j++)
            if (!json_is_object(json_array_get(list, j)))
                return fail(err, EINVAL, "item %zu of '%s' must be an object", j + 1, lists[i]);
            else if (check_types(json_array_get(list, j), err) < 0)
                return fail_context(err, "item %zu of '%s'", j + 1, lists[i]);
    }
    return 0;
}

static const char *plain_url(const json_t *object, const char *key)
{
    return url_is_plain(member_text(object, key)) ? member_text(object, key) : "";
}

int listing_read(struct listing *listing, const json_t *document, const char *wanted,
                 struct error *err)
{
    const json_t *item = pick(document, wanted, err);
    size_t longest = 0;
    if (!item)
        return error_result(err);
    json_t *server = listing->server = modernise(unwrap(item), false, &longest);
    const json_t *official = json_object_get(json_object_get(item, "_meta"), OFFICIAL);
    listing->official = official ? modernise(official, false, &longest) : NULL;
    if (longest > ITEMS_MAX)
        return fail(err, E2BIG, "it has a list of over %d items", ITEMS_MAX);
    if (check_types(server, err) < 0)
        return error_result(err);
    if (!*(listing->name = member_text(server, "name")))
        return fail(err, EINVAL,
                    "it has no 'name', so it is not a registry record, or an empty one");
    const json_t *detail = json_object_get(server, "versionDetail");
    const json_t *provided = json_object_get(json_object_get(server, "_meta"), PUBLISHER);
    const json_t *tools =
        json_object_get(json_object_get(server, "tools") ? server : provided, "tools");
    listing->title = *member_text(server, "title") ? member_text(server, "title") : listing->name;
    listing->description = member_text(server, "description");
    listing->version = member_text(json_object_get(server, "version") ? server : detail, "version");
    listing->repository = plain_url(json_object_get(server, "repository"), "url");
    listing->website = plain_url(server, "websiteUrl");
    listing->tools = json_array_size(tools) ? tools : NULL;
    return 0;
}

/* The plugin's README.md. */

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
