#include "front/profiles/reply.h"

#include "base/utf8.h"

void reply_add_text(struct tool_reply *reply, const char *text)
{
    if (!reply->content)
        reply->content = json_array();
    json_array_append_new(reply->content,
                          json_pack("{s:s, s:o}", "type", "text", "text", json_text(text)));
}

void reply_add_json(struct tool_reply *reply, const json_t *value, size_t flags)
{
    scoped_free char *text = json_dumps(value, flags);
    reply_add_text(reply, text);
}

void reply_exception(struct tool_reply *reply, const struct tool *tool, const struct error *err)
{
    scoped_free char *text = xformat("Error executing tool %s: %s", tool->name, err->text);
    reply->failed = true;
    reply_add_text(reply, text);
}

void reply_result(struct tool_reply *reply, struct call *call, size_t flags)
{
    scoped_json *notes = json_incref(json_object_get(call->result, "notes"));
    const json_t *wrapped = json_object_get(call->result, "result");
    json_object_del(call->result, "notes");
    reply->content = json_array();
    reply->images = json_incref(call->images);
    if (json_object_size(call->result))
        reply->result = json_incref(call->result);
    if (json_is_string(wrapped))
        reply_add_text(reply, json_string_value(wrapped));
    for (size_t i = 0; i < json_array_size(wrapped); i++)
        reply_add_json(reply, json_array_get(wrapped, i), flags);
    if (!wrapped && reply->result)
        reply_add_json(reply, call->result, flags);
    for (size_t i = 0; i < json_array_size(notes); i++)
        reply_add_text(reply, json_string_value(json_array_get(notes, i)));
}

void call_return_text(struct call *call, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args);
    va_end(args);
    json_put(call->result, "result", json_text(text));
}

size_t reply_fit(struct bytes text, bool from_end, size_t *room)
{
    size_t kept = 0;
    for (; kept < text.size; kept++) {
        unsigned char byte = (unsigned char)text.data[from_end ? text.size - 1 - kept : kept];
        size_t cost = byte && strchr("\n\r\t\"\\", byte) ? 6 : byte < 0x20 ? 13 : 2;
        if (cost > *room)
            break;
        *room -= cost;
    }
    return kept - (from_end ? utf8_orphaned_head(text.data + text.size - kept, kept)
                            : utf8_unfinished_tail(text.data, kept));
}
