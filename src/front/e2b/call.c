#include "front/e2b/call.h"

#include "front/e2b/formats.h"
#include "store/audit.h"

#define TENANT_CALLS_MAX 256
#define TENANT_BYTES_MAX (256 * MIB)

const char *call_header(const struct e2b_call *call, const char *lower_case_name)
{
    return strings_lookup(&call->request->headers, lower_case_name);
}

const char *call_query(const struct e2b_call *call, const char *name)
{
    return strings_lookup(&call->request->query, name);
}

int call_add_load(struct e2b_call *call, json_int_t calls, json_int_t bytes, struct error *err)
{
    const char *tenant = call->caller.tenant ? call->caller.tenant : "";
    LOCKED(&call->api->lock);
    const json_t *before = json_object_get(call->api->loads, tenant);
    call->load[0] += calls;
    call->load[1] += bytes;
    calls += json_integer_value(json_array_get(before, 0));
    bytes += json_integer_value(json_array_get(before, 1));
    json_put(call->api->loads, tenant, json_pack("[I, I]", calls, bytes));
    if ((*tenant && calls > TENANT_CALLS_MAX) || bytes > (json_int_t)TENANT_BYTES_MAX)
        return fail(
            err, EAGAIN,
            "this key has %d calls or 256 MiB of requests in progress; wait for some to end",
            TENANT_CALLS_MAX);
    return 0;
}

ssize_t call_read(struct e2b_call *call, struct error *err)
{
    ssize_t got = request_read(call->request, &call->unread, err);
    json_int_t more = (json_int_t)call->unread.length - call->load[1];
    return got > 0 && more > 0 && call_add_load(call, 0, more, err) < 0 ? error_result(err) : got;
}

int call_read_frame(struct e2b_call *call, struct error *err)
{
    ssize_t size, got;
    json_decref(take(call->body));
    while (!(size = frame_parse(buffer_bytes(&call->unread), &call->body, err)))
        if ((got = call_read(call, err)) <= 0)
            return got || !call->unread.length ? (int)got
                                               : fail(err, EINVAL, "the body ends inside a frame");
    if (size < 0)
        return error_result(err);
    buffer_consume(&call->unread, (size_t)size);
    return 1;
}

int call_send_frames(struct e2b_call *call, struct bytes frames, struct error *err)
{
    if (!request_is_answered(call->request))
        request_begin(call->request, 200, "application/connect+json");
    return request_write(call->request, frames, err);
}

int call_send(struct e2b_call *call, json_t *message, struct error *err)
{
    scoped_buffer frame = { 0 };
    frame_write(&frame, FRAME_MESSAGE, message);
    json_decref(message);
    return call_send_frames(call, buffer_bytes(&frame), err);
}

int call_timeout(const struct e2b_call *call, uint64_t *timeout_ms, struct error *err)
{
    const json_t *given = json_object_get(call->body, "timeout");
    double seconds = json_number_value(given);
    *timeout_ms = E2B_TIMEOUT_MS;
    if (!given || json_is_null(given))
        return 0;
    if (!json_is_number(given) || seconds < 0)
        return fail(err, EINVAL, "timeout must be a number of seconds");
    *timeout_ms = (uint64_t)(MIN(seconds, 1e12) * 1000);
    return lease_check_timeout(call->api, *timeout_ms, err);
}

int call_log_text(struct e2b_call *call, const char *name, const char *text,
                  const struct strings *env, struct error *err)
{
    const struct settings *settings = call->api->context->settings;
    const struct record *record = &call->sandbox.record;
    scoped_strings variables = { 0 };
    strings_extend(&variables, env);
    strings_extend(&variables, &settings->env);
    /* Those that the sandbox was made with follow these three. */
    for (size_t i = 0, own = 0; i < record->env.count; i++)
        if (text_starts(record->env.items[i], "E2B_"))
            own = true;
        else if (own)
            strings_add(&variables, record->env.items[i]);
    audit_add_text(call->audit, name, bytes_of(text), settings->audit_commands, &variables);
    return audit_begin(settings, call->audit, err);
}

