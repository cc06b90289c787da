#include "front/profiles/llm/llm.h"

#include "base/base64.h"
#include "base/utf8.h"
#include "link/artifact.h"
#include "sandbox/code/plots.h"
#include "sandbox/files.h"

/* Of the 10 MiB that clients take in a message. */
#define PLOTS_ROOM (6 * MIB + 512 * KIB)

static int read_whole(struct sandbox *sandbox, const char *path, size_t max_bytes,
                      struct buffer *data)
{
    for (bool more = true; more;) {
        scoped(file_part_fini) struct file_part part = { 0 };
        if (files_read(sandbox, path, data->length, FILE_READ_MAX, &part, &(struct error){ 0 }) <
                0 ||
            MAX(part.size, data->length + part.data.length) > max_bytes)
            return -1;
        buffer_append(data, part.data.data, part.data.length);
        more = part.truncated && part.data.length;
    }
    return 0;
}

/* Only what models can see goes as an image. NULL for a file that is broken. */
static json_t *make_block(const char *path, const char *type, struct buffer *data)
{
    scoped_buffer encoded = { 0 };
    bool text = text_equal(type, "text/html") || text_equal(type, "image/svg+xml");
    if (!data->length || (text_equal(type, "image/png") && !plots_is_whole_png(data)))
        return NULL;
    if (text)
        utf8_append_repaired(&encoded, data->data, data->length);
    else
        base64_encode(&encoded, data->data, data->length);
    json_t *body = json_stringn_nocheck(encoded.data, encoded.length);
    if (!text && text_starts(type, "image/"))
        return json_pack("{s:s, s:o, s:s}", "type", "image", "data", body, "mimeType", type);
    return json_pack("{s:s, s:{s:o, s:s, s:o}}", "type", "resource", "resource", "uri",
                     json_format("sandbox://plots/plot%s", strrchr(path, '.')), "mimeType", type,
                     text ? "text" : "blob", body);
}

static bool add_plot(struct sandbox *sandbox, const char *path, json_t *blocks, size_t *room)
{
    scoped_buffer data = { 0 };
    const char *type = artifact_mime_type(path);
    if (text_equal(type, ARTIFACT_UNKNOWN) || read_whole(sandbox, path, *room, &data) < 0)
        return false;
    scoped_json *block = make_block(path, type, &data);
    if (!block)
        return false;
    /* Images are repeated in the structured result. */
    size_t cost =
        json_dumpb(block, NULL, 0, JSON_COMPACT) * (json_object_get(block, "data") ? 2 : 1);
    if (cost > *room)
        return false;
    *room -= cost;
    json_array_append(blocks, block);
    return true;
}

size_t llm_fetch_plots(struct sandbox *sandbox, const struct outcome *outcome, json_t *blocks)
{
    size_t room = PLOTS_ROOM, left_out = 0;
    for (size_t i = 0; i < outcome->plots.count; i++)
        left_out += !add_plot(sandbox, outcome->plots.items[i], blocks, &room);
    for (size_t i = 0; i < outcome->artifacts.count; i++) {
        const char *path = outcome->artifacts.items[i];
        /* A figure that the code saved itself was captured too. */
        bool repeat = outcome->plots.count && path_beneath(path, WORKSPACE) &&
                      !text_equal(artifact_mime_type(path), "text/html");
        left_out += !repeat && !add_plot(sandbox, path, blocks, &room);
    }
    return left_out;
}
