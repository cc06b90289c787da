#include "front/wrap/session.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "front/wrap/denials.h"

/* The keeper is asked for its refusals this often, for a while after a new socket. */
#define ASK_EVERY_MS 200
#define ASK_FOR_MS (3 * SECOND_MS)

/* 8 for the first half of a surrogate pair, 12 for the second, and otherwise 0. */
static int surrogate_at(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u' || tolower((unsigned char)at[2]) != 'd' ||
        !isxdigit((unsigned char)at[4]) || !isxdigit((unsigned char)at[5]))
        return 0;
    int digit = tolower((unsigned char)at[3]);
    if (digit == '8' || digit == '9' || digit == 'a' || digit == 'b')
        return 8;
    return digit >= 'c' && digit <= 'f' ? 12 : 0;
}

static void replace_lone_surrogates(struct buffer *text)
{
    const char *end = buffer_text(text) + text->length;
    for (char *at = text->data; at < end; at += *at == '\\' ? 2 : 1) {
        int half = surrogate_at(at, end);
        if (half == 8 && surrogate_at(at + 6, end) == 12)
            at += 6;
        else if (half)
            memcpy(at + 2, (char[]){ 'f', 'f', 'f', 'd' }, 4);
    }
}

json_t *rpc_at(json_t *parsed, size_t index)
{
    return json_is_array(parsed) ? json_array_get(parsed, index) : index ? NULL : parsed;
}

/* Java's and .NET's readers end a line there, and would find other messages than we do. */
static bool has_inner_return(struct bytes line)
{
    while (line.size && (line.data[line.size - 1] == '\n' || line.data[line.size - 1] == '\r'))
        line.size--;
    return memchr(line.data, '\r', line.size) != NULL;
}

/* Go's reader takes "Tools" for "tools", and a long s for an s. */
static bool has_lookalike(json_t *object, const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const char *at = key, *wanted = name;
        for (; *wanted; wanted++) {
            if (*wanted == 's' && text_starts(at, "\xc5\xbf"))
                at += 2;
            else if (tolower((unsigned char)*at++) != *wanted)
                break;
        }
        if (!*wanted && !*at && !text_equal(key, name))
            return true;
    }
    return false;
}

static bool may_be_message(struct bytes line)
{
    return memmem(line.data, line.size, "jsonrpc", strlen("jsonrpc")) != NULL;
}

/* Whether a line that may be a message has too many values to parse. */
static bool rpc_is_oversized(struct bytes line)
{
    return json_count_values(line.data, line.size) > JSON_VALUES_MAX && may_be_message(line);
}

static json_t *load(struct bytes text, size_t flags)
{
    json_t *parsed = json_loadb(text.data, text.size, flags, NULL);
    if (parsed)
        return parsed;
    scoped_buffer repaired = { 0 };
    utf8_append_repaired(&repaired, text.data, text.size);
    replace_lone_surrogates(&repaired);
    return json_loadb(repaired.data, repaired.length, flags | JSON_DECODE_INT_AS_REAL, NULL);
}

/* Two levels hold a message's id and its result's isError. A batch has one more. */
static json_t *load_outline(struct bytes line, size_t flags)
{
    for (size_t depth = *line.data == '[' ? 3 : 2; depth; depth--) {
        scoped_buffer outline = { 0 };
        json_outline(line.data, line.size, depth, &outline);
        if (json_count_values(outline.data, outline.length) <= JSON_VALUES_MAX)
            return load((struct bytes){ buffer_text(&outline), outline.length }, flags);
    }
    return NULL;
}

json_t *rpc_parse(struct bytes line, bool strict)
{
    size_t flags = JSON_ALLOW_NUL | (strict ? JSON_REJECT_DUPLICATES : 0);
    bool oversized = rpc_is_oversized(line);
    if (!may_be_message(line) || (strict && (oversized || has_inner_return(line))))
        return NULL;
    scoped_json *parsed = oversized ? load_outline(line, flags) : load(line, flags);
    size_t count = 0;
    for (json_t *message; (message = rpc_at(parsed, count)); count++)
        if (!json_object_get(message, "jsonrpc") ||
            (strict && (has_lookalike(message, "result") ||
                        has_lookalike(json_object_get(message, "result"), "tools"))))
            return NULL;
    return count ? take(parsed) : NULL;
}

char *rpc_id_key(const json_t *id)
{
    if (json_is_number(id))
        return xformat("%.17g", json_number_value(id));
    return xformat("\"%s", json_is_string(id) ? json_string_value(id) : "");
}

int wrap_session_start(struct wrap_session *session, struct error *err)
{
    struct wrap_server *server = session->server;
    scoped_strings args = { 0 }, env = { 0 };
    scoped_free char *directory = wrap_server_directory(server);
    session->asked_ms = clock_now_ms();
    strings_split(&args, "/proc/self/exe trace", " "); /* The guest. */
    strings_extend(&args, &server->argv);
    wrap_server_environment(server, &env);
    const struct job_request request = { .args = &args, .directory = directory, .env = &env };
    return attached_start(&session->job, &server->sandbox, &request, NULL, err);
}

void wrap_session_fini(struct wrap_session *session)
{
    attached_fini(&session->job);
    buffer_fini(&session->output.data);
    buffer_fini(&session->trace);
}

