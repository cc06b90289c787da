#include "front/wrap/client.h"

#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "config.h"
#include "front/mcp/revision.h"
#include "front/wrap/paths.h"
#include "front/wrap/session.h"
#include "store/audit.h"
#include "store/json.h"

#define LEGACY_REVISION "2025-11-25"
#define MODERN_REVISION "2026-07-28"
#define PAGES_MAX 100
#define TOOLS_MAX 10000
#define PARTING_MS (2 * SECOND_MS)
#define PINS_VERSION 1
#define PINS_MAX (64 * MIB)

struct client {
    struct wrap_session session;
    bool modern;
    json_int_t last_id;
    json_t *reply;
    size_t values; /* In the messages that held a reply. */
};

void wrap_visit_fini(struct wrap_visit *visit)
{
    json_decref(visit->server_info);
    json_decref(visit->tools);
    json_decref(visit->calls);
    free(visit->protocol);
    free(visit->problem);
}

/* Takes `message`. */
static void send_message(struct client *client, json_t *message)
{
    json_put(message, "jsonrpc", json_string("2.0"));
    scoped_free char *text = json_dumps(message, JSON_COMPACT), *line = xformat("%s\n", text);
    json_decref(message);
    attached_write(&client->session.job, bytes_of(line));
}

static int on_message(void *user, json_t *parsed, struct bytes line, struct error *err)
{
    struct client *client = user;
    json_t *message;
    for (size_t i = 0; (message = rpc_at(parsed, i)); i++) {
        json_t *id = json_object_get(message, "id");
        const char *method = json_member_text(message, "method");
        if (id && method && text_equal(method, "ping"))
            send_message(client, json_pack("{s:O, s:{}}", "id", id, "result"));
        else if (id && method)
            send_message(client, json_pack("{s:O, s:{s:i, s:s}}", "id", id, "error", "code",
                                           RPC_METHOD_NOT_FOUND, "message",
                                           "cubby is only checking the server"));
        else if (!client->reply && json_number_value(id) == (double)client->last_id)
            client->reply = json_incref(message);
    }
    if (client->reply)
        client->values += json_count_values(line.data, line.size);
    if (client->session.job.input.length > RPC_LINE_MAX)
        return fail(err, EPROTO, "the server sends requests and does not read the answers");
    return 0;
}

/* All of them, since a server may offer a tool only to clients that have one. */
static json_t *capabilities(void)
{
    return json_pack("{s:{}, s:{}, s:{s:{}, s:{}}}", "roots", "sampling", "elicitation", "form",
                     "url");
}

static json_t *client_info(void)
{
    return json_pack("{s:s, s:s}", "name", "cubby", "version", CUBBY_VERSION);
}

/* Takes `params`. The result lasts until the next request. An error from the server is EPROTO. */
static json_t *request(struct client *client, const char *method, json_t *params, struct error *err)
{
    struct wrap_session *session = &client->session;
    uint64_t deadline_ms = clock_now_ms() + session->server->settings.boot_timeout_ms;
    if (client->modern)
        json_put(params, "_meta",
                 json_pack("{s:s, s:o, s:o}", META_KEY("protocolVersion"), MODERN_REVISION,
                           META_KEY("clientCapabilities"), capabilities(), META_KEY("clientInfo"),
                           client_info()));
    json_decref(take(client->reply));
    send_message(client, json_pack("{s:I, s:s, s:o}", "id", ++client->last_id, "method", method,
                                   "params", params));
    while (!client->reply && !session->ended && clock_now_ms() < deadline_ms)
        if (wrap_session_step(session, NULL, 0, deadline_ms, err) < 0)
            return NULL;
    /* It may end up in a report, or among the pins. */
    wrap_secrets_remove(session->server->policy, &session->server->secrets, client->reply);
    json_t *result = json_object_get(client->reply, "result");
    const char *complaint = json_member_text(json_object_get(client->reply, "error"), "message");
    if (json_is_object(result))
        return result;
    if (client->reply)
        error_set(err, EPROTO, "%s failed: %.300s", method, complaint ? complaint : "no result");
    else if (session->ended)
        error_set(err, EPIPE, "the server ended with status %d before it answered %s",
                  session->exit_code, method);
    else
        error_set(err, ETIMEDOUT, "the server did not answer %s within --boot-timeout", method);
    return NULL;
}

