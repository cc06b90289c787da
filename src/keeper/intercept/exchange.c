#include "keeper/intercept/exchange.h"

#include "base/base64.h"

void exchange_init(struct exchange *exchange, const struct brief *brief,
                   const struct endpoint *target, bool downloads_only)
{
    *exchange = (struct exchange){ brief, *target, downloads_only };
    for (size_t i = 0; i < brief->policy.secrets.count; i++) {
        scoped_free char *name = secret_name(brief->policy.secrets.items[i]);
        const char *value = strings_lookup(&brief->values, name);
        if (value && secret_is_for(brief->policy.secrets.items[i], target))
            mask_add(&exchange->mask, value);
    }
}

void exchange_fini(struct exchange *exchange)
{
    buffer_fini(&exchange->from_client);
    buffer_fini(&exchange->from_server);
    buffer_fini(&exchange->to_client);
    buffer_fini(&exchange->to_server);
    mask_fini(&exchange->mask);
}

void exchange_refuse(struct exchange *exchange, struct ruling ruling)
{
    if (exchange->stage <= EXCHANGE_AWAITING_HEAD)
        http_write_refusal(&exchange->target, &ruling, &exchange->to_client);
    else
        exchange->cut_short = true;
    exchange->refusal = ruling;
    exchange->stage = EXCHANGE_OVER;
}

/* Requests */

static bool is_bound(const struct exchange *exchange, const char *name)
{
    const struct strings *secrets = &exchange->brief->policy.secrets;
    for (size_t i = 0; i < secrets->count; i++) {
        scoped_free char *own = secret_name(secrets->items[i]);
        if (text_equal(own, name) && secret_is_for(secrets->items[i], &exchange->target))
            return true;
    }
    return false;
}

static void replace_all(struct buffer *text, const char *old, const char *new)
{
    scoped_buffer before = *text;
    *text = (struct buffer){ 0 };
    for (const char *at; (at = memmem(before.data, before.length, old, strlen(old)));) {
        buffer_append(text, before.data, (size_t)(at - before.data));
        buffer_append_text(text, new);
        buffer_consume(&before, (size_t)(at - before.data) + strlen(old));
    }
    buffer_append(text, before.data, before.length);
}

/* 1 if it changed `text`. Where that is a credential, a placeholder that stays is refused. */
static int put_secrets(const struct exchange *exchange, struct buffer *text, bool credential,
                       struct ruling *refusal)
{
    const struct strings *placeholders = &exchange->brief->policy.placeholders;
    bool changed = false;
    for (size_t i = 0; i < placeholders->count && text->length; i++) {
        scoped_free char *name =
            xstrndup(placeholders->items[i], strcspn(placeholders->items[i], "="));
        const char *placeholder = strings_lookup(placeholders, name),
                   *value = strings_lookup(&exchange->brief->values, name);
        if (!placeholder || strlen(placeholder) < PLACEHOLDER_MIN ||
            !memmem(text->data, text->length, placeholder, strlen(placeholder)))
            continue;
        bool bound = is_bound(exchange, name);
        if (bound && value) {
            replace_all(text, placeholder, value);
            changed = true;
        } else if (bound || credential) {
            *refusal = ruling_of(VERDICT_REQUEST,
                                 bound ? "the secret %.100s had no value where the sandbox was "
                                         "started; restart it with that variable set"
                                       : "the secret %.100s is not for this host (--secret)",
                                 name);
            return -1;
        }
    }
    return changed;
}

static bool write_field(const struct exchange *exchange, const struct http_field *field,
                        struct buffer *out, struct ruling *refusal)
{
    static const char scheme[] = "Basic ";
    const size_t length = strlen(scheme);
    scoped_buffer value = { 0 }, login = { 0 };
    bool credential = http_is(field->name, "authorization");
    bool basic = field->value.size > length &&
                 http_is((struct bytes){ field->value.data, length }, scheme) &&
                 base64_decode(&login, field->value.data + length, field->value.size - length);
    int changed = basic ? put_secrets(exchange, &login, credential, refusal) : 0;
    if (changed > 0) {
        buffer_append_text(&value, scheme);
        base64_encode(&value, login.data, login.length);
    } else {
        buffer_append(&value, field->value.data, field->value.size);
        changed = changed ? changed : put_secrets(exchange, &value, credential, refusal);
    }
    buffer_printf(out, "%.*s: %s\r\n", (int)field->name.size, field->name.data,
                  buffer_text(&value));
    return changed >= 0;
}

