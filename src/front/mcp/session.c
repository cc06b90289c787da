#include "front/mcp/session.h"

#include "front/mcp/calls.h"

#define CANCEL_GRACE_MS 500
#define BATCH_MAX CALLS_MAX

static const struct resource *resource_at(const struct toolset *toolset, size_t index)
{
    return toolset->resources ? toolset->resources[index] : NULL;
}

/* What a list entry and the contents have in common. */
static json_t *identify(const struct resource *resource)
{
    json_t *json = json_pack("{s:s, s:s*}", "uri", resource->uri, "mimeType", resource->mime_type);
    if (resource->meta)
        json_put(json, "_meta", json_loads(resource->meta, 0, NULL));
    return json;
}

static json_t *resources_list(enum revision revision, const json_t *id,
                              const struct toolset *toolset)
{
    json_t *entries = json_array();
    const struct resource *resource;
    for (size_t i = 0; (resource = resource_at(toolset, i)); i++) {
        json_t *entry = identify(resource);
        json_put(entry, "name", json_string(resource->name));
        json_put(entry, "description", json_string(resource->help));
        json_array_append_new(entries, entry);
    }
    return shape_response(revision, id, true, json_pack("{s:o}", "resources", entries));
}

static json_t *resources_list_templates(enum revision revision, const json_t *id)
{
    return shape_response(revision, id, true, json_pack("{s:[]}", "resourceTemplates"));
}

/* `uri` may be NULL, which is an error. */
static json_t *resources_read(enum revision revision, const json_t *id,
                              const struct toolset *toolset, const struct settings *settings,
                              const char *uri)
{
    if (!uri)
        return shape_error(id, RPC_INVALID_PARAMS, "resources/read needs params.uri", NULL);
    const struct resource *resource;
    size_t index = 0;
    while ((resource = resource_at(toolset, index)) && !text_equal(resource->uri, uri))
        index++;
    if (!resource)
        return shape_error(id, revision < REVISION_MODERN ? RPC_NO_RESOURCE : RPC_INVALID_PARAMS,
                           "there is no such resource; resources/list names them",
                           json_pack("{s:s}", "uri", uri));
    struct error err;
    scoped_buffer text = { 0 };
    if (resource->read(settings, &text, &err) < 0)
        return shape_error(id, RPC_INTERNAL_ERROR, err.text, NULL);
    json_t *contents = identify(resource);
    json_put(contents, "text", json_text(buffer_text(&text)));
    return shape_response(revision, id, true, json_pack("{s:[o]}", "contents", contents));
}

struct session {
    struct session_plan plan;
    struct calls *calls;
    enum revision negotiated;    /* By `initialize`. Modern requests never look at it. */
    struct questions *questions; /* NULL unless the client is the operator's. */
    bool elicits;                /* As `initialize` said. */
    bool lacks_apps;
};

/* Collects the responses to one message, which may be a batch, and sends them when all are in. */
struct exchange {
    struct session *session;
    pthread_mutex_t lock;
    size_t pending;
    bool batch;
    json_t *responses;
};

struct request {
    const json_t *id, *params, *meta;
    const char *method;
    enum revision revision;
};

static void exchange_expect(struct exchange *exchange)
{
    pthread_mutex_lock(&exchange->lock);
    exchange->pending++;
    pthread_mutex_unlock(&exchange->lock);
}

static void exchange_answer(void *user, json_t *response)
{
    struct exchange *exchange = user;
    pthread_mutex_lock(&exchange->lock);
    if (response)
        json_array_append_new(exchange->responses, response);
    bool last = --exchange->pending == 0;
    pthread_mutex_unlock(&exchange->lock);
    if (!last)
        return;
    const struct session_plan *plan = &exchange->session->plan;
    if (json_array_size(exchange->responses))
        plan->send(plan->user,
                   exchange->batch ? exchange->responses : json_array_get(exchange->responses, 0));
    json_decref(exchange->responses);
    pthread_mutex_destroy(&exchange->lock);
    free(exchange);
    if (plan->finished)
        plan->finished(plan->user);
}

