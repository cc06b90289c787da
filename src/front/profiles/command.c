#include "front/profiles/command.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "sandbox/code/run.h"

/* The guest answers early when one stream fills a page, but cannot add up the two. */
#define LOOK_EVERY_MS SECOND_MS
#define PAGE_MIN 4 /* The longest character. */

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
    if (json_object_size(call->result))
        reply->result = json_incref(call->result);
    if (json_is_string(wrapped))
        reply_add_text(reply, json_string_value(wrapped));
    for (size_t i = 0; i < json_array_size(wrapped); i++)
        reply_add_json(reply, json_array_get(wrapped, i), flags);
    if (!wrapped && reply->result)
        reply_add_json(reply, call->result, flags);
    json_array_extend(reply->content, call->images);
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

/* The output so far, while each page of it comes in an outcome of its own. */
struct collected {
    struct buffer text[STREAM_COUNT];
    struct output_view view;
};

static void collected_fini(struct collected *collected)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        buffer_fini(&collected->text[i]);
}

static bool is_over(const struct output_rule *rule, const struct outcome *outcome)
{
    uint64_t out = outcome->streams[STREAM_OUT].total, err = outcome->streams[STREAM_ERR].total;
    return MAX(out, err) > rule->each_bytes || (rule->both_bytes && out + err > rule->both_bytes);
}

/* Takes a page, and returns whether more of what is to be kept is waiting. */
static bool gather(struct collected *collected, const struct output_rule *rule,
                   const struct outcome *page)
{
    bool waiting = false;
    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct outcome_stream *stream = &page->streams[i];
        uint64_t *offset = &collected->view.offset[i];
        if (!collected->view.paged[i])
            continue;
        buffer_append(&collected->text[i], stream->text.data, stream->text.length);
        bool advanced = stream->next_offset > *offset;
        *offset = stream->next_offset;
        collected->view.paged[i] = *offset <= rule->each_bytes;
        waiting |= advanced && stream->truncated && collected->view.paged[i];
    }
    return waiting;
}

/* Gives the last outcome all the output that the rule keeps. */
static void deliver(struct collected *collected, const struct output_rule *rule,
                    struct outcome *outcome)
{
    uint64_t both = rule->both_bytes ? rule->both_bytes : UINT64_MAX;
    /* stdout leaves stderr up to half, which is where a failure is explained. */
    uint64_t spared = MIN(collected->text[STREAM_ERR].length, both / 2);
    bool over = is_over(rule, outcome);
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct outcome_stream *stream = &outcome->streams[i];
        struct buffer *text = &collected->text[i];
        uint64_t room = MIN(rule->each_bytes, both - (i == STREAM_OUT ? spared : 0));
        stream->truncated = over && stream->total > room;
        if (stream->truncated && text->length > room)
            text->length = room - utf8_unfinished_tail(text->data, room);
        both -= MIN(both, text->length);
        buffer_fini(&stream->text);
        stream->text = *text;
        *text = (struct buffer){ 0 };
    }
}

int command_run(struct sandbox *sandbox, const struct job_request *request,
                const struct output_rule *rule, struct outcome *outcome, struct error *err)
{
    scoped(collected_fini) struct collected collected = {
        .view = { .wait_ms = LOOK_EVERY_MS,
                  .max_bytes = MIN(JOB_REPLY_MAX, MAX(PAGE_MIN, rule->each_bytes + 1)),
                  .paged = { true, true } }
    };
    if (jobs_run(sandbox, request, &collected.view, outcome, err) < 0)
        return error_result(err);
    scoped_free char *id = xstrdup(outcome->job_id);
    while (gather(&collected, rule, outcome) || outcome->status == JOB_RUNNING) {
        bool stop = rule->kill && outcome->status == JOB_RUNNING && is_over(rule, outcome);
        struct output_view view = collected.view;
        if (!view.paged[STREAM_OUT] && !view.paged[STREAM_ERR])
            view.max_bytes = 0;
        outcome_fini(outcome);
        if ((stop ? jobs_stop : jobs_check)(sandbox, id, &view, outcome, err) < 0) {
            if (err->code == ECANCELED)
                code_abandon_job(sandbox, id, &(struct error){ 0 });
            return error_result(err);
        }
    }
    deliver(&collected, rule, outcome);
    return 0;
}

int command_timeout(const struct call *call, uint64_t seconds, uint64_t *timeout_ms,
                    struct error *err)
{
    uint64_t max_ms = call->settings->max_timeout_ms;
    if (seconds > max_ms / SECOND_MS)
        return fail(err, EINVAL, "the timeout is over this server's maximum of %ju seconds",
                    (uintmax_t)(max_ms / SECOND_MS));
    *timeout_ms = seconds ? seconds * SECOND_MS : max_ms;
    return 0;
}

void command_fit(struct outcome *outcome, bool keep_ends, size_t room)
{
    /* stderr goes first, with half the room, and stdout gets all that is left. */
    size_t left = room / 2;
    for (int i = STREAM_ERR; i >= STREAM_OUT; i--, left += room / 2) {
        struct buffer *text = &outcome->streams[i].text;
        size_t kept =
            reply_fit((struct bytes){ buffer_text(text), text->length }, keep_ends, &left);
        outcome->streams[i].truncated |= kept < text->length;
        if (keep_ends)
            buffer_consume(text, text->length - kept);
        text->length = kept;
    }
}

void command_add_notice(struct outcome *outcome, const char *fmt, ...)
{
    struct buffer *text = &outcome->streams[STREAM_ERR].text;
    va_list args;
    va_start(args, fmt);
    scoped_free char *notice = xvformat(fmt, args);
    va_end(args);
    if (text->length && text->data[text->length - 1] != '\n')
        buffer_append_text(text, "\n");
    utf8_append_repaired(text, notice, strlen(notice));
    buffer_append_text(text, "\n");
}

void command_explain(const struct outcome *outcome, struct strings *sentences)
{
    if (outcome->limit && outcome->limit != LIMIT_TIME)
        strings_adopt(sentences,
                      xformat("The sandbox reached its %s limit.", limit_name(outcome->limit)));
    for (size_t i = 0; i < outcome->blocked_count; i++)
        strings_adopt(sentences,
                      xformat("A connection to %s was blocked: %.*s.", outcome->blocked[i].host,
                              outcome->blocked[i].cause_length, outcome->blocked[i].reason));
}

void command_note(struct call *call, const struct outcome *outcome)
{
    scoped_strings sentences = { 0 };
    command_explain(outcome, &sentences);
    for (size_t i = 0; i < sentences.count; i++)
        call_add_note(call, "%s", sentences.items[i]);
}

void command_put_streams(json_t *object, struct outcome *outcome)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct buffer *text = &outcome->streams[i].text;
        json_put(object, stream_names[i], json_stringn_nocheck(buffer_text(text), text->length));
    }
}

void command_put_truncated(json_t *object, const struct outcome *outcome)
{
    json_put(object, "stdout_truncated", json_boolean(outcome->streams[STREAM_OUT].truncated));
    json_put(object, "stderr_truncated", json_boolean(outcome->streams[STREAM_ERR].truncated));
}

void command_audit(struct call *call, const struct outcome *outcome)
{
    json_put_number(call->audit, "exit_code", (uint64_t)outcome->exit_code);
    json_put(call->audit, "limit", json_text(limit_name(outcome->limit)));
    json_put_number(call->audit, "stdout_bytes", outcome->streams[STREAM_OUT].total);
    json_put_number(call->audit, "stderr_bytes", outcome->streams[STREAM_ERR].total);
}
