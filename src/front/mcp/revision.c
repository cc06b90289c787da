#include "front/mcp/revision.h"

#include "config.h"

static const char *const names[] = { "",           "2024-11-05", "2025-03-26", "2025-06-18",
                                     "2025-11-25", "2026-07-28", NULL };

enum revision revision_parse(const char *text)
{
    int index = text ? text_index(names, text) : 0;
    return index > 0 ? (enum revision)index : REVISION_NONE;
}

bool revision_is_legacy(enum revision revision)
{
    return revision && revision < REVISION_MODERN;
}

json_t *revision_list(void)
{
    json_t *list = json_array();
    for (int revision = REVISION_MODERN; revision > REVISION_NONE; revision--)
        json_array_append_new(list, json_string(names[revision]));
    return list;
}

bool is_request_id(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

static const char *server_name = "cubby";

void revision_name_server(const char *name)
{
    server_name = name;
}

static json_t *server_info(void)
{
    return json_pack("{s:s, s:s}", "name", server_name, "version", CUBBY_VERSION);
}

static json_t *capabilities(const struct toolset *toolset)
{
    json_t *json = json_pack("{s:{}, s:{}}", "tools", "resources");
    for (size_t i = 0; toolset->resources && toolset->resources[i]; i++)
        if (text_equal(toolset->resources[i]->mime_type, APP_MIME_TYPE))
            json_put(json, "extensions",
                     json_pack("{s:{s:[s]}}", META_KEY("ui"), "mimeTypes", APP_MIME_TYPE));
    return json;
}

static json_t *introduction(const struct toolset *toolset, const struct settings *settings)
{
    scoped_free char *instructions = toolset->instructions(settings);
    return json_pack("{s:o, s:s}", "capabilities", capabilities(toolset), "instructions",
                     instructions);
}

json_t *shape_initialize(enum revision revision, const struct toolset *toolset,
                         const struct settings *settings)
{
    json_t *result = introduction(toolset, settings);
    json_put(result, "protocolVersion", json_string(names[revision]));
    json_put(result, "serverInfo", server_info());
    return result;
}

json_t *shape_discover(const struct toolset *toolset, const struct settings *settings)
{
    json_t *result = introduction(toolset, settings);
    json_put(result, "supportedVersions", revision_list());
    return result;
}

json_t *shape_tool(enum revision revision, const struct tool *tool)
{
    json_t *json = json_pack(
        "{s:s, s:o, s:o}", "name", tool->name, "description", json_text(tool->help), "inputSchema",
        tool->dialect ? arguments_dialect_schema(tool->params) : arguments_schema(tool->params));
    if (revision >= REVISION_2025_06_18)
        json_put(json, "title", json_string(tool->title));
    if (revision >= REVISION_2025_03_26)
        json_put(json, "annotations",
                 json_pack("{s:b, s:b, s:b, s:b}", "readOnlyHint", tool->read_only,
                           "destructiveHint", tool->destructive, "idempotentHint", tool->idempotent,
                           "openWorldHint", tool->open_world));
    if (tool->meta)
        json_put(json, "_meta", json_loads(tool->meta, 0, NULL));
    return json;
}

json_t *shape_tool_reply(enum revision revision, const struct tool_reply *reply)
{
    json_t *content = reply->content
                          ? json_copy(reply->content)
                          : json_pack("[{s:s, s:s}]", "type", "text", "text", reply->text);
    json_array_extend(content, reply->images);
    json_t *result = json_pack("{s:o, s:b}", "content", content, "isError", reply->failed);
    if (reply->result && revision >= REVISION_2025_06_18)
        json_object_set(result, "structuredContent", reply->result);
    return result;
}

json_t *shape_response(enum revision revision, const json_t *id, bool cacheable, json_t *result)
{
    if (revision >= REVISION_MODERN) {
        if (!json_object_get(result, "resultType"))
            json_put(result, "resultType", json_string("complete"));
        json_put(result, "_meta", json_pack("{s:o}", META_KEY("serverInfo"), server_info()));
    }
    if (revision >= REVISION_MODERN && cacheable) {
        /* The lists follow the operator's settings, which the next start may change. */
        json_put_number(result, "ttlMs", 0);
        json_put(result, "cacheScope", json_string("private"));
    }
    return json_pack("{s:s, s:o, s:o}", "jsonrpc", "2.0", "id", json_deep_copy(id), "result",
                     result);
}

json_t *shape_error(const json_t *id, int code, const char *text, json_t *data)
{
    json_t *error = json_pack("{s:i, s:o}", "code", code, "message", json_text(text));
    json_t *response = json_pack("{s:s}", "jsonrpc", "2.0");
    json_put(error, "data", data);
    json_put(response, "id", json_deep_copy(id)); /* Clients discard a response with "id": null. */
    json_put(response, "error", error);
    return response;
}
