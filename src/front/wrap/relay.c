#include "front/wrap/relay.h"

#include <limits.h>

#include "base/clock.h"
#include "base/signal_watch.h"
#include "front/mcp/session.h"
#include "front/mcp/stdio.h"
#include "front/wrap/client.h"
#include "front/wrap/session.h"
#include "store/audit.h"

#define READ_BLOCK (64 * KIB)
#define PENDING_MAX 4096
#define PATHS_MAX 100           /* Of one call. */
#define AMENDED_MAX (256 * KIB) /* A longer answer may have been parsed only in outline. */
#define HELD_TEXT                                                                                  \
    "cubby is holding this server, because its tools are not the ones that the user accepted. "    \
    "The difference is in the server's log; only the user can accept it."

struct relay {
    struct wrap_session session;
    struct lines input;
    json_t *pins;    /* NULL unless the policy has them. */
    json_t *pending; /* By id, each call in progress: [its audit entry, when it began, the paths in
                        its arguments]. A path is true once a write to it was stranded. */
    bool held, client_gone;
    struct signal_watch signals;
};

static void log_call(const struct relay *relay, const json_t *call, const char *outcome)
{
    json_t *entry = json_array_get(call, 0);
    uint64_t began_ms = (uint64_t)json_integer_value(json_array_get(call, 1));
    audit_end(&relay->session.server->settings, entry, outcome, began_ms);
}

static void end_call(struct relay *relay, const json_t *id, const char *outcome)
{
    scoped_free char *key = rpc_id_key(id);
    const json_t *call = json_object_get(relay->pending, key);
    if (!call)
        return;
    log_call(relay, call, outcome);
    json_object_del(relay->pending, key);
}

static void add_paths(const struct wrap_server *server, json_t *value, json_t *paths)
{
    size_t i;
    const char *key, *text = json_string_value(value);
    json_t *member;
    json_array_foreach (value, i, member)
        add_paths(server, member, paths);
    json_object_foreach (value, key, member)
        add_paths(server, member, paths);
    if (!text || json_string_length(value) >= PATH_MAX || json_object_size(paths) == PATHS_MAX)
        return;
    scoped_free char *path =
        text_starts(text, "~/") ? path_join(server->user_home, text + 2) : xstrdup(text);
    if (*path == '/')
        json_object_set_new(paths, path, json_false());
}

static void note_stranded(void *user, const char *path)
{
    const char *key;
    json_t *call;
    json_object_foreach (((struct relay *)user)->pending, key, call)
        if (json_object_get(json_array_get(call, 2), path))
            json_object_set_new(json_array_get(call, 2), path, json_true());
}

/* Adds to a success that the file which the model named is not where it believes. In the home that
 * is a failure, which also makes a client that prefers structuredContent show the text. */
static bool warn_of_stranded(const struct relay *relay, const json_t *id, json_t *result)
{
    scoped_free char *key = rpc_id_key(id);
    json_t *content = json_object_get(result, "content"), *stranded;
    size_t before = json_array_size(content);
    const char *path;
    if (!content || json_is_true(json_object_get(result, "isError")))
        return false;
    json_object_foreach (json_array_get(json_object_get(relay->pending, key), 2), path, stranded) {
        if (!json_is_true(stranded))
            continue;
        json_array_append_new(
            content,
            json_pack(
                "{s:s, s:o}", "type", "text", "text",
                json_format(
                    "cubby: %s was changed only inside this server's sandbox, so the user will not "
                    "find it on their machine. Use a folder that they have granted with --write.",
                    path)));
        if (path_beneath(path, relay->session.server->user_home))
            json_put(result, "isError", json_true());
    }
    return json_array_size(content) > before;
}