/* The old way first: a server of that era may end at a request that it does not know. */
static int greet(struct client *client, struct wrap_visit *visit, struct error *err)
{
    json_t *result = request(client, "initialize",
                             json_pack("{s:s, s:o, s:o}", "protocolVersion", LEGACY_REVISION,
                                       "capabilities", capabilities(), "clientInfo", client_info()),
                             err);
    if (result) {
        const char *revision = json_member_text(result, "protocolVersion");
        visit->protocol = xstrndup(revision ? revision : LEGACY_REVISION, 40);
        visit->server_info = json_incref(json_object_get(result, "serverInfo"));
        send_message(client, json_pack("{s:s}", "method", "notifications/initialized"));
        return 0;
    }
    client->modern = err->code == EPROTO;
    if (!client->modern ||
        !(result = request(client, "server/discover", json_object(), &(struct error){ 0 })))
        return error_result(err);
    visit->protocol = xstrdup(MODERN_REVISION);
    visit->server_info =
        json_incref(json_object_get(json_object_get(result, "_meta"), META_KEY("serverInfo")));
    return 0;
}

static int list_tools(struct client *client, struct wrap_visit *visit, struct error *err)
{
    scoped_json *tools = json_array();
    json_t *cursor = NULL;
    for (int page = 0; page < PAGES_MAX && json_array_size(tools) <= TOOLS_MAX; page++) {
        json_t *result = request(client, "tools/list", json_pack("{s:O*}", "cursor", cursor), err);
        if (!result)
            return error_result(err);
        if (json_array_extend(tools, json_object_get(result, "tools")) < 0)
            return fail(err, EPROTO, "the answer to tools/list has no list of tools");
        if (!json_is_string(cursor = json_object_get(result, "nextCursor"))) {
            visit->tools = take(tools);
            return 0;
        }
        if (client->values > JSON_VALUES_MAX)
            return fail(err, EPROTO, "the server's tools have more than %d JSON values",
                        JSON_VALUES_MAX);
    }
    return fail(err, EPROTO, "the server lists more than %d tools or %d pages", TOOLS_MAX,
                PAGES_MAX);
}

/* "[]" is what a server often says when it could reach nothing. */
static bool is_blank(const json_t *value)
{
    static const char *const blanks[] = { "", "[]", "{}", "null", "\"\"", NULL };
    if (json_is_string(value)) {
        scoped_strings words = { 0 };
        strings_split(&words, json_string_value(value), " \t\r\n");
        scoped_free char *squeezed = strings_join(&words, "");
        return text_index(blanks, squeezed) >= 0;
    }
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        if (!is_blank(member))
            return false;
    return !value || json_is_null(value) || json_is_object(value) ||
           (json_is_array(value) && !json_array_size(value));
}

static bool has_content(const json_t *result)
{
    size_t i;
    json_t *block;
    json_array_foreach (json_object_get(result, "content"), i, block)
        if (!json_object_get(block, "text") || !is_blank(json_object_get(block, "text")))
            return true;
    return !is_blank(json_object_get(result, "structuredContent"));
}

