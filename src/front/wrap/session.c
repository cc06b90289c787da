#include "front/wrap/session.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "front/wrap/denials.h"
#include "front/wrap/say.h"
#include "sandbox/jobs.h"

/* The keeper is asked for its refusals this often, for a while after a new socket. */
#define ASK_EVERY_MS 200
#define ASK_FOR_MS (3 * SECOND_MS)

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
static void pass_to_terminal(struct bytes text)
{
    scoped_buffer shown = { 0 };
    for (size_t start = 0, end = 0; end <= text.size; end++) {
        bool kept = end < text.size && (text.data[end] == '\n' || text.data[end] == '\t');
        if (end < text.size && text.data[end] && !kept)
            continue;
        scoped_free char *part = xstrndup(text.data + start, end - start);
        scoped_free char *safe = utf8_printable(part);
        buffer_append_text(&shown, safe);
        if (kept)
            buffer_append(&shown, text.data + end, 1);
        start = end + 1;
    }
    fd_write_all(STDERR_FILENO, shown.data, shown.length);
}

static void pass_to_stderr(struct wrap_session *session, struct bytes text)
{
    if (text.size && isatty(STDERR_FILENO))
        pass_to_terminal(text);
    else
        fd_write_all(STDERR_FILENO, text.data, text.size);
    if (text.size)
        session->mid_line = text.data[text.size - 1] != '\n';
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
    while (rpc_next_line(&session->output, end, &line))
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
        wrap_say("%s", outcome->notes.items[i]);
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