/* False if the call cannot be logged. */
static bool begin_call(struct relay *relay, const json_t *message)
{
    struct error err;
    const struct wrap_server *server = relay->session.server;
    const json_t *params = json_object_get(message, "params"), *id = json_object_get(message, "id");
    const char *name = json_member_text(params, "name");
    json_t *entry = wrap_server_event(server, "call");
    scoped_json *call = json_pack("[o, I, {}]", entry, (json_int_t)clock_now_ms());
    add_paths(server, json_object_get(params, "arguments"), json_array_get(call, 2));
    scoped_free char *key = rpc_id_key(id);
    scoped_free char *arguments = json_dumps(json_object_get(params, "arguments"), JSON_COMPACT);
    json_put(entry, "tool", json_format("%.128s", name ? name : ""));
    if (arguments)
        audit_add_text(entry, "arguments", bytes_of(arguments), server->settings.audit_commands,
                       &server->secrets);
    end_call(relay, id, "unanswered");
    if (audit_begin(&server->settings, entry, &err) < 0) {
        say("%s", err.text);
        return false;
    }
    if (id && json_object_size(relay->pending) < PENDING_MAX)
        json_object_set_nocheck(relay->pending, key, call);
    else
        log_call(relay, call, "unanswered");
    return true;
}

static void relay_fini(struct relay *relay)
{
    const char *key;
    json_t *call;
    json_object_foreach (relay->pending, key, call)
        log_call(relay, call, "unanswered");
    wrap_session_fini(&relay->session);
    buffer_fini(&relay->input.data);
    json_decref(relay->pins);
    json_decref(relay->pending);
    signal_watch_fini(&relay->signals);
}

static void to_client(struct relay *relay, struct bytes line)
{
    bool ended = line.data[line.size - 1] == '\n';
    relay->client_gone |=
        signal_watch_write(&relay->signals, STDOUT_FILENO, line.data, line.size) < 0 ||
        (!ended && signal_watch_write(&relay->signals, STDOUT_FILENO, "\n", 1) < 0);
}

/* The text is ours alone, since a model will read it. */
static void refuse(struct relay *relay, json_t *id, const char *text)
{
    if (!id)
        return;
    scoped_json *reply = json_pack("{s:s, s:O, s:{s:i, s:s}}", "jsonrpc", "2.0", "id", id, "error",
                                   "code", RPC_INTERNAL_ERROR, "message", text);
    scoped_free char *json = json_dumps(reply, JSON_COMPACT), *line = xformat("%s\n", json);
    end_call(relay, id, "denied");
    to_client(relay, bytes_of(line));
}

/* Any answer with tools counts, whatever its id: clients match ids more loosely than we could. */
static void check_tools(struct relay *relay, const json_t *message)
{
    scoped_strings lines = { 0 };
    const struct wrap_server *server = relay->session.server;
    json_t *tools = json_object_get(json_object_get(message, "result"), "tools");
    if (!relay->pins || relay->held)
        return;
    wrap_secrets_remove(server->policy, &server->secrets, tools); /* As in the pins. */
    if (!pins_compare(relay->pins, tools, false, &lines))
        return;
    relay->held = true;
    pins_report_held(server, &lines);
}

static int from_server(void *user, json_t *parsed, struct bytes line, struct error *err)
{
    (void)err;
    struct relay *relay = user;
    json_t *message;
    bool amended = false;
    for (size_t i = 0; (message = rpc_at(parsed, i)); i++)
        check_tools(relay, message);
    for (size_t i = 0; (message = rpc_at(parsed, i)); i++) {
        json_t *id = json_object_get(message, "id"), *result = json_object_get(message, "result");
        if (!id || json_object_get(message, "method"))
            continue;
        amended |= line.size <= AMENDED_MAX && warn_of_stranded(relay, id, result);
        if (relay->held)
            refuse(relay, id, HELD_TEXT);
        else
            end_call(relay, id,
                     !result || json_is_true(json_object_get(result, "isError")) ? "error" : "ok");
    }
    scoped_free char *text = amended ? json_dumps(parsed, JSON_COMPACT) : NULL;
    if (!relay->held)
        to_client(relay, text ? bytes_of(text) : line);
    return 0;
}

