#include "wrap/session.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "sandbox/jobs.h"
#include "wrap/denials.h"
#include "wrap/say.h"

#define INPUT_BLOCK (64 * KIB)
/* The keeper is asked for its refusals this often, for a while after a new socket. */
#define ASK_EVERY_MS 200
#define ASK_FOR_MS (3 * SECOND_MS)

int wrap_session_start(struct wrap_session *session, struct error *err)
{
    struct wrap_server *server = session->server;
    scoped_strings args = { 0 }, env = { 0 };
    scoped_free char *directory = wrap_server_directory(server);
    session->wire = WIRE_CLOSED;
    session->began_ms = session->asked_ms = clock_now_ms();
    strings_split(&args, "/proc/self/exe trace", " "); /* The guest. */
    strings_extend(&args, &server->argv);
    wrap_server_environment(server, &env);
    const struct job_request request = { .args = &args, .directory = directory, .env = &env };
    return jobs_attach(&server->sandbox, &request, NULL, &session->wire, err);
}

void wrap_session_fini(struct wrap_session *session)
{
    wire_fini(&session->wire);
    buffer_fini(&session->output.data);
    buffer_fini(&session->trace);
    buffer_fini(&session->input);
}

/* If the job has just ended this fails, and its outcome is still there to read. */
static void send_quietly(const struct wrap_session *session, const struct buffer *message)
{
    fd_write_all(session->wire.fd, message->data, message->length);
}

static void flush_input(struct wrap_session *session)
{
    scoped_buffer message = { 0 };
    while (!session->input_ended && (session->input.length || session->input_ending) &&
           session->unacknowledged + INPUT_BLOCK <= JOB_INPUT_WINDOW) {
        size_t size = MIN(session->input.length, INPUT_BLOCK);
        message_begin(&message, JOB_INPUT);
        message_add_bytes(&message, FIELD_DATA, buffer_text(&session->input), size);
        send_quietly(session, &message);
        buffer_consume(&session->input, size);
        session->unacknowledged += size;
        session->input_ended = !size;
    }
}

void wrap_session_send(struct wrap_session *session, struct bytes data)
{
    buffer_append(&session->input, data.data, data.size);
    flush_input(session);
}

void wrap_session_end_input(struct wrap_session *session)
{
    session->input_ending = true;
    flush_input(session);
}

void wrap_session_signal(struct wrap_session *session, unsigned number)
{
    scoped_buffer message = { 0 };
    message_begin(&message, JOB_SIGNAL);
    message_add_number(&message, FIELD_SIGNAL, number);
    send_quietly(session, &message);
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
        struct message message;
        uint8_t type = (uint8_t)*trace->data;
        ssize_t length = message_parse(trace->data, trace->length, &message);
        session->untraced |= length < 0 || type < TRACE_STDERR || type > TRACE_CONNECT ||
                             (!length && trace->length > TRACE_MESSAGE_MAX);
        if (session->untraced) {
            pass_to_stderr(session, (struct bytes){ trace->data, trace->length });
            length = (ssize_t)trace->length;
        } else if (!length) {
            return;
        } else if (type == TRACE_STDERR) {
            pass_to_stderr(session, message_bytes(&message, FIELD_DATA));
        } else if (type == TRACE_NETWORK) {
            session->network_ms = clock_now_ms();
        } else {
            denials_from_trace(session->server, &message);
        }
        buffer_consume(trace, (size_t)length);
    }
}

/* `message` is NULL if the box stopped. */
static int finish(struct wrap_session *session, const struct message *message, struct error *err)
{
    const struct sandbox *sandbox = &session->server->sandbox;
    scoped_outcome outcome = { 0 };
    if (!message)
        outcome_of_lost_box(&outcome, sandbox, clock_now_ms() - session->began_ms);
    else if (outcome_read(&outcome, sandbox, message, &(struct output_view){ 0 }, err) < 0)
        return error_result(err);
    session->ended = true;
    session->exit_code = outcome.exit_code;
    if (outcome.used_network)
        ask_keeper(session);
    for (size_t i = 0; (outcome.limit || !message) && i < outcome.notes.count; i++)
        wrap_say("%s", outcome.notes.items[i]);
    return handle_output(session, true, err);
}

static int receive(struct wrap_session *session, struct error *err)
{
    struct message message;
    int result = wire_receive(&session->wire, &message, err);
    if (result < 0)
        return failed_as(result, err, REASON_DISCONNECTED) ? finish(session, NULL, err) : result;
    if (message.type == JOB_INPUT_TAKEN) {
        session->unacknowledged -=
            MIN(session->unacknowledged, message_number(&message, FIELD_SIZE));
        flush_input(session);
        return 0;
    }
    if (message.type != JOB_OUTPUT)
        return finish(session, &message, err);
    struct bytes data = message_bytes(&message, FIELD_DATA);
    if (message_number(&message, FIELD_STREAM) == STREAM_OUT) {
        buffer_append(&session->output.data, data.data, data.size);
        return handle_output(session, false, err);
    }
    buffer_append(&session->trace, data.data, data.size);
    handle_trace(session);
    return 0;
}

int wrap_session_step(struct wrap_session *session, struct pollfd *fds, size_t count,
                      uint64_t deadline_ms, struct error *err)
{
    struct pollfd all[1 + WRAP_SESSION_FDS_MAX] = { { .fd = session->wire.fd, .events = POLLIN } };
    for (size_t i = 0; i < count; i++)
        all[1 + i] = fds[i];
    uint64_t now_ms = clock_now_ms();
    bool buffered = wire_has_message(&session->wire);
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