static json_t *sample_call(struct client *client, const char *call)
{
    const struct wrap_server *server = client->session.server;
    struct error err;
    scoped_free char *tool = NULL;
    json_t *arguments = NULL;
    uint64_t began_ms = clock_now_ms();
    wrap_policy_parse_call(call, &tool, &arguments, &err);
    scoped_json *entry = wrap_server_event(server, "call");
    json_t *result =
        request(client, "tools/call",
                json_pack("{s:o, s:o}", "name", json_text(tool), "arguments", arguments), &err);
    if (json_is_true(json_object_get(result, "isError"))) {
        const char *text =
            json_member_text(json_array_get(json_object_get(result, "content"), 0), "text");
        error_set(&err, EPROTO, "%.300s", text ? text : "the tool reported an error");
        result = NULL;
    }
    json_put(entry, "tool", json_text(tool));
    json_put(entry, "outcome", json_string(result ? "ok" : "error"));
    json_put_number(entry, "duration_ms", clock_now_ms() - began_ms);
    wrap_server_log(server, entry);
    json_t *outcome = json_pack("{s:o, s:s}", "tool", json_text(tool), "status",
                                !result               ? "error"
                                : has_content(result) ? "ok"
                                                      : "empty");
    if (result)
        json_put_number(outcome, "bytes", json_dumpb(result, NULL, 0, JSON_COMPACT));
    else
        json_put(outcome, "error", audit_without_secrets(err.text, &server->secrets));
    return outcome;
}

/* As a client does: the end of input, then SIGTERM, then SIGKILL. */
static void part(struct client *client)
{
    static const unsigned signals[] = { 0, SIGTERM, SIGKILL };
    struct wrap_session *session = &client->session;
    attached_end_input(&session->job);
    for (size_t i = 0; i < COUNT_OF(signals) && !session->ended; i++) {
        if (signals[i])
            attached_signal(&session->job, signals[i]);
        for (uint64_t deadline_ms = clock_now_ms() + PARTING_MS;
             !session->ended && clock_now_ms() < deadline_ms;)
            if (wrap_session_step(session, NULL, 0, deadline_ms, &(struct error){ 0 }) < 0)
                return;
    }
}

int wrap_visit(struct wrap_server *server, const struct strings *calls, struct wrap_visit *visit,
               struct error *err)
{
    struct client client = { .session = { server, on_message, &client } };
    struct error problem;
    int result = wrap_session_start(&client.session, err);
    visit->calls = json_array();
    if (result == 0) {
        if (greet(&client, visit, &problem) < 0 || list_tools(&client, visit, &problem) < 0) {
            scoped_json *discreet = audit_without_secrets(problem.text, &server->secrets);
            visit->problem = xstrdup(json_string_value(discreet));
        }
        for (size_t i = 0; calls && !visit->problem && i < calls->count; i++)
            json_array_append_new(visit->calls, sample_call(&client, calls->items[i]));
        part(&client);
    }
    wrap_session_fini(&client.session);
    json_decref(client.reply);
    return result;
}

static char *pins_path(const struct wrap_policy *policy)
{
    scoped_free char *real = realpath(policy->file, NULL);
    return xformat("%s.tools.json", real ? real : policy->file);
}

json_t *pins_load(const struct wrap_policy *policy, struct error *err)
{
    scoped_free char *path = pins_path(policy);
    scoped_buffer text = { 0 };
    if (file_read(AT_FDCWD, path, PINS_MAX, &text) < 0) {
        if (errno == ENOENT)
            return json_object();
        error_set(err, errno, "cannot read %.600s: %m", path);
        return NULL;
    }
    scoped_json *file = json_loadb(buffer_text(&text), text.length, JSON_ALLOW_NUL, NULL);
    json_t *pins = json_object_get(file, "tools");
    if (document_check(file, PINS_VERSION, path, err) == 0 && json_is_object(pins))
        return json_incref(pins);
    if (json_integer_value(json_object_get(file, "version")) <= PINS_VERSION)
        error_set(err, EBADMSG,
                  "%.600s is damaged; remove it, and pin the tools again with --accept", path);
    return NULL;
}

/* In ASCII, so that invisible characters show. */
static void add_side(struct strings *lines, char sign, const char *place, const json_t *value)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_SORT_KEYS;
    scoped_free char *text = value ? json_dumps(value, flags) : NULL;
    if (text)
        strings_adopt(lines, xformat("%c %s: %s", sign, place, text));
}

