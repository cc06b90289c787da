/* Error codes and audit records. */
#include "front/profiles/code/code.h"

#include <stdio.h>

#include "base/clock.h"
#include "front/profiles/reply.h"
#include "store/audit.h"

#define NAMED(name)                                                                                \
    {                                                                                              \
        CODE_##name, #name                                                                         \
    }

static const char *name_of(const struct error *failure)
{
    static const struct {
        int code;
        const char *name;
    } names[] = {
        NAMED(INVALID_SESSION),
        NAMED(SESSION_EXPIRED),
        NAMED(INVALID_REQUEST),
        NAMED(INVALID_PATH),
        NAMED(PATH_TRAVERSAL),
        NAMED(FILE_NOT_FOUND),
        NAMED(FILE_TOO_LARGE),
        NAMED(BINARY_FILE),
        NAMED(UNSAFE_FILE_TYPE),
        NAMED(WORKSPACE_LIMIT_EXCEEDED),
        NAMED(CONTAINER_UNAVAILABLE),
        NAMED(CONTAINER_START_FAILED),
        NAMED(CONTAINER_REMOVAL_FAILED),
        NAMED(PROCESS_CLEANUP_FAILED),
        NAMED(TIMEOUT),
        { ENAMETOOLONG, "INVALID_PATH" },
        { ENOSPC, "WORKSPACE_LIMIT_EXCEEDED" },
        { ECANCELED, "REQUEST_CANCELLED" },
    };
    for (size_t i = 0; i < COUNT_OF(names) && !code_settings.bad.code; i++)
        if (names[i].code == failure->code)
            return names[i].name;
    return "INTERNAL_ERROR";
}

static json_t *session_hash(const struct call *call)
{
    const json_t *holder = json_object_get(call->result, "session_id") ? call->result : call->args;
    struct bytes id = arg_bytes(holder, "session_id");
    scoped_free char *hash = code_session_hash(id);
    return id.size ? json_string(hash) : json_null();
}

static void write_record(const struct tool *tool, const struct call *call, const char *code)
{
    static const char *const of_a_run[] = { "exit_code", "timed_out" };
    static const char *const facts[] = { "file_count", "submitted_bytes", "stdout_bytes",
                                         "stderr_bytes", "cleanup_result" };
    struct error err;
    scoped_json *entry =
        json_pack("{s:o, s:s, s:o, s:s}", "timestamp",
                  json_format("%.23s000+00:00", clock_text(clock_wall_ms()).text), "tool",
                  tool->name, "session_hash", session_hash(call), "result", code ? code : "ok");
    json_put_number(entry, "duration_ms", clock_now_ms() - call->began_ms);
    for (size_t i = 0; i < COUNT_OF(of_a_run) && !code; i++) {
        json_t *value = json_object_get(call->result, of_a_run[i]);
        json_object_set(entry, of_a_run[i], value ? value : json_null());
    }
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        json_put(entry, facts[i], json_incref(json_object_get(call->facts, facts[i])));
    if (audit_write(code_settings.audit_log, entry, &err) < 0)
        fprintf(stderr, "cubby: %s\n", err.text);
}

static void answer(const struct tool *tool, struct call *call, const struct error *failure,
                   struct tool_reply *reply)
{
    static const struct error overdue = { CODE_TIMEOUT,
                                          "the sandbox took too long over the files; try again" };
    if (!call->args) {
        reply_exception(reply, tool, failure);
        return;
    }
    if (failure && failure->code == ECANCELED && arg_flag(call->facts, "overdue"))
        failure = &overdue;
    const char *code = failure ? name_of(failure) : NULL;
    write_record(tool, call, code);
    if (failure) {
        json_put(call->result, "ok", json_false());
        json_put(call->result, "error",
                 json_pack("{s:s, s:o}", "code", code, "message", json_text(failure->text)));
    }
    reply_result(reply, call, JSON_INDENT(2));
    reply->failed = arg_flag(call->facts, "is_error");
}

const struct dialect code_dialect = { answer, &code_settings.bad };
