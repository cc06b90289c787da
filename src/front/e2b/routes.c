#include "front/e2b/routes.h"

#include <microhttpd.h>

#include "base/base64.h"
#include "base/utf8.h"
#include "front/e2b/formats.h"
#include "store/audit.h"

enum style {
    REST,   /* With a key. */
    UPLOAD, /* The handler checks a token in the URL, and reads the body. */
    /* The rest are for one sandbox, and need one of its tokens. */
    UNARY,
    STREAM, /* The body is in frames, and so is the answer. */
    RAW,    /* The handler reads the body. A signature will do for a token. */
    CODE,
};

static int health(struct e2b_call *call, struct error *err)
{
    (void)call, (void)err;
    return 0;
}

#define PROCESS "/process.Process/"
#define FILES "/filesystem.Filesystem/"

static const struct route {
    const char *method, *pattern;
    e2b_handler *handle;
    enum style style;
    bool unlogged; /* Clients poll it, and it changes nothing. */
} routes[] = {
    { "POST", "/sandboxes", sandboxes_create },
    { "GET", "/sandboxes", listing_sandboxes },
    { "GET", "/sandboxes/*", sandboxes_describe },
    { "DELETE", "/sandboxes/*", sandboxes_kill },
    { "POST", "/sandboxes/*/connect", sandboxes_connect },
    { "POST", "/sandboxes/*/resume", sandboxes_connect },
    { "POST", "/sandboxes/*/timeout", sandboxes_set_timeout },
    { "POST", "/sandboxes/*/pause", sandboxes_pause },
    { "POST", "/sandboxes/*/fork", sandboxes_fork },
    { "POST", "/sandboxes/*/snapshots", sandboxes_snapshot },
    { "PUT", "/sandboxes/*/network", network_update },
    { "GET", "/sandboxes/*/metrics", metrics_get, .unlogged = true },
    { "GET", "/snapshots", listing_snapshots },
    { "DELETE", "/templates/*", sandboxes_delete_template },
    { "GET", "/templates/aliases/*", builds_has_name },
    { "POST", "/templates", builds_request },
    { "GET", "/templates/*/files/*", builds_offer_upload },
    { "PUT", "/templates/*/files/*", builds_upload, UPLOAD },
    { "POST", "/templates/*/builds/*", builds_start },
    { "GET", "/templates/*/builds/*/status", builds_status, .unlogged = true },
    { "GET", "/health", health, UNARY, true },
    { "POST", PROCESS "Start", processes_start, STREAM },
    { "POST", PROCESS "Connect", processes_connect, STREAM },
    { "POST", PROCESS "StreamInput", processes_stream_input, STREAM },
    { "POST", PROCESS "List", processes_list, UNARY },
    { "POST", PROCESS "SendInput", processes_send_input, UNARY },
    { "POST", PROCESS "CloseStdin", processes_close_input, UNARY },
    { "POST", PROCESS "SendSignal", processes_signal, UNARY },
    { "POST", PROCESS "Update", processes_resize, UNARY },
    { "POST", FILES "Stat", entries_stat, UNARY },
    { "POST", FILES "ListDir", entries_list, UNARY },
    { "POST", FILES "MakeDir", entries_make_folder, UNARY },
    { "POST", FILES "Move", entries_move, UNARY },
    { "POST", FILES "Remove", entries_remove, UNARY },
    { "POST", FILES "WatchDir", watchers_stream, STREAM },
    { "POST", FILES "CreateWatcher", watchers_create, UNARY },
    { "POST", FILES "GetWatcherEvents", watchers_read, UNARY, true },
    { "POST", FILES "RemoveWatcher", watchers_remove, UNARY },
    { "GET", "/files", transfers_download, RAW },
    { "POST", "/files", transfers_upload, RAW },
    { "POST", "/execute", code_execute, CODE },
    { "POST", "/contexts", code_add_context, CODE },
    { "GET", "/contexts", code_list_contexts, CODE },
    { "DELETE", "/contexts/*", code_remove_context, CODE },
    { "POST", "/contexts/*/restart", code_restart_context, CODE },
};

static bool matches(const char *pattern, const char *path, struct strings *names)
{
    scoped_strings found = { 0 };
    for (; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (!length)
            return false;
        if (*pattern == '*') {
            strings_adopt(&found, xstrndup(path, length));
            MHD_http_unescape(found.items[found.count - 1]);
        }
        path += length;
    }
    if (!*path)
        strings_extend(names, &found);
    return !*path;
}

