#include "front/tools/tool.h"

#include <stdarg.h>

#include "base/base64.h"
#include "base/clock.h"
#include "front/tools/result.h"
#include "front/tools/slow_start.h"
#include "sandbox/ticket.h"
#include "store/audit.h"

int call_open_sandbox(struct call *call, struct sandbox *sandbox, struct error *err)
{
    return sandbox_open(call->caller, arg_text(call->args, "sandbox_id"), sandbox, err);
}

void call_add_note(struct call *call, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *note = xvformat(fmt, args);
    va_end(args);
    if (!json_object_get(call->result, "notes"))
        json_put(call->result, "notes", json_array());
    json_array_append_new(json_object_get(call->result, "notes"), json_text(note));
}

void call_add_image(struct call *call, const char *mime_type, const void *data, size_t size)
{
    scoped_buffer encoded = { 0 };
    base64_encode(&encoded, data, size);
    json_array_append_new(call->images, json_pack("{s:s, s:s, s:s}", "type", "image", "data",
                                                  buffer_text(&encoded), "mimeType", mime_type));
}

void tool_reply_fini(struct tool_reply *reply)
{
    free(reply->text);
    json_decref(reply->result);
    json_decref(reply->images);
    json_decref(reply->content);
}

static void audit_arguments(const struct tool *tool, const struct call *call)
{
    scoped_strings variables = { 0 };
    strings_extend(&variables, &call->settings->env);
    arg_texts(call->args, "env", &variables);
    for (const struct param *param = tool->params; param->name; param++) {
        const json_t *value = json_object_get(call->args, param->name);
        scoped_strings words = { 0 };
        if (!param->audited || !value)
            continue;
        arg_texts(call->args, param->name, &words);
        scoped_free char *joined = strings_join(&words, " ");
        audit_add_text(call->audit, param->name,
                       json_is_string(value) ? arg_bytes(call->args, param->name)
                                             : bytes_of(joined),
                       call->settings->audit_commands, &variables);
    }
    /* An id that is not valid could be anything, even a secret in the wrong place. */
    const char *id = arg_text(call->args, "sandbox_id");
    if (id && record_check_id(id, &(struct error){ 0 }) == 0)
        json_put(call->audit, "sandbox", json_string(id));
}

static json_t *begin_entry(const char *name, const struct caller *caller)
{
    json_t *entry = audit_entry("call");
    json_put(entry, "tool", json_format("%.80s", name));
    json_put(entry, "tenant", json_text(caller->tenant));
    return entry;
}

static struct tool_reply failure(const struct error *err)
{
    scoped_json *text = json_format("%s: %s", error_kind(err), err->text);
    return (struct tool_reply){ .failed = true, .text = xstrdup(json_string_value(text)) };
}

struct tool_reply tool_decline(const char *name, const struct caller *caller,
                               const struct error *err)
{
    scoped_json *entry = begin_entry(name, caller);
    audit_end(caller->context->settings, entry, audit_outcome(err), clock_now_ms());
    return failure(err);
}

static int run(const struct tool *tool, struct call *call, struct error *err)
{
    const struct error *bad_settings = tool->dialect ? tool->dialect->bad_settings : NULL;
    if (bad_settings && bad_settings->code)
        return fail(err, bad_settings->code, "%s", bad_settings->text);
    audit_arguments(tool, call);
    if (audit_begin(call->settings, call->audit, err) < 0) {
        call->audit = NULL;
        return error_result(err);
    }
    if (ticket_wait(call->caller->ticket, call->caller->cancel_fd, err) < 0)
        return error_result(err);
    /* A call with either of these has its own way to wait. */
    bool waits =
        json_object_get(call->args, "job_id") || json_object_get(call->args, "wait_seconds");
    return !waits && slow_start_await_sandbox(call, err) < 0 ? error_result(err)
                                                             : tool->handle(call, err);
}

static struct tool_reply answer(const struct tool *tool, struct call *call, const struct error *err)
{
    struct tool_reply reply = { 0 };
    if (tool->dialect) {
        tool->dialect->answer(tool, call, err, &reply);
        return reply;
    }
    reply = err ? failure(err)
                : (struct tool_reply){ .text = result_finish(call->result, !call->unbounded),
                                       .result = json_array_size(call->images)
                                                     ? NULL
                                                     : json_incref(call->result),
                                       .images = json_incref(call->images) };
    json_put_number(call->audit, "result_bytes", strlen(reply.text));
    return reply;
}

/* For a reply that has no `notes`. */
static void append_notice(struct tool_reply *reply, const char *notice)
{
    if (reply->content) {
        json_array_append_new(reply->content,
                              json_pack("{s:s, s:o}", "type", "text", "text", json_text(notice)));
    } else {
        scoped_free char *text = reply->text;
        reply->text = xformat("%s\n%s", text, notice);
    }
}

static struct tool_reply answer_with_notices(const struct tool *tool, struct call *call,
                                             const struct error *err)
{
    const struct strings *notices = call->caller->notices;
    bool has_notes = !err && !tool->dialect;
    for (size_t i = 0; has_notes && i < notices->count; i++)
        call_add_note(call, "%s", notices->items[i]);
    struct tool_reply reply = answer(tool, call, err);
    for (size_t i = 0; !has_notes && i < notices->count; i++)
        append_notice(&reply, notices->items[i]);
    return reply;
}

static json_t *check_arguments(const struct tool *tool, const json_t *given, struct error *err)
{
    return (tool->dialect ? arguments_dialect_check : arguments_check)(tool->params, given, err);
}

struct ticket *tool_take_ticket(const struct tool *tool, const struct caller *caller,
                                const json_t *arguments)
{
    scoped_json *args = tool->queue ? check_arguments(tool, arguments, &(struct error){ 0 }) : NULL;
    scoped_free char *name = args ? tool->queue(args, caller) : NULL;
    if (!name)
        return NULL;
    scoped_free char *queue = xformat("%s\n%s", caller->tenant ? caller->tenant : "", name);
    return ticket_new(queue);
}

struct tool_reply tool_call(const struct tool *tool, const struct caller *from,
                            const json_t *arguments)
{
    struct error err;
    scoped_strings notices = { 0 };
    struct caller copy = *from, *caller = &copy;
    caller->notices = &notices;
    scoped_json *result = json_object(), *images = json_array(), *facts = json_object();
    scoped_json *entry = begin_entry(tool->name, caller);
    scoped_json *args = check_arguments(tool, arguments, &err);
    struct call call = { caller,         caller->context->settings, args, result, images, entry,
                         .facts = facts, .began_ms = clock_now_ms() };
    const struct error *failed = !args || run(tool, &call, &err) < 0 ? &err : NULL;
    struct tool_reply reply = answer_with_notices(tool, &call, failed);
    if (call.audit && (failed || !call.unlogged))
        audit_end(call.settings, entry, audit_outcome(failed), call.began_ms);
    else
        audit_drop(entry);
    return reply;
}