int call_find_lease(struct e2b_call *call, struct error *err)
{
    const char *id = call->names.items[0];
    if (!(call->lease = lease_find(call->api, id, call->caller.tenant)))
        return fail_as(err, REASON_NO_SANDBOX, ENOENT, "sandbox '%.80s' was not found", id);
    return lease_open(call->lease, &call->caller, &call->sandbox, err);
}

const char *user_named(const char *name, struct error *err)
{
    if (text_equal(name, "user"))
        return "user";
    if (text_equal(name, "root") || text_equal(name, "0"))
        return "root";
    error_set(err, UNAUTHENTICATED,
              "cubby acts as 'user' or 'root', not as '%.80s'; in a command, use sudo -u", name);
    return NULL;
}

const char *user_home(const char *user)
{
    return text_equal(user, "root") ? "/root" : "/home/user";
}

char *call_path(const struct e2b_call *call, const char *path)
{
    const char *usual = json_member_text(call->lease->facts, "directory");
    return path_from_home(user_home(call->sandbox.acts_as), path && *path ? path
                                                            : usual       ? usual
                                                                          : "");
}

int variables_read(const json_t *object, struct strings *env, struct error *err)
{
    const char *name;
    json_t *value;
    if (object && !json_is_object(object) && !json_is_null(object))
        return fail(err, EINVAL, "the variables must be an object of strings");
    json_object_foreach ((json_t *)object, name, value) {
        if (!json_is_string(value) || !*name || strchr(name, '='))
            return fail(err, EINVAL,
                        "the variable '%.80s' needs a name without =, and a string for its value",
                        name);
        strings_adopt(env, xformat("%s=%s", name, json_string_value(value)));
    }
    return 0;
}

void outcome_explain(const struct outcome *outcome, struct buffer *text)
{
    for (size_t i = 0; i < outcome->blocked_count; i++)
        buffer_printf(text, "; cubby blocked %s: %s", outcome->blocked[i].host,
                      outcome->blocked[i].reason);
    for (size_t i = 0; i < outcome->notes.count; i++)
        buffer_printf(text, "; %s", outcome->notes.items[i]);
}

int status_of(const struct error *err, const char **word)
{
    /* The SDKs repeat a request after a 429 or a 502, so what cannot pass is a 400. */
    static const struct {
        int code;
        const char *kind;
        int status;
        const char *word;
    } rows[] = {
        { UNAUTHENTICATED, NULL, 401, "unauthenticated" },
        { EDQUOT, NULL, 507, "resource_exhausted" },
        { ENOSPC, NULL, 507, "resource_exhausted" },
        { E2BIG, NULL, 400, "invalid_argument" },
        { ENOTSUP, NULL, 400, "unimplemented" },
        { ETIMEDOUT, NULL, 504, "deadline_exceeded" },
        { 0, "invalid_argument", 400, "invalid_argument" },
        { 0, "not_found", 404, "not_found" },
        { 0, "already_exists", 409, "already_exists" },
        { 0, "denied", 403, "permission_denied" },
        { 0, "limit_exceeded", 429, "resource_exhausted" },
        { 0, "unavailable", 503, "unavailable" },
        { 0, "internal", 500, "internal" },
    };
    const char *kind =
        err->reason == REASON_TOO_MANY_SANDBOXES ? "limit_exceeded" : error_kind(err);
    int code = err->reason == REASON_TOO_MANY_SANDBOXES ? 0 : err->code;
    size_t i = 0;
    while (i + 1 < COUNT_OF(rows) &&
           (rows[i].kind ? !text_equal(rows[i].kind, kind) : rows[i].code != code))
        i++;
    *word = rows[i].word;
    return rows[i].status;
}

json_t *error_object(const struct error *err)
{
    const char *word;
    return json_pack("{s:i, s:o}", "code", status_of(err, &word), "message", json_text(err->text));
}