/* With escape sequences a server could hide or rewrite the proof, or a change in its tools. */
static void pass_to_stderr(struct wrap_session *session, struct bytes text)
{
    scoped_buffer shown = { 0 };
    if (!text.size)
        return;
    session->mid_line = text.data[text.size - 1] != '\n';
    if (isatty(STDERR_FILENO)) {
        utf8_append_printable(&shown, text, "\n\t");
        text = buffer_bytes(&shown);
    }
    fd_write_all(STDERR_FILENO, text.data, text.size);
}

static void ask_keeper(struct wrap_session *session)
{
    session->asked_ms = denials_from_keeper(session->server, session->asked_ms);
}

static int handle_line(struct wrap_session *session, struct bytes line, struct error *err)
{
    bool strict = session->server->policy->pin_tools;
    if (!session->outline_suffices && rpc_is_oversized(line))
        return fail(err, EMSGSIZE,
                    "the server wrote a message of more than %d JSON values, which is too many to "
                    "check, and was stopped",
                    JSON_VALUES_MAX);
    scoped_json *parsed = rpc_parse(line, strict);
    /* A banner with no newline runs into the message after it. */
    const char *brace = parsed ? NULL : memchr(line.data, '{', line.size);
    size_t stray = brace ? (size_t)(brace - line.data) : 0;
    if (stray)
        parsed = rpc_parse((struct bytes){ brace, line.size - stray }, strict);
    if (!parsed || stray) {
        pass_to_stderr(session, (struct bytes){ line.data, parsed ? stray : line.size });
        if (session->mid_line)
            pass_to_stderr(session, bytes_of("\n"));
    }
    if (!parsed)
        return 0;
    return session->on_message(session->user, parsed,
                               (struct bytes){ line.data + stray, line.size - stray }, err);
}

static int handle_output(struct wrap_session *session, bool end, struct error *err)
{
    struct bytes line;
    while (lines_next(&session->output, end, &line))
        if (handle_line(session, line, err) < 0)
            return error_result(err);
    if (session->output.data.length > RPC_LINE_MAX)
        return fail(err, EMSGSIZE, "the server wrote a line of more than 32 MiB, and was stopped");
    return 0;
}

static void handle_trace(struct wrap_session *session)
{
    struct buffer *trace = &session->trace;
    while (trace->length) {
        struct trace_event event;
        ssize_t length = trace_next((struct bytes){ trace->data, trace->length }, &event);
        session->untraced |= length < 0;
        if (session->untraced) {
            pass_to_stderr(session, (struct bytes){ trace->data, trace->length });
            length = (ssize_t)trace->length;
        } else if (!length) {
            return;
        } else if (event.type == TRACE_STDERR) {
            pass_to_stderr(session, event.text);
        } else if (event.type == TRACE_NETWORK) {
            session->network_ms = clock_now_ms();
        } else {
            denials_from_trace(session->server, &event);
            if (session->on_stranded && event.type == TRACE_PATH &&
                (event.use == TRACE_CHANGE || event.use == TRACE_ENTRY) &&
                denials_strands(session->server, event.path))
                session->on_stranded(session->user, event.path);
        }
        buffer_consume(trace, (size_t)length);
    }
}

static int finish(struct wrap_session *session, const struct outcome *outcome, bool lost,
                  struct error *err)
{
    session->ended = true;
    session->exit_code = outcome->exit_code;
    if (outcome->used_network)
        ask_keeper(session);
    for (size_t i = 0; (outcome->limit || lost) && i < outcome->notes.count; i++)
        say("%s", outcome->notes.items[i]);
    return handle_output(session, true, err);
}

static int receive(struct wrap_session *session, struct error *err)
{
    struct attached_news news;
    scoped_outcome outcome = { 0 };
    if (attached_next(&session->job, &news, &outcome, err) < 0)
        return error_result(err);
    if (news.kind == ATTACHED_NOTHING)
        return 0;
    if (news.kind != ATTACHED_OUTPUT)
        return finish(session, &outcome, news.kind == ATTACHED_LOST, err);
    if (news.stream == STREAM_OUT) {
        buffer_append(&session->output.data, news.output.data, news.output.size);
        return handle_output(session, false, err);
    }
    buffer_append(&session->trace, news.output.data, news.output.size);
    handle_trace(session);
    return 0;
}

int wrap_session_step(struct wrap_session *session, struct pollfd *fds, size_t count,
                      uint64_t deadline_ms, struct error *err)
{
    struct pollfd all[1 + WRAP_SESSION_FDS_MAX] = { { .fd = attached_fd(&session->job),
                                                      .events = POLLIN } };
    for (size_t i = 0; i < count; i++)
        all[1 + i] = fds[i];
    uint64_t now_ms = clock_now_ms();
    bool buffered = attached_has_news(&session->job);
    bool watching = session->network_ms && session->asked_ms < session->network_ms + ASK_FOR_MS;
    int wait_ms = deadline_ms ? (int)(deadline_ms - MIN(deadline_ms, now_ms)) : -1;
    if (buffered || (watching && (wait_ms < 0 || wait_ms > ASK_EVERY_MS)))
        wait_ms = buffered ? 0 : ASK_EVERY_MS;
    if (poll(all, 1 + count, wait_ms) < 0 && errno != EINTR)
        return fail(err, errno, "cannot wait for the server: %m");
    for (size_t i = 0; i < count; i++)
        fds[i].revents = all[1 + i].revents;
    if (watching && clock_now_ms() - session->asked_ms >= ASK_EVERY_MS)
        ask_keeper(session);
    return buffered || all[0].revents ? receive(session, err) : 0;
}
