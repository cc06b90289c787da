#include "front/tools/run.h"

#include "base/clock.h"
#include "base/units.h"
#include "front/tools/result.h"
#include "front/tools/slow_start.h"
#include "link/artifact.h"
#include "sandbox/code/run.h"
#include "sandbox/one_off.h"
#include "sandbox/project.h"
#include "sandbox/project/shared.h"

/* The official clients drop the connection at a line of 10 MiB. */
#define ENCODED_OUTPUT_MAX (8 * MIB)
#define AWAIT_MS (50 * SECOND_MS)
#define WAIT_LEFT_MIN_MS (2 * SECOND_MS)

static uint64_t arg_ms(const struct call *call, const char *name)
{
    return (uint64_t)(arg_number(call->args, name) * SECOND_MS);
}

struct output_view run_view(struct call *call)
{
    static const char *const offsets[STREAM_COUNT] = { "stdout_offset", "stderr_offset" };
    struct output_view view = { .wait_ms = arg_ms(call, "wait_seconds"),
                                .max_bytes = arg_count(call->args, "max_output_bytes"),
                                .until = arg_text(call->args, "until"),
                                .port = (unsigned)arg_count(call->args, "port"),
                                .collapses = true,
                                .looks = true };
    call->unbounded = view.max_bytes;
    if (!view.max_bytes)
        view.max_bytes = view.budget = RESULT_BUDGET;
    if (!json_object_get(call->args, "wait_seconds") && (view.until || view.port))
        view.wait_ms = AWAIT_MS;
    bool paged = false;
    for (int i = 0; i < STREAM_COUNT; i++) {
        paged |= json_object_get(call->args, offsets[i]) != NULL;
        view.offset[i] = arg_count(call->args, offsets[i]);
    }
    view.paged[STREAM_OUT] = view.paged[STREAM_ERR] = paged;
    return view;
}

int run_timeout(const struct call *call, uint64_t *timeout_ms, struct error *err)
{
    uint64_t asked_ms = arg_ms(call, "timeout_seconds");
    if (asked_ms > call->settings->max_timeout_ms)
        return fail(err, EPERM,
                    "timeout_seconds is over the operator's ceiling of %ju (--max-timeout); for "
                    "longer work use sandbox_start",
                    (uintmax_t)(call->settings->max_timeout_ms / SECOND_MS));
    *timeout_ms = asked_ms ? asked_ms : call->settings->default_timeout_ms;
    return 0;
}

static int open_shared(struct call *call, const char *network, struct sandbox *sandbox,
                       struct error *err)
{
    scoped_strings notes = { 0 };
    int made = project_open_shared(call->caller, network, sandbox, err);
    if (made <= 0)
        return made;
    scoped_free char *advice = project_apply_advice(sandbox);
    call_add_note(call,
                  "Calls without sandbox_id share sandbox %s. It has the project as it is now, and "
                  "sandbox_restart brings in the user's later changes. %s.",
                  sandbox->record.id, advice);
    project_report(sandbox, NULL, &notes);
    grants_report(sandbox, NULL, NULL, &notes);
    for (size_t i = 0; i < notes.count; i++)
        call_add_note(call, "%s", notes.items[i]);
    return 0;
}

static int open_or_make(struct call *call, struct sandbox *sandbox, struct error *err)
{
    const char *network = arg_text(call->args, "network");
    if (!arg_text(call->args, "sandbox_id")) {
        if ((call->settings->projects.count
                 ? open_shared(call, network, sandbox, err)
                 : spare_take_or_create(call->caller, slow_start_sandbox_id(call), network, sandbox,
                                        err)) < 0)
            return error_result(err);
        json_put(call->audit, "sandbox", json_string(sandbox->record.id));
        return 0;
    }
    if (call_open_sandbox(call, sandbox, err) < 0)
        return error_result(err);
    const char *has = network_mode_names[sandbox->record.network.mode];
    if (network && !text_equal(network, has))
        return fail(err, EINVAL,
                    "network is only for a run without sandbox_id. This sandbox has "
                    "network %s; change that with sandbox_network",
                    has);
    return 0;
}

void run_shorten_wait(struct output_view *view, uint64_t since_ms)
{
    uint64_t left_ms = view->wait_ms - MIN(view->wait_ms, clock_now_ms() - since_ms);
    view->wait_ms = MAX(left_ms, MIN(view->wait_ms / 4, WAIT_LEFT_MIN_MS));
}

int run_open(struct call *call, struct sandbox *sandbox, struct output_view *view,
             struct error *err)
{
    if (open_or_make(call, sandbox, err) < 0 || (call->start && sandbox_start(sandbox, err) < 0))
        return error_result(err);
    run_shorten_wait(view, call->began_ms);
    if (slow_start_arrive(call))
        *view = (struct output_view){ 0 };
    return 0;
}

/* The sandbox that a project's calls share stays, and sandbox_diff names its changes. */
bool run_needs_outputs(const struct call *call, const struct sandbox *sandbox)
{
    return !arg_text(call->args, "sandbox_id") && !sandbox->record.project;
}