static bool is_any(struct bytes name, const char *const *words)
{
    while (*words && !http_is(name, *words))
        words++;
    return *words != NULL;
}

static bool write_fields(const struct exchange *exchange, struct bytes fields, struct buffer *out,
                         struct ruling *refusal)
{
    bool masks = exchange->mask.forms.count;
    struct http_field field;
    /* What is compressed cannot be masked. */
    if (masks)
        buffer_append_text(out, "Accept-Encoding: identity\r\n");
    while (http_next_field(&fields, &field))
        if (!(masks &&
              is_any(field.name, WORDS("accept-encoding", "te", "sec-websocket-extensions"))) &&
            !write_field(exchange, &field, out, refusal))
            return false;
    return true;
}

static struct ruling judge(const struct exchange *exchange, const struct http_request *request)
{
    const struct request_summary summary = http_summary(request);
    struct network_policy policy = exchange->brief->policy;
    policy.mode = NETWORK_WEB;
    policy.download_hosts = (struct strings){ (char *[]){ (char *)exchange->target.host.text },
                                              exchange->downloads_only };
    if (request->connect || !host_is_same(request->target.host.text, exchange->target.host.text))
        return ruling_of(VERDICT_PROTOCOL, "a request for another host came on a connection to it");
    if (request->websocket && summary.has_body)
        return ruling_of(VERDICT_PROTOCOL, "a request for a WebSocket has a body");
    return policy_judge_request(&policy, &exchange->target, &summary);
}

static bool pass_request_head(struct exchange *exchange)
{
    scoped_buffer fields = { 0 };
    struct http_request request;
    const char *problem;
    int parsed = http_parse(buffer_bytes(&exchange->from_client), &request, &problem);
    if (!parsed)
        return false;
    struct ruling ruling =
        parsed < 0 ? ruling_of(VERDICT_PROTOCOL, "%s", problem) : judge(exchange, &request);
    if (!ruling_allows(&ruling) || !write_fields(exchange, request.fields, &fields, &ruling)) {
        exchange_refuse(exchange, ruling);
        return false;
    }
    request.fields = buffer_bytes(&fields);
    request.target.port = exchange->target.port;
    http_write_head(&request, HTTPS_PORT, NULL, &exchange->to_server);
    exchange->request_body = request.body;
    exchange->asked_head = request.method.size == 4 && memcmp(request.method.data, "HEAD", 4) == 0;
    exchange->asked_websocket = request.websocket;
    exchange->stage = EXCHANGE_AWAITING_HEAD;
    buffer_consume(&exchange->from_client, request.head_size);
    return true;
}

static bool pass_from_client(struct exchange *exchange)
{
    struct bytes input = buffer_bytes(&exchange->from_client);
    bool websocket = exchange->stage == EXCHANGE_WEBSOCKET;
    if (!input.size || exchange->stage == EXCHANGE_OVER)
        return false;
    if (!websocket && exchange->request_body.state == BODY_DONE)
        return exchange->stage == EXCHANGE_IDLE && pass_request_head(exchange);
    ssize_t size = websocket ? (ssize_t)input.size : http_body_scan(&exchange->request_body, input);
    if (size < 0) {
        exchange_refuse(exchange,
                        ruling_of(VERDICT_PROTOCOL, "the HTTP request's chunks are malformed"));
        return false;
    }
    buffer_append(&exchange->to_server, input.data, (size_t)size);
    buffer_consume(&exchange->from_client, (size_t)size);
    return true;
}

/* Responses */

static bool refuse_response(struct exchange *exchange)
{
    exchange_refuse(exchange, ruling_of(VERDICT_UNREACHABLE, "its answer is not valid HTTP/1"));
    return false;
}