/* Returns why it must not reach the server, or NULL. */
static const char *note_request(struct relay *relay, const json_t *message)
{
    const char *method = json_member_text(message, "method");
    const json_t *params = json_object_get(message, "params");
    const struct wrap_server *server = relay->session.server;
    wrap_secrets_remove(server->policy, &server->secrets, json_object_get(params, "name"));
    const char *name = json_member_text(params, "name");
    bool is_call = method && text_equal(method, "tools/call");
    if (is_call && !begin_call(relay, message))
        return "cubby refused the call, because its audit log cannot be written.";
    if (method && text_equal(method, "notifications/cancelled"))
        end_call(relay, json_object_get(params, "requestId"), "cancelled");
    if (relay->held)
        return HELD_TEXT;
    if (is_call && relay->pins && !(name && json_object_get(relay->pins, name)))
        return "cubby refused the call, because the user has accepted no tool of that name.";
    return NULL;
}

/* It could hold a call, which must not run unlogged. */
static void refuse_unparsed(struct relay *relay, struct bytes line, struct error *err)
{
    struct id_scanner scanner = { 0 };
    id_scanner_feed(&scanner, line.data, line.size);
    scoped_json *id = id_scanner_result(&scanner);
    error_prefix(err, "cubby refused the client's message");
    say("%s", err->text);
    refuse(relay, id, err->text);
}

static void from_client(struct relay *relay, struct bytes line)
{
    struct error err;
    if (session_check_size(line.data, line.size, &err) < 0) {
        refuse_unparsed(relay, line, &err);
        return;
    }
    scoped_json *parsed = rpc_parse(line, false);
    const char *refusal = relay->held ? HELD_TEXT : NULL;
    json_t *message;
    for (size_t i = 0; (message = rpc_at(parsed, i)); i++) {
        const char *why = note_request(relay, message);
        refusal = why ? why : refusal;
    }
    if (!refusal)
        attached_write(&relay->session.job, line);
    for (size_t i = 0; refusal && (message = rpc_at(parsed, i)); i++)
        if (json_object_get(message, "method"))
            refuse(relay, json_object_get(message, "id"), refusal);
}

static int read_client(struct relay *relay, struct error *err)
{
    struct bytes line;
    ssize_t got = buffer_read(&relay->input.data, STDIN_FILENO, READ_BLOCK);
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return 0;
    while (lines_next(&relay->input, got <= 0, &line))
        from_client(relay, line);
    if (relay->input.data.length > RPC_LINE_MAX)
        return fail(err, EMSGSIZE, "the client sent a line of more than 32 MiB");
    if (got <= 0)
        attached_end_input(&relay->session.job);
    return 0;
}

static void pass_signal(struct relay *relay)
{
    int number = signal_watch_next(&relay->signals);
    if (number)
        attached_signal(&relay->session.job,
                        signal_watch_insists(&relay->signals) ? SIGKILL : (unsigned)number);
}

int wrap_relay(struct wrap_server *server, struct error *err)
{
    scoped_json *pins = NULL;
    if (server->policy->pin_tools &&
        (!(pins = pins_load(server->policy, err)) || pins_verify(server, pins, err) < 0))
        return error_result(err);
    scoped(relay_fini) struct relay relay = { .session = { server, from_server, &relay,
                                                           note_stranded },
                                              .pins = take(pins),
                                              .pending = json_object(),
                                              .signals = SIGNAL_WATCH_CLOSED };
    struct wrap_session *session = &relay.session;
    session->outline_suffices = !relay.pins;
    if (wrap_session_start(session, err) < 0 || signal_watch_init(&relay.signals, false, err) < 0)
        return error_result(err);
    while (!session->ended && !relay.client_gone) {
        bool may_read = !session->job.input_ending && !session->job.input.length;
        struct pollfd fds[] = { { .fd = relay.signals.fd, .events = POLLIN },
                                { .fd = may_read ? STDIN_FILENO : -1, .events = POLLIN } };
        if (wrap_session_step(session, fds, COUNT_OF(fds), 0, err) < 0 ||
            (fds[1].revents && read_client(&relay, err) < 0))
            return error_result(err);
        if (fds[0].revents)
            pass_signal(&relay);
    }
    return session->ended ? session->exit_code : 128 + SIGPIPE;
}
