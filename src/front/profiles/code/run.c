#include "front/profiles/code/code.h"

#include <signal.h>

#include "front/profiles/command.h"
#include "front/profiles/reply.h"
#include "link/restrict.h"
#include "sandbox/code/run.h"

#define ARGUMENT_BYTES_MAX 4096
#define EXIT_KILLED (128 + SIGKILL)

static int build_command(const struct call *call, const char *path, struct strings *args,
                         struct error *err)
{
    static const char *const suffixes[] = { ".js", ".mjs", ".cjs", NULL };
    const json_t *given = json_object_get(call->args, "arguments");
    if (!strrchr(path, '.') || text_index(suffixes, strrchr(path, '.')) < 0)
        return fail(err, CODE_INVALID_REQUEST, "the entrypoint must end in .js, .mjs or .cjs");
    strings_split(args, "node --disable-proto=throw", " ");
    strings_adopt(args, xformat(WORKSPACE "/%s", path));
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        size_t length = json_string_length(item);
        if (length > ARGUMENT_BYTES_MAX || strlen(json_string_value(item)) != length)
            return fail(err, CODE_INVALID_REQUEST, "an argument has at most %d bytes, and no NUL",
                        ARGUMENT_BYTES_MAX);
        strings_add(args, json_string_value(item));
    }
    return 0;
}

static void report(struct call *call, struct outcome *outcome)
{
    bool timed_out = outcome->limit == LIMIT_TIME;
    bool overflowed =
        outcome->streams[STREAM_OUT].truncated || outcome->streams[STREAM_ERR].truncated;
    bool signalled = outcome->exit_code > 128 && outcome->exit_code < 128 + SIGRTMIN;
    if (!timed_out && (overflowed || signalled))
        outcome->exit_code = EXIT_KILLED;
    command_fit(outcome, false, REPLY_TEXT_ROOM);
    command_audit(call, outcome);
    json_put(call->result, "ok", json_true());
    json_put_number(call->result, "exit_code", (uint64_t)outcome->exit_code);
    command_put_streams(call->result, outcome);
    json_put(call->result, "timed_out", json_boolean(timed_out));
    command_put_truncated(call->result, outcome);
    json_put_number(call->result, "duration_ms", outcome->duration_ms);
    if (timed_out || overflowed)
        json_put(call->result, "termination_reason",
                 json_string(timed_out ? "TIMEOUT" : "OUTPUT_LIMIT_EXCEEDED"));
    json_put_number(call->facts, "stdout_bytes", outcome->streams[STREAM_OUT].text.length);
    json_put_number(call->facts, "stderr_bytes", outcome->streams[STREAM_ERR].text.length);
}

static int run(struct visit *visit, const struct strings *args, uint64_t timeout_ms,
               struct outcome *outcome, struct error *err)
{
    scoped_strings env = { 0 };
    strings_split(
        &env, "HOME=/tmp TMPDIR=/tmp NODE_ENV=production " RESTRICT_CAPS "=ffffffffffffffff", " ");
    const struct job_request request = { .args = args, .env = &env, .timeout_ms = timeout_ms };
    if (command_run(&visit->sandbox, &request, &(struct output_rule){ MIB, .kill = true }, outcome,
                    err) < 0) {
        if (err->code == ECANCELED)
            visit_abandon(visit);
        return error_result(err);
    }
    /* A box that stopped has forgotten the job, and has no processes either. */
    if (code_abandon_job(&visit->sandbox, outcome->job_id, err) == 0 || err->code == ENOENT)
        return 0;
    visit_abandon(visit);
    return fail(
        err, CODE_PROCESS_CLEANUP_FAILED,
        "what the script left running could not be stopped, so the session was destroyed: %s",
        err->text);
}

int code_run_javascript(struct call *call, struct error *err)
{
    scoped_visit visit = VISIT_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_listing listing = { 0 };
    scoped_strings args = { 0 };
    scoped_free char *path = code_path_parse(arg_bytes(call->args, "entrypoint"), err);
    uint64_t seconds = arg_count(call->args, "timeout_seconds");
    uint64_t timeout_ms = call->settings->default_timeout_ms;
    if (!path || build_command(call, path, &args, err) < 0 ||
        (seconds && command_timeout(call, seconds, &timeout_ms, err) < 0) ||
        visit_begin(call, &visit, err) < 0 || workspace_find_file(&visit, path, err) < 0 ||
        run(&visit, &args, timeout_ms, &outcome, err) < 0)
        return error_result(err);
    report(call, &outcome);
    /* The output stays in the result beside this failure, and the session can be mended. */
    return workspace_survey(&visit, &listing, err) < 0 ? error_result(err)
                                                       : workspace_check(&listing, err);
}