/* The SDKs have moved some routes under /v2 and /v3. */
static const struct route *find_route(struct e2b_call *call)
{
    const char *path = call->request->path;
    path += text_starts(path, "/v2/") || text_starts(path, "/v3/") ? strlen("/v2") : 0;
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (text_equal(routes[i].method, call->request->method) &&
            matches(routes[i].pattern, path, &call->names))
            return &routes[i];
    return NULL;
}

/* A signed URL names no sandbox. */
static bool has_signed(const struct lease *lease, const void *user)
{
    const struct e2b_call *call = user;
    const char *path = call_query(call, "path"), *name = call_query(call, "username");
    scoped_free char *expected =
        signature_of(path ? path : "", text_equal(call->request->method, "POST"), name ? name : "",
                     json_member_text(lease->facts, "envdAccessToken"),
                     call_query(call, "signature_expiration"));
    return secret_matches(call_query(call, "signature"), expected);
}

static int find_by_signature(struct e2b_call *call, struct error *err)
{
    const char *expiry = call_query(call, "signature_expiration");
    if (!(call->lease = lease_search(call->api, has_signed, call)))
        return fail(err, UNAUTHENTICATED, "the signature is not valid for any sandbox that runs");
    if (expiry && strtoll(expiry, NULL, 10) < (long long)(clock_wall_ms() / SECOND_MS))
        return fail(err, UNAUTHENTICATED, "signature is already expired");
    return 0;
}

/* Calls about contexts have only the token that is meant for ports. */
static int find_by_token(struct e2b_call *call, enum style style, struct error *err)
{
    const char *id = call_header(call, "e2b-sandbox-id");
    if (!id)
        return fail(err, UNAUTHENTICATED,
                    "the request names no sandbox; use an SDK that has E2B_SANDBOX_URL");
    if (!(call->lease = lease_find(call->api, id, NULL)))
        return fail_as(err, REASON_NO_SANDBOX, ENOENT, "The sandbox was not found");
    const json_t *facts = call->lease->facts;
    if (secret_matches(call_header(call, "x-access-token"),
                       json_member_text(facts, "envdAccessToken")) ||
        (style == CODE && !text_equal(call->request->path, "/execute") &&
         secret_matches(call_header(call, "e2b-traffic-access-token"),
                        json_member_text(facts, "trafficAccessToken"))))
        return 0;
    lease_drop(&call->lease);
    return fail(err, UNAUTHENTICATED, "the access token is not this sandbox's");
}

static const char *choose_user(const struct e2b_call *call, enum style style, struct error *err)
{
    const char *name = style == RAW ? call_query(call, "username") : NULL;
    const char *header = style == RAW ? NULL : call_header(call, "authorization");
    scoped_buffer login = { 0 };
    if (header && text_starts(header, "Basic ") &&
        base64_decode(&login, header + strlen("Basic "), strlen(header) - strlen("Basic "))) {
        login.length = strcspn(buffer_text(&login), ":");
        name = buffer_text(&login);
    }
    if (!name || !*name)
        name = style == CODE ? NULL : json_member_text(call->lease->facts, "user");
    return user_named(name ? name : "user", err);
}

static int admit(struct e2b_call *call, const struct route *route, struct error *err)
{
    const char *tenant = call->request->tenant;
    if (!route || route->style == REST) {
        call->caller.tenant = tenant && *tenant ? tenant : NULL;
        if (!tenant)
            return fail(err, UNAUTHENTICATED,
                        "this server does not know the API key; set E2B_API_KEY to the one that "
                        "`cubby e2b` gives");
        return route
                   ? 0
                   : fail(err, ENOTSUP, "cubby does not have this part of E2B's API: %.20s %.200s",
                          call->request->method, call->request->path);
    }
    if (route->style == UPLOAD)
        return 0;
    bool is_signed = route->style == RAW && call_query(call, "signature");
    if ((is_signed ? find_by_signature(call, err) : find_by_token(call, route->style, err)) < 0)
        return error_result(err);
    call->caller.tenant = call->lease->tenant;
    const char *user = choose_user(call, route->style, err);
    if (route->handle == health && call->lease->paused)
        return fail_as(err, REASON_NO_SANDBOX, ENOENT, "the sandbox is paused");
    if (!user || lease_wake(call->lease, err) < 0 ||
        lease_open(call->lease, &call->caller, &call->sandbox, err) < 0)
        return error_result(err);
    call->sandbox.acts_as = user;
    return 0;
}

