#include "front/http/envelope.h"

#include "base/base64.h"
#include "base/random.h"
#include "front/mcp/session.h"

#define ENCODED_START "=?base64?"
#define ENCODED_END "?="

static const json_t *meta_of(const json_t *message)
{
    return json_object_get(json_object_get(message, "params"), "_meta");
}

bool envelope_is_modern(const struct envelope *envelope, const json_t *message)
{
    const char *method = json_member_text(message, "method");
    bool says_so = envelope->version && !revision_is_legacy(revision_parse(envelope->version));
    if (json_is_array(message))
        return says_so;
    return method && (json_object_get(meta_of(message), META_KEY("protocolVersion")) ||
                      text_equal(method, "server/discover") ||
                      (says_so && !text_equal(method, "initialize")));
}

/* With the length, or a NUL in the body could hide the rest from a gateway that reads headers. */
static bool is_same(const char *data, size_t size, const json_t *string)
{
    return json_is_string(string) && json_string_length(string) == size &&
           memcmp(json_string_value(string), data, size) == 0;
}

static bool repeats(const char *header, const json_t *string)
{
    return header && is_same(header, strlen(header), string);
}

static bool repeats_name(const char *header, const json_t *string)
{
    size_t length = header ? strlen(header) : 0, marks = strlen(ENCODED_START ENCODED_END);
    if (length < marks || !text_starts(header, ENCODED_START) ||
        !text_equal(header + length - strlen(ENCODED_END), ENCODED_END))
        return repeats(header, string);
    scoped_buffer name = { 0 };
    return base64_decode(&name, header + strlen(ENCODED_START), length - marks) &&
           is_same(buffer_text(&name), name.length, string);
}

static json_t *mismatch(const json_t *id, const char *header, const char *member)
{
    scoped_free char *text =
        xformat("the %s header is missing or differs from the body; set it to the request's %s",
                header, member);
    return shape_error(id, RPC_HEADER_MISMATCH, text, NULL);
}

json_t *envelope_check(const struct envelope *envelope, const json_t *message)
{
    const json_t *id = json_object_get(message, "id"), *meta = meta_of(message);
    const json_t *version = json_object_get(meta, META_KEY("protocolVersion"));
    const char *method = json_member_text(message, "method");
    if (json_is_array(message)) /* Its calls would pass a gateway under the headers' names. */
        return shape_error(NULL, RPC_INVALID_REQUEST,
                           "this protocol version has no batches; send one message at a time",
                           NULL);
    if (!is_request_id(id))
        return NULL; /* A notification has no such headers, and the session refuses the rest. */
    json_t *refusal = session_check_meta(id, meta);
    if (refusal)
        return refusal;
    if (!repeats(envelope->version, version))
        return mismatch(id, "MCP-Protocol-Version", META_KEY("protocolVersion"));
    if (!revision_parse(envelope->version))
        return NULL; /* The session says which it has. */
    if (!repeats(envelope->method, json_object_get(message, "method")))
        return mismatch(id, "Mcp-Method", "method");
    const char *key = text_equal(method, "resources/read") ? "uri"
                      : text_equal(method, "tools/call") || text_equal(method, "prompts/get")
                          ? "name"
                          : NULL;
    if (key &&
        !repeats_name(envelope->name, json_object_get(json_object_get(message, "params"), key)))
        return mismatch(id, "Mcp-Name", key);
    return NULL;
}

enum revision envelope_revision(const struct envelope *envelope)
{
    const char *id = envelope->session_id ? envelope->session_id : "";
    scoped_free char *settled = xstrndup(id, strcspn(id, "."));
    enum revision revision = revision_parse(settled);
    if (!revision_is_legacy(revision))
        revision = revision_parse(envelope->version);
    return revision_is_legacy(revision) ? revision : REVISION_2025_03_26;
}

char *envelope_new_session_id(const char *version)
{
    scoped_free char *prefix = xformat("%s.", version);
    return random_name(prefix, 26);
}

int envelope_status(const json_t *response, bool modern)
{
    switch (json_integer_value(json_object_get(json_object_get(response, "error"), "code"))) {
    case RPC_PARSE_ERROR:
    case RPC_INVALID_REQUEST:
    case RPC_UNSUPPORTED_VERSION:
        return 400;
    case RPC_METHOD_NOT_FOUND:
        return modern ? 404 : 200; /* To a legacy client, 404 says that its session is gone. */
    default:
        return 200;
    }
}