static void add_difference(struct strings *lines, const char *place, json_t *old, json_t *new)
{
    if (json_equal(old, new))
        return;
    if (!json_is_object(old) || !json_is_object(new)) {
        add_side(lines, '-', place, old);
        add_side(lines, '+', place, new);
        return;
    }
    const char *key;
    json_t *value;
    scoped_json *both = json_copy(old);
    json_object_update(both, new);
    json_object_foreach (both, key, value) {
        scoped_free char *inner = xformat("%s.%s", place, key);
        add_difference(lines, inner, json_object_get(old, key), json_object_get(new, key));
    }
}

static const char *name_of(const json_t *tool)
{
    const char *name = json_member_text(tool, "name");
    return name ? name : "";
}

static json_t *by_name(const json_t *tools)
{
    size_t i;
    json_t *tool, *named = json_object();
    json_array_foreach (tools, i, tool)
        json_object_set(named, name_of(tool), tool);
    return named;
}

size_t pins_compare(json_t *pins, const json_t *tools, bool whole, struct strings *lines)
{
    size_t i, changed = 0;
    const char *name;
    json_t *tool;
    json_array_foreach (tools, i, tool) {
        json_t *pinned = json_object_get(pins, name_of(tool));
        changed += !json_equal(pinned, tool);
        add_difference(lines, name_of(tool), pinned, tool);
    }
    scoped_json *listed = whole ? by_name(tools) : NULL;
    json_object_foreach (pins, name, tool)
        if (whole && !json_object_get(listed, name)) {
            changed++;
            add_side(lines, '-', name, tool);
        }
    return changed;
}

static void show(const struct strings *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        say("%s", lines->items[i]);
}

void pins_report_held(const struct wrap_server *server, const struct strings *lines)
{
    scoped_json *entry = wrap_server_event(server, "held");
    json_put(entry, "outcome", json_string("denied"));
    wrap_server_log(server, entry);
    say("the server's tools are not those that %s pins:", server->policy->file);
    show(lines);
    say("if that is as it should be, run the same command once with --accept");
}

static int fetch_tools(struct wrap_server *server, struct wrap_visit *visit, struct error *err)
{
    if (wrap_visit(server, NULL, visit, err) < 0)
        return error_result(err);
    if (visit->problem)
        return fail(err, EPROTO, "cannot compare its tools with the pinned ones: %s",
                    visit->problem);
    return 0;
}

int pins_verify(struct wrap_server *server, json_t *pins, struct error *err)
{
    scoped_wrap_visit visit = { 0 };
    scoped_strings lines = { 0 };
    if (fetch_tools(server, &visit, err) < 0)
        return error_result(err);
    if (!pins_compare(pins, visit.tools, true, &lines))
        return 0;
    pins_report_held(server, &lines);
    return fail(err, EPERM, "the server is held until its tools are accepted");
}

int pins_accept(struct wrap_server *server, struct error *err)
{
    scoped_wrap_visit visit = { 0 };
    scoped_strings lines = { 0 };
    scoped_json *old = pins_load(server->policy, err);
    if (!old || fetch_tools(server, &visit, err) < 0)
        return error_result(err);
    size_t changed = pins_compare(old, visit.tools, true, &lines);
    show(&lines);
    scoped_json *file =
        json_pack("{s:i, s:o}", "version", PINS_VERSION, "tools", by_name(visit.tools));
    scoped_free char *text = json_dumps(file, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_ENSURE_ASCII);
    scoped_free char *path = pins_path(server->policy), *folder = paths_parent(path);
    scoped_fd dir_fd = folder_open(AT_FDCWD, folder);
    if (dir_fd < 0 || file_replace(dir_fd, paths_name(path), text, strlen(text), true) < 0)
        return fail(err, errno, "cannot write %.600s: %m", path);
    scoped_json *entry = wrap_server_event(server, "accepted");
    json_put_number(entry, "changed", changed);
    wrap_server_log(server, entry);
    size_t count = json_array_size(visit.tools);
    say("pinned %zu tool%s in %s; %zu changed", count, count == 1 ? "" : "s", path, changed);
    return 0;
}