static const struct settings *settings_of(const struct session *session)
{
    return session->plan.context->settings;
}

static bool is_offered(const struct session *session, const struct tool *tool)
{
    const struct strings *only = session->plan.only_tools;
    return tool && (!tool->offered || tool->offered(settings_of(session))) &&
           (!only->count || strings_contain(only, tool->name));
}

static json_t *invalid_params(const struct request *request, const char *text)
{
    return shape_error(request->id, RPC_INVALID_PARAMS, text, NULL);
}

static bool lacks_apps(const json_t *capabilities)
{
    return !json_object_get(json_object_get(capabilities, "extensions"),
                            "io.modelcontextprotocol/ui");
}

static json_t *initialize(struct session *session, const struct request *request)
{
    enum revision asked = revision_parse(json_member_text(request->params, "protocolVersion"));
    session->elicits = elicitation_is_offered(json_object_get(request->params, "capabilities"));
    session->lacks_apps = lacks_apps(json_object_get(request->params, "capabilities"));
    session->negotiated = revision_is_legacy(asked) ? asked : REVISION_NEWEST_LEGACY;
    return shape_response(
        session->negotiated, request->id, false,
        shape_initialize(session->negotiated, session->plan.toolset, settings_of(session)));
}

static json_t *list_tools(const struct session *session, const struct request *request)
{
    json_t *tools = json_array();
    const struct tool *tool;
    bool plain = request->revision < REVISION_MODERN
                     ? session->lacks_apps
                     : lacks_apps(json_object_get(request->meta, META_KEY("clientCapabilities")));
    for (size_t i = 0; (tool = toolset_at(session->plan.toolset, i)); i++)
        if (is_offered(session, tool) && !(plain && tool->for_apps))
            json_array_append_new(tools, shape_tool(request->revision, tool));
    return shape_response(request->revision, request->id, true, json_pack("{s:o}", "tools", tools));
}

/* NULL once the call has started; it answers later. */
static json_t *call_tool(struct exchange *exchange, const struct request *request)
{
    struct session *session = exchange->session;
    const char *name = json_member_text(request->params, "name");
    const json_t *token = json_object_get(request->meta, "progressToken");
    if (!name)
        return invalid_params(request, "tools/call needs params.name, the name of a tool");
    bool elicits = request->revision < REVISION_MODERN
                       ? session->elicits
                       : elicitation_is_offered(
                             json_object_get(request->meta, META_KEY("clientCapabilities")));
    const struct call_plan plan = { .tool = toolset_find(session->plan.toolset, name),
                                    .revision = request->revision,
                                    .tenant = session->plan.tenant,
                                    .connection = session->plan.connection,
                                    .id = request->id,
                                    .params = request->params,
                                    .questions = elicits ? session->questions : NULL,
                                    .progress_token = is_request_id(token) ? token : NULL,
                                    .done = exchange_answer,
                                    .user = exchange };
    struct error err;
    bool known = is_offered(session, plan.tool);
    if (known) {
        exchange_expect(exchange);
        if (calls_start(session->calls, &plan, &err) == 0)
            return NULL;
        exchange_answer(exchange, NULL);
    } else {
        error_set(&err, ENOENT, "there is no tool '%.80s'; tools/list names them", name);
    }
    const struct caller caller = { session->plan.context, -1, .tenant = session->plan.tenant };
    scoped(tool_reply_fini) struct tool_reply reply = tool_decline(name, &caller, &err);
    /* The servers that the profiles stand in for answer an unknown tool with a result. */
    bool as_result = known || toolset_at(session->plan.toolset, 0)->dialect;
    return as_result ? shape_response(request->revision, request->id, false,
                                      shape_tool_reply(request->revision, &reply))
                     : invalid_params(request, err.text);
}