void run_close(struct call *call, struct sandbox *sandbox, bool keep)
{
    if (arg_text(call->args, "sandbox_id") || sandbox->record.project)
        return;
    scoped_strings notes = { 0 };
    grants_report(sandbox, NULL, NULL, &notes);
    if (keep) {
        room_offer(sandbox);
        call_add_note(call, "The one-off sandbox %s stays until it has been idle for %s.",
                      sandbox->record.id, units_duration(sandbox->record.idle_ms).text);
    } else if (sandbox_end_one_off(sandbox, &notes)) {
        json_object_del(call->result, "sandbox_id");
    }
    for (size_t i = 0; i < notes.count; i++)
        call_add_note(call, "%s", notes.items[i]);
    spare_replenish(call->caller->context);
}

/* Output goes out twice, and in the text copy its escapes are escaped again. */
static size_t encoded_size(const struct outcome *outcome)
{
    size_t size = 0;
    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct buffer *text = &outcome->streams[i].text;
        for (size_t at = 0; at < text->length; at++) {
            unsigned char byte = (unsigned char)text->data[at];
            size += byte == '\n' || byte == '"' || byte == '\\' ? 6 : byte < 0x20 ? 13 : 2;
        }
    }
    return size;
}

static void fit_in_a_message(struct sandbox *sandbox, const struct output_view *view,
                             struct outcome *outcome)
{
    if (encoded_size(outcome) <= ENCODED_OUTPUT_MAX)
        return;
    struct output_view smaller = *view;
    struct outcome again = { 0 };
    struct error ignored;
    smaller.wait_ms = 0;
    smaller.max_bytes = JOB_REPLY_MAX / 4;
    if (jobs_check(sandbox, outcome->job_id, &smaller, &again, &ignored) == 0) {
        outcome_fini(outcome);
        *outcome = again;
    }
}

static void report_blocked(struct call *call, const struct outcome *outcome)
{
    json_t *list = outcome->blocked_count ? json_array() : NULL;
    for (size_t i = 0; i < outcome->blocked_count; i++)
        json_array_append_new(list, json_pack("{s:o, s:i, s:o}", "host",
                                              json_text(outcome->blocked[i].host), "port",
                                              (int)outcome->blocked[i].port, "reason",
                                              json_text(outcome->blocked[i].reason)));
    json_put(call->result, "blocked", list);
}

static void report_streams(struct call *call, const struct output_view *view,
                           struct outcome *outcome)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct outcome_stream *stream = &outcome->streams[i];
        scoped_free char *truncated = xformat("%s_truncated", stream_names[i]);
        scoped_free char *next = xformat("next_%s_offset", stream_names[i]);
        scoped_free char *bytes = xformat("%s_bytes", stream_names[i]);
        json_put(call->result, stream_names[i],
                 json_stringn_nocheck(buffer_text(&stream->text), stream->text.length));
        json_put(call->result, truncated, json_boolean(stream->truncated));
        if (view->paged[i])
            json_put_number(call->result, next, stream->next_offset);
        json_put_number(call->audit, bytes, stream->total);
    }
}

static void add_artifacts(json_t *list, const struct strings *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        json_array_append_new(list, json_pack("{s:o, s:s}", "path", json_name(paths->items[i]),
                                              "mime_type", artifact_mime_type(paths->items[i])));
}

static void show_plot(void *call, struct bytes png)
{
    call_add_image(call, "image/png", png.data, png.size);
}

/* True if there are artifacts. */
static bool report_code(struct call *call, struct sandbox *sandbox, struct outcome *outcome)
{
    if (outcome->value.length)
        json_put(call->result, "value",
                 json_stringn_nocheck(outcome->value.data, outcome->value.length));
    if (!outcome->plots.count && !outcome->artifacts.count)
        return false;
    json_t *list = json_array();
    add_artifacts(list, &outcome->plots);
    add_artifacts(list, &outcome->artifacts);
    json_put(call->result, "artifacts", list);
    plots_fetch(sandbox, &outcome->plots, show_plot, call, &outcome->notes);
    return true;
}

bool run_report(struct call *call, struct sandbox *sandbox, const struct output_view *view,
                struct outcome *outcome)
{
    fit_in_a_message(sandbox, view, outcome);
    bool running = outcome->status == JOB_RUNNING;
    scoped_json *facts = json_pack("{s:s, s:s}", "job_id", outcome->job_id, "status",
                                   job_status_names[outcome->status]);
    if (!running)
        json_put_number(facts, "exit_code", (uint64_t)outcome->exit_code);
    json_put(facts, "limit", json_text(limit_name(outcome->limit)));
    json_object_update(call->audit, facts);
    json_put(call->result, "sandbox_id", json_string(sandbox->record.id));
    json_object_update(call->result, facts);
    report_streams(call, view, outcome);
    json_put(call->result, "timed_out", json_boolean(outcome->limit == LIMIT_TIME));
    json_put_number(call->result, "duration_ms", outcome->duration_ms);
    report_blocked(call, outcome);
    bool made_files = report_code(call, sandbox, outcome);
    for (size_t i = 0; i < outcome->notes.count; i++)
        call_add_note(call, "%s", outcome->notes.items[i]);
    if (running)
        call_add_note(call, "It is still running. Wait for it with sandbox_check, or end it with "
                            "sandbox_stop.");
    return !view->max_bytes || running || made_files || outcome->collapsed ||
           outcome->streams[STREAM_OUT].truncated || outcome->streams[STREAM_ERR].truncated;
}