static int read_body(struct e2b_call *call, enum style style, struct error *err)
{
    const char *type = call_header(call, "content-type");
    ssize_t got;
    if (style == RAW || style == UPLOAD)
        return 0;
    if (type && strstr(type, "proto"))
        return fail(err, ENOTSUP, "cubby takes JSON, not protobuf");
    if (style == STREAM)
        return (got = call_read_frame(call, err)) ? (int)MIN(got, 0)
                                                  : fail(err, EINVAL, "the body has no frame");
    while ((got = call_read(call, err)) > 0)
        if (call->unread.length > FRAME_MAX)
            return fail(err, E2BIG, "the request is over 32 MiB; send less at a time");
    return got < 0 || !(call->body = object_parse(buffer_bytes(&call->unread), err))
               ? error_result(err)
               : 0;
}

static void reply(struct e2b_call *call, int status, const json_t *body)
{
    scoped_free char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    request_reply(call->request, status, text ? "application/json" : NULL,
                  bytes_of(text ? text : ""));
}

static void end_stream(struct e2b_call *call, json_t *failure)
{
    scoped_buffer frame = { 0 };
    scoped_json *last = json_pack("{s:O*}", "error", failure);
    frame_write(&frame, FRAME_LAST, last);
    call_send_frames(call, buffer_bytes(&frame), &(struct error){ 0 });
    request_finish(call->request);
}

/* When a stream breaks off, the SDKs ask whether the sandbox still runs. */
static void answer_failure(struct e2b_call *call, enum style style, const struct error *err)
{
    const char *word;
    int status = status_of(err, &word);
    bool is_gone =
        style > UPLOAD && (err->reason == REASON_NO_SANDBOX || (call->lease && call->lease->gone));
    scoped_json *body = error_object(err);
    if (is_gone)
        json_put_number(body, "code", (uint64_t)(status = 502));
    else if (style == UNARY || style == STREAM)
        json_put(body, "code", json_string(word));
    if (style == STREAM && !is_gone)
        end_stream(call, body);
    else if (!request_is_answered(call->request))
        reply(call, status, body);
}

static void describe_call(const struct e2b_call *call, const struct route *route)
{
    const char *id = call->lease                                   ? call->lease->id
                     : text_starts(route->pattern, "/sandboxes/*") ? call->names.items[0]
                                                                   : NULL;
    json_put(call->audit, "tool", json_format("e2b %s %s", route->method, route->pattern));
    json_put(call->audit, "tenant", json_text(call->caller.tenant));
    if (id && record_check_id(id, &(struct error){ 0 }) == 0)
        json_put(call->audit, "sandbox", json_string(id));
}

/* As with MCP, a stranger cannot write to the log. */
static int handle(struct e2b_call *call, const struct route *route, struct error *err)
{
    const struct settings *settings = call->api->context->settings;
    uint64_t began_ms = clock_now_ms();
    if (admit(call, route, err) < 0 || !route || call_add_load(call, 1, 0, err) < 0 ||
        read_body(call, route->style, err) < 0)
        return error_result(err);
    describe_call(call, route);
    bool logs = !route->unlogged && route->style != UPLOAD;
    if (logs && audit_begin(settings, call->audit, err) < 0)
        return error_result(err);
    bool changes_life =
        text_starts(route->pattern, "/sandboxes/*") && !text_equal(route->method, "GET");
    IN_TURN(call->api, changes_life ? call->names.items[0] : NULL);
    int result = route->handle(call, err);
    if (logs)
        audit_end(settings, call->audit, audit_outcome(result < 0 ? err : NULL), began_ms);
    return result;
}

void routes_serve(struct api *api, struct request *request)
{
    struct error err;
    struct e2b_call call = { api,
                             request,
                             { api->context, request->cancel_fd },
                             .audit = audit_entry("call"),
                             .sandbox = SANDBOX_CLOSED,
                             .status = 200 };
    call.caller.notices = &call.notices;
    const struct route *route = find_route(&call);
    enum style style = route ? route->style : REST;
    if (handle(&call, route, &err) < 0)
        answer_failure(&call, style, &err);
    else if (style == STREAM)
        end_stream(&call, NULL);
    else if (request_is_answered(request))
        request_finish(request);
    else if (!call.reply && style == UNARY && route->handle != health)
        reply(&call, 200, call.reply = json_object());
    else
        reply(&call, call.reply ? call.status : 204, call.reply);
    for (size_t i = 0; i < call.notices.count; i++)
        say("sandbox %s: %s", call.lease ? call.lease->id : "-", call.notices.items[i]);
    call_add_load(&call, -call.load[0], -call.load[1], &err);
    sandbox_fini(&call.sandbox);
    lease_drop(&call.lease);
    strings_fini(&call.notices);
    strings_fini(&call.names);
    buffer_fini(&call.unread);
    json_decref(call.body);
    json_decref(call.reply);
    json_decref(call.audit);
}
