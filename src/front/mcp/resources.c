#include "front/mcp/resources.h"

static const struct resource *resource_at(const struct toolset *toolset, size_t index)
{
    return toolset->resources ? toolset->resources[index] : NULL;
}

/* What a list entry and the contents have in common. */
static json_t *identify(const struct resource *resource)
{
    json_t *json = json_pack("{s:s, s:s*}", "uri", resource->uri, "mimeType", resource->mime_type);
    if (resource->meta)
        json_put(json, "_meta", json_loads(resource->meta, 0, NULL));
    return json;
}

json_t *resources_list(enum revision revision, const json_t *id, const struct toolset *toolset)
{
    json_t *entries = json_array();
    const struct resource *resource;
    for (size_t i = 0; (resource = resource_at(toolset, i)); i++) {
        json_t *entry = identify(resource);
        json_put(entry, "name", json_string(resource->name));
        json_put(entry, "description", json_string(resource->help));
        json_array_append_new(entries, entry);
    }
    return shape_response(revision, id, true, json_pack("{s:o}", "resources", entries));
}

json_t *resources_list_templates(enum revision revision, const json_t *id)
{
    return shape_response(revision, id, true, json_pack("{s:[]}", "resourceTemplates"));
}

json_t *resources_read(enum revision revision, const json_t *id, const struct toolset *toolset,
                       const struct settings *settings, const char *uri)
{
    if (!uri)
        return shape_error(id, RPC_INVALID_PARAMS, "resources/read needs params.uri", NULL);
    const struct resource *resource;
    size_t index = 0;
    while ((resource = resource_at(toolset, index)) && !text_equal(resource->uri, uri))
        index++;
    if (!resource)
        return shape_error(id, revision < REVISION_MODERN ? RPC_NO_RESOURCE : RPC_INVALID_PARAMS,
                           "there is no such resource; resources/list names them",
                           json_pack("{s:s}", "uri", uri));
    struct error err;
    scoped_buffer text = { 0 };
    if (resource->read(settings, &text, &err) < 0)
        return shape_error(id, RPC_INTERNAL_ERROR, err.text, NULL);
    json_t *contents = identify(resource);
    json_put(contents, "text", json_text(buffer_text(&text)));
    return shape_response(revision, id, true, json_pack("{s:[o]}", "contents", contents));
}