json_t *session_check_meta(const json_t *id, const json_t *meta)
{
    if (json_is_string(json_object_get(meta, META_KEY("protocolVersion"))) &&
        json_is_object(json_object_get(meta, META_KEY("clientCapabilities"))))
        return NULL;
    return shape_error(
        id, RPC_INVALID_PARAMS,
        "params._meta needs " META_KEY("protocolVersion") " and " META_KEY("clientCapabilities"),
        NULL);
}

/* Returns an error response, or NULL having set the request's revision. */
static json_t *choose_revision(const struct session *session, struct request *request, bool *modern)
{
    const json_t *version = json_object_get(request->meta, META_KEY("protocolVersion"));
    *modern = version || text_equal(request->method, "server/discover");
    if (!*modern) {
        request->revision = session->negotiated;
        if (request->revision || text_equal(request->method, "initialize") ||
            text_equal(request->method, "ping"))
            return NULL;
        return invalid_params(
            request, "send initialize first, or put " META_KEY("protocolVersion") " and " META_KEY(
                         "clientCapabilities") " in params._meta");
    }
    json_t *refusal = session_check_meta(request->id, request->meta);
    if (refusal)
        return refusal;
    if ((request->revision = revision_parse(json_string_value(version))))
        return NULL;
    return shape_error(request->id, RPC_UNSUPPORTED_VERSION,
                       "this protocol version is not supported",
                       json_pack("{s:o, s:o}", "supported", revision_list(), "requested",
                                 json_deep_copy(version)));
}

static json_t *dispatch(struct exchange *exchange, struct request *request)
{
    static const char *const lists[] = { "tools/list", "resources/list", "resources/templates/list",
                                         NULL };
    struct session *session = exchange->session;
    bool modern;
    json_t *refusal = choose_revision(session, request, &modern);
    if (refusal)
        return refusal;
    if (text_equal(request->method, "tools/call"))
        return call_tool(exchange, request);
    if (text_index(lists, request->method) >= 0 && json_member_text(request->params, "cursor"))
        return invalid_params(request, "the list has only one page; leave out the cursor");
    if (text_equal(request->method, "tools/list"))
        return list_tools(session, request);
    if (text_equal(request->method, "resources/list"))
        return resources_list(request->revision, request->id, session->plan.toolset);
    if (text_equal(request->method, "resources/templates/list"))
        return resources_list_templates(request->revision, request->id);
    if (text_equal(request->method, "resources/read"))
        return resources_read(request->revision, request->id, session->plan.toolset,
                              settings_of(session), json_member_text(request->params, "uri"));
    if (text_equal(request->method, "server/discover"))
        return shape_response(REVISION_MODERN, request->id, true,
                              shape_discover(session->plan.toolset, settings_of(session)));
    if (!modern && text_equal(request->method, "ping"))
        return shape_response(request->revision, request->id, false, json_object());
    if (!modern && !exchange->batch && text_equal(request->method, "initialize"))
        return initialize(session, request);
    scoped_free char *text = xformat("there is no method '%.80s'", request->method);
    return shape_error(request->id, RPC_METHOD_NOT_FOUND, text, NULL);
}

void session_cancel(struct session *session, const json_t *id)
{
    calls_cancel(session->calls, id);
}

static void heed_cancellation(struct session *session, const json_t *id)
{
    session_cancel(session, id);
    if (session->plan.cancelled)
        session->plan.cancelled(session->plan.user, id);
}

