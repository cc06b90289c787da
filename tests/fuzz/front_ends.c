/* What the front ends read: tokens, HTTP's headers for MCP, the dashboard's replies, and keys. */
#include "fuzz.h"

#include "front/http/posts.h"
#include "front/http/tokens.h"
#include "front/mcp/session.h"
#include "link/protocol.h"
#include "sandbox/desktop/desktop.h"
#include "sandbox/desktop/keys.h"
#include "sandbox/status.h"

#define MODERN_META                                                                                \
    "\"_meta\":{\"io.modelcontextprotocol/protocolVersion\":\"2026-07-28\","                       \
    "\"io.modelcontextprotocol/clientCapabilities\":{}}"

/* An owner's name becomes a folder's. */
static void run_tokens(struct bytes input)
{
    struct token_list list = { 0 };
    if (token_list_parse(&list, input.data, input.size, &(struct error){ 0 }) == 0)
        require(list.count);
    for (size_t i = 0; i < list.count; i++) {
        const char *tenant = list.items[i].tenant;
        require(strnlen(tenant, TENANT_MAX + 1) <= TENANT_MAX && !strpbrk(tenant, "./ \n"));
    }
    free(list.items);
}

/* The input is [VERSION, METHOD, NAME, MESSAGE]. What passes must be what the headers say. */
static void run_envelope(struct bytes input)
{
    scoped_json *parts = session_parse(input.data, input.size, &(struct error){ 0 });
    const json_t *message = json_array_get(parts, 3), *id = json_object_get(message, "id");
    const struct envelope envelope = { json_string_value(json_array_get(parts, 0)),
                                       json_string_value(json_array_get(parts, 1)),
                                       json_string_value(json_array_get(parts, 2)) };
    if (!message || !envelope_is_modern(&envelope, message))
        return;
    scoped_json *refusal = envelope_check(&envelope, message);
    require(refusal || !json_is_array(message));
    if (refusal || !(json_is_string(id) || json_is_integer(id)) ||
        !revision_parse(envelope.version))
        return;
    require(envelope.method && text_equal(envelope.method, json_member_text(message, "method")));
    if (!text_equal(envelope.method, "tools/call"))
        return;
    const char *name = json_member_text(json_object_get(message, "params"), "name");
    require(envelope.name &&
            (text_starts(envelope.name, "=?base64?") || (name && text_equal(envelope.name, name))));
}

static void read_status(struct bytes input, void (*reader)(const struct message *, json_t *))
{
    struct message reply;
    if (message_parse(input.data, input.size, &reply) <= 0)
        return;
    scoped_json *entry = json_object();
    reader(&reply, entry);
    scoped_free char *text = json_dumps(entry, JSON_COMPACT);
    require(text && json_array_size(json_object_get(entry, "jobs")) <= WATCH_JOBS_MAX &&
            json_array_size(json_object_get(entry, "hosts")) <= 2 * (size_t)WATCH_HOSTS_MAX);
}

static void run_status_guest(struct bytes input)
{
    read_status(input, status_read_guest);
}

static void run_status_hosts(struct bytes input)
{
    read_status(input, status_read_hosts);
}

static void build_status(struct buffer *out)
{
    static const uint8_t numbers[] = { FIELD_STATUS,  FIELD_LIMIT, FIELD_EXIT_CODE, FIELD_AGE_MS,
                                       FIELD_VERDICT, FIELD_PORT,  FIELD_COUNT };
    scoped_buffer row = { 0 };
    message_begin(&row, WATCH_ROW);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        message_add_number(&row, numbers[i], 1);
    message_add_text(&row, FIELD_JOB, "job");
    message_add_text(&row, FIELD_HOST, "example.com");
    message_add_text(&row, FIELD_TEXT, "echo é");
    message_begin(out, MESSAGE_OK);
    message_add_number(out, FIELD_MEMORY_BYTES, 1);
    message_add_number(out, FIELD_TRUNCATED, 1);
    message_add_bytes(out, FIELD_ROW, row.data, row.length);
}

/* No control character may be pressed, and the callers rely on there being a key. */
static void read_keys(struct bytes input,
                      int (*reader)(struct keys *, const char *, struct error *), size_t max)
{
    scoped_keys keys = { 0 };
    scoped_free char *text = xstrndup(input.data, input.size);
    if (reader(&keys, text, &(struct error){ 0 }) < 0)
        return;
    require(keys.count && keys.count <= max);
    for (size_t i = 0; i < keys.count; i++)
        require(keys.keysyms[i] >= ' ' && (keys.keysyms[i] < 0x7f || keys.keysyms[i] >= 0xa0));
}

static void run_typing(struct bytes input)
{
    read_keys(input, keys_from_text, DESKTOP_TEXT_MAX);
}

static void run_chord(struct bytes input)
{
    read_keys(input, keys_from_chord, DESKTOP_KEYS_MAX);
}

const struct target targets_front[] = {
    { "tokens", run_tokens, TEXTS("# TOKEN [OWNER]\r\nfirst\nsecond  ci-1\n\nthird\t*\n") },
    { "envelope", run_envelope,
      TEXTS("[\"2026-07-28\",\"tools/call\",\"a\",{\"id\":1,\"method\":\"tools/call\","
            "\"params\":{\"name\":\"a\"," MODERN_META "}}]",
            "[\"2026-07-28\",\"resources/read\",\"=?base64?YQ==?=\",{\"id\":\"1\","
            "\"method\":\"resources/read\",\"params\":{\"uri\":\"a\"," MODERN_META "}}]",
            "[\"2026-07-28\",\"tools/list\",null,[{\"id\":1,\"method\":\"tools/call\"}]]") },
    { "status-guest", run_status_guest, .build = build_status, .messages = true },
    { "status-hosts", run_status_hosts, .build = build_status, .messages = true },
    { "typing", run_typing, TEXTS("a\tB\r\né\r中😀\n") },
    { "chord", run_chord, TEXTS("ctrl+shift+t", " Alt + F4 ", "ctrl++", "cmd+é") },
    { 0 },
};