static void pass_masked(struct exchange *exchange, size_t size, bool whole)
{
    mask_pass(&exchange->mask, (struct bytes){ exchange->from_server.data, size }, whole,
              &exchange->to_client);
    buffer_consume(&exchange->from_server, size);
}

static bool pass_response_head(struct exchange *exchange)
{
    struct http_response response;
    int parsed = http_parse_response(buffer_bytes(&exchange->from_server), &response);
    if (!parsed)
        return false;
    if (parsed < 0 || (response.status == 101 && !exchange->asked_websocket))
        return refuse_response(exchange);
    pass_masked(exchange, response.head_size, true);
    exchange->response_body = response.body;
    exchange->chunked = response.body.state == BODY_SIZE_START;
    if (response.status == 101)
        exchange->stage = EXCHANGE_WEBSOCKET;
    else if (response.status < 200)
        exchange->stage = EXCHANGE_AWAITING_HEAD;
    else if (exchange->asked_head || response.status == 204 || response.status == 304)
        exchange->stage = EXCHANGE_IDLE;
    else if (response.until_close)
        exchange->stage = EXCHANGE_UNTIL_CLOSE;
    else
        exchange->stage = response.body.state == BODY_DONE ? EXCHANGE_IDLE : EXCHANGE_IN_BODY;
    return true;
}

static void write_chunk(struct exchange *exchange, struct bytes data, bool last)
{
    scoped_buffer masked = { 0 };
    mask_pass(&exchange->mask, data, last, &masked);
    if (masked.length) {
        buffer_printf(&exchange->to_client, "%zx\r\n", masked.length);
        buffer_append(&exchange->to_client, masked.data, masked.length);
        buffer_append_text(&exchange->to_client, "\r\n");
    }
    buffer_append_text(&exchange->to_client, last ? "0\r\n\r\n" : "");
}

/* A secret may lie across two chunks, so they are made anew. Trailers are dropped. */
static bool pass_response_body(struct exchange *exchange)
{
    struct http_body *body = &exchange->response_body;
    struct bytes input = buffer_bytes(&exchange->from_server);
    bool anew = exchange->chunked && exchange->mask.forms.count,
         in_chunk = body->state == BODY_CHUNK;
    if (anew)
        input.size = in_chunk ? MIN(input.size, body->left) : 1;
    ssize_t size = http_body_scan(body, input);
    if (size < 0)
        return refuse_response(exchange);
    bool last = body->state == BODY_DONE;
    if (!anew) {
        pass_masked(exchange, (size_t)size, last);
    } else {
        if (in_chunk || last)
            write_chunk(exchange, in_chunk ? input : bytes_of(""), last);
        buffer_consume(&exchange->from_server, input.size);
    }
    if (last)
        exchange->stage = EXCHANGE_IDLE;
    return true;
}

static bool pass_from_server(struct exchange *exchange)
{
    if (!exchange->from_server.length || exchange->stage == EXCHANGE_OVER)
        return false;
    if (exchange->stage == EXCHANGE_AWAITING_HEAD)
        return pass_response_head(exchange);
    if (exchange->stage == EXCHANGE_IN_BODY)
        return pass_response_body(exchange);
    if (exchange->stage == EXCHANGE_IDLE) /* Such as a 408, which answers nothing. */
        exchange->stage = EXCHANGE_OVER;
    else /* A WebSocket's frame is of no use until its last byte has come. */
        pass_masked(exchange, exchange->from_server.length, exchange->stage == EXCHANGE_WEBSOCKET);
    return false;
}

void exchange_advance(struct exchange *exchange)
{
    while (pass_from_server(exchange) || pass_from_client(exchange))
        continue;
}

void exchange_end(struct exchange *exchange, bool properly)
{
    if (exchange->stage == EXCHANGE_OVER)
        return;
    if (exchange->stage == EXCHANGE_UNTIL_CLOSE)
        pass_masked(exchange, 0, true);
    exchange->cut_short = !properly;
    exchange->stage = EXCHANGE_OVER;
}