/* Returns the response, or NULL if there is none or none yet. */
static json_t *handle_message(struct exchange *exchange, const json_t *message)
{
    struct request request = { .id = json_object_get(message, "id"),
                               .params = json_object_get(message, "params"),
                               .method = json_member_text(message, "method") };
    const char *version = json_member_text(message, "jsonrpc");
    request.meta = json_object_get(request.params, "_meta");
    /* To answer a stray response could start a loop. */
    if (!request.method &&
        (json_object_get(message, "result") || json_object_get(message, "error"))) {
        if (exchange->session->questions)
            questions_hear(exchange->session->questions, message);
        return NULL;
    }
    if (request.method && !request.id) {
        const json_t *cancelled = json_object_get(request.params, "requestId");
        if (text_equal(request.method, "notifications/cancelled") && cancelled)
            heed_cancellation(exchange->session, cancelled);
        return NULL;
    }
    if (!request.method || !is_request_id(request.id) || !version || !text_equal(version, "2.0"))
        return shape_error(is_request_id(request.id) ? request.id : NULL, RPC_INVALID_REQUEST,
                           "a request is an object with \"jsonrpc\": \"2.0\", a method, and an id "
                           "that is a string or an integer",
                           NULL);
    if (request.params && !json_is_object(request.params) && !json_is_null(request.params))
        return invalid_params(&request, "params must be an object");
    return dispatch(exchange, &request);
}

int session_check_size(const char *text, size_t size, struct error *err)
{
    if (json_count_values(text, size) <= JSON_VALUES_MAX)
        return 0;
    return fail(err, EMSGSIZE,
                "the message has more than %d JSON values; send less at once, or put the data in "
                "a string",
                JSON_VALUES_MAX);
}

int session_parse_code(const struct error *err)
{
    return err->code == EMSGSIZE ? RPC_INVALID_REQUEST : RPC_PARSE_ERROR;
}

json_t *session_parse(const char *text, size_t size, struct error *err)
{
    if (session_check_size(text, size, err) < 0)
        return NULL;
    json_error_t problem;
    json_t *message = json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!message)
        error_set(err, EINVAL, "the message is not valid JSON in UTF-8: %s, at byte %d",
                  problem.text, problem.position);
    return message;
}

void session_receive(struct session *session, const json_t *message)
{
    bool batch = json_is_array(message);
    size_t count = batch ? json_array_size(message) : 1;
    if (batch && (session->negotiated != REVISION_2025_03_26 || !count || count > BATCH_MAX)) {
        session_reject(session, NULL, RPC_INVALID_REQUEST,
                       "a batch needs protocol 2025-03-26 and from 1 to 256 messages; send one "
                       "message at a time");
        return;
    }
    struct exchange *exchange = xalloc(sizeof *exchange);
    *exchange = (struct exchange){
        .session = session, .pending = count + 1, .batch = batch, .responses = json_array()
    };
    pthread_mutex_init(&exchange->lock, NULL);
    for (size_t i = 0; i < count; i++)
        exchange_answer(exchange,
                        handle_message(exchange, batch ? json_array_get(message, i) : message));
    exchange_answer(exchange, NULL);
}

void session_reject(struct session *session, const json_t *id, int code, const char *text)
{
    scoped_json *response = shape_error(is_request_id(id) ? id : NULL, code, text, NULL);
    session->plan.send(session->plan.user, response);
    if (session->plan.finished)
        session->plan.finished(session->plan.user);
}

struct session *session_new(const struct session_plan *plan)
{
    struct session *session = xalloc(sizeof *session);
    session->plan = *plan;
    session->negotiated = plan->revision;
    session->questions = plan->serves_operator ? questions_new(plan->send, plan->user) : NULL;
    session->calls = calls_new(plan->context, plan->send, plan->user);
    return session;
}

bool session_tick(struct session *session)
{
    return calls_tick(session->calls);
}

bool session_close(struct session *session, uint64_t grace_ms)
{
    if (!calls_wait(session->calls, grace_ms))
        calls_cancel(session->calls, NULL);
    if (!calls_wait(session->calls, CANCEL_GRACE_MS))
        return false;
    calls_free(session->calls);
    if (session->questions)
        questions_free(session->questions);
    free(session);
    return true;
}
