#include "sandbox/outcome.h"

#include <signal.h>

#include "base/clock.h"
#include "base/disk.h"
#include "base/units.h"
#include "base/utf8.h"
#include "link/protocol.h"
#include "sandbox/excerpt.h"

/* A job this short can have written little, and the keeper's watch will still find that. */
#define BRIEF_MS 5
#define SMALL_WRITE_BYTES (64 * KIB) /* It may go into the reserve, so that edits still work. */

/* NULL if no setting would help. */
static char *how_to_allow(const struct sandbox *sandbox, const struct endpoint *target,
                          enum verdict verdict, bool *by_tool)
{
    struct network_policy online = sandbox->record.network;
    online.mode = NETWORK_WEB;
    if (verdict == VERDICT_OFFLINE) /* Going online may not be enough. */
        verdict = policy_judge(&online, target).verdict;
    switch (verdict) {
    case VERDICT_GRANTED:
        return xstrdup("network \"web\" would reach it");
    case VERDICT_PUBLIC:
    case VERDICT_NOT_LISTED:
        return sandbox->caller->context->wording->allow_host(sandbox, target->host.text, by_tool);
    case VERDICT_PORT:
        return xstrdup("use an https:// URL, or ask the operator for --web-ports or network nat");
    case VERDICT_NOT_PUBLIC:
        return xformat("only the operator can allow it, with --allow-private %s%s",
                       endpoint_text(target, 0).text, target->port ? "" : ":PORT");
    case VERDICT_TOO_MANY:
        return xstrdup("open fewer at once");
    default:
        return NULL;
    }
}

/* True if the reply leaves some out. */
static bool visit_refusals(const struct message *reply, refusal_visitor *visit, void *user)
{
    struct bytes field;
    struct message refusal;
    for (size_t cursor = 0; message_next(reply, FIELD_REFUSAL, &cursor, &field);) {
        if (message_parse(field.data, field.size, &refusal) <= 0)
            continue;
        const char *host = message_text(&refusal, FIELD_HOST);
        struct refused_connection refused = {
            { .port = (uint16_t)message_number(&refusal, FIELD_PORT) },
            MIN(message_number(&refusal, FIELD_VERDICT), VERDICT_COUNT),
            message_text(&refusal, FIELD_TEXT)
        };
        if (host && refused.why && (!*host || host_parse(bytes_of(host), &refused.target.host)))
            visit(user, &refused);
    }
    return message_has(reply, FIELD_TRUNCATED);
}

int findings_refused_since(const struct sandbox *sandbox, uint64_t since_ms, refusal_visitor *visit,
                           void *user)
{
    const uint64_t overlap_ms = 250; /* For the time that the question takes to arrive. */
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_FINDINGS);
    message_add_text(&request, FIELD_JOB, "none"); /* With no such job, it goes by age alone. */
    message_add_number(&request, FIELD_AGE_MS, clock_now_ms() - since_ms + overlap_ms);
    if (sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, &(struct error){ 0 }) < 0)
        return -1;
    return visit_refusals(&reply, visit, user);
}

struct job_findings {
    const struct sandbox *sandbox;
    struct outcome *outcome;
};

static void add_refusal(void *user, const struct refused_connection *refused)
{
    const struct sandbox *sandbox = ((struct job_findings *)user)->sandbox;
    struct outcome *outcome = ((struct job_findings *)user)->outcome;
    const struct endpoint target = refused->target;
    enum verdict verdict = refused->verdict;
    const char *why = refused->why;
    if (verdict == VERDICT_UNREACHABLE) {
        strings_adopt(&outcome->notes, xformat("%s is allowed but could not be reached: %s.",
                                               endpoint_text(&target, 0).text, why));
        return;
    }
    bool by_tool = false;
    scoped_free char *remedy = how_to_allow(sandbox, &target, verdict, &by_tool);
    char *reason = remedy ? xformat("%s; %s", why, remedy) : xstrdup(why);
    outcome->blocked =
        xrealloc(outcome->blocked, outcome->blocked_count + 1, sizeof *outcome->blocked);
    outcome->blocked[outcome->blocked_count++] =
        (struct blocked_connection){ xstrdup(target.host.text), reason, target.port,
                                     (int)strlen(by_tool ? why : reason) };
}

static struct disk_space space_in(const struct message *reply)
{
    return (struct disk_space){ .total_bytes = message_number(reply, FIELD_DISK_TOTAL),
                                .available_bytes = message_number(reply, FIELD_DISK_AVAILABLE) };
}

static char *describe_full_host(const struct message *reply)
{
    struct disk_space space = space_in(reply);
    uint64_t used = message_number(reply, FIELD_DISK_BYTES);
    return xformat("host's disk is nearly full: it has %s free, and sandboxes must leave %s. This "
                   "sandbox holds %s. Delete files or sandboxes, or free space on the host",
                   units_size(space.available_bytes).text,
                   units_size(disk_reserve(&space, used)).text, units_size(used).text);
}

/* Adds what happened during the job. If the keeper cannot be asked, adds nothing. True if it
 * has explained the outcome's limit, because that was the host's disk and not the sandbox's own. */
static bool findings_add_to_outcome(const struct sandbox *sandbox, struct outcome *outcome)
{
    bool disk_is_watched = sandbox->backend->measure != NULL;
    bool may_have_filled = outcome->duration_ms >= BRIEF_MS || outcome->limit == LIMIT_DISK;
    if (!(may_have_filled && disk_is_watched) && !outcome->used_network)
        return false;
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    struct error ignored;
    uint64_t asked_ms = clock_now_ms();
    message_begin(&request, KEEPER_FINDINGS);
    if (outcome->used_network) {
        message_add_text(&request, FIELD_JOB, *outcome->job_id ? outcome->job_id : NULL);
        message_add_number(&request, FIELD_AGE_MS, outcome->age_ms);
    }
    if (sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, &ignored) < 0)
        return false;
    if (visit_refusals(&reply, add_refusal, &(struct job_findings){ sandbox, outcome }))
        strings_add(&outcome->notes, "More connections were blocked than are listed.");
    /* A job can fill the disk and end between two looks of the watch. */
    bool just_ended =
        outcome->status != JOB_RUNNING && outcome->age_ms - outcome->duration_ms < SECOND_MS;
    bool breached =
        message_has(&reply, FIELD_AGE_MS) &&
        message_number(&reply, FIELD_AGE_MS) <= clock_now_ms() - asked_ms + outcome->age_ms;
    if (!outcome->limit && just_ended && breached)
        outcome->limit = LIMIT_DISK;
    struct disk_space space = space_in(&reply);
    uint64_t used = message_number(&reply, FIELD_DISK_BYTES);
    bool host_is_full =
        breached ? message_number(&reply, FIELD_RESERVE)
                 : disk_room(&space, used) < 0 && used <= sandbox->record.limits.disk_bytes;
    if (outcome->limit != LIMIT_DISK || !host_is_full)
        return false;
    scoped_free char *cause = describe_full_host(&reply);
    strings_adopt(&outcome->notes, xformat("The %s.", cause));
    return true;
}

int findings_check_room(struct sandbox *sandbox, uint64_t bytes, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_FINDINGS);
    message_add_number(&request, FIELD_SIZE, bytes);
    if (sandbox_ask_keeper(sandbox, &request, &wire, &reply, err) < 0)
        return error_result(err);
    uint64_t used = message_number(&reply, FIELD_DISK_BYTES);
    uint64_t limit = sandbox->record.limits.disk_bytes;
    if (used > limit || bytes > limit - used)
        return fail(err, EDQUOT,
                    "%s would not fit: the sandbox uses %s of its disk limit of %s; "
                    "delete files first",
                    units_size(bytes).text, units_size(used).text, units_size(limit).text);
    struct disk_space space = space_in(&reply);
    if ((int64_t)bytes <= disk_room(&space, used) ||
        (bytes <= SMALL_WRITE_BYTES && space.available_bytes >= MIB))
        return 0;
    scoped_free char *cause = describe_full_host(&reply);
    return fail(err, ENOSPC, "%s would not fit, because the %s", units_size(bytes).text, cause);
}

int findings_room(const struct sandbox *sandbox, uint64_t *bytes, bool *published,
                  struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    uint64_t limit = sandbox->record.limits.disk_bytes;
    message_begin(&request, KEEPER_FINDINGS);
    /* A copy can be as large as what is there, so this has it counted afresh if that could matter.
     */
    message_add_number(&request, FIELD_SIZE, limit / 2);
    if (sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, err) < 0)
        return error_result(err);
    uint64_t used = message_number(&reply, FIELD_DISK_BYTES);
    struct disk_space space = space_in(&reply);
    *bytes = MIN(limit - MIN(limit, used), (uint64_t)MAX(disk_room(&space, used), 0));
    *published = message_number(&reply, FIELD_PUBLISHED);
    return 0;
}

const char *const stream_names[STREAM_COUNT] = { "stdout", "stderr" };
const char *const job_status_names[JOB_STOPPED + 1] = { "running", "exited", "stopped" };

const char *limit_name(enum limit limit)
{
    static const char *const names[] = { NULL, "time", "memory", "processes", "disk" };
    return names[limit];
}

void outcome_fini(struct outcome *outcome)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        buffer_fini(&outcome->streams[i].text);
    for (size_t i = 0; i < outcome->blocked_count; i++) {
        free(outcome->blocked[i].host);
        free(outcome->blocked[i].reason);
    }
    free(outcome->blocked);
    strings_fini(&outcome->notes);
    buffer_fini(&outcome->value);
    strings_fini(&outcome->plots);
    strings_fini(&outcome->artifacts);
    *outcome = (struct outcome){ 0 };
}

void output_view_add(const struct output_view *view, struct buffer *request)
{
    message_add_number(request, FIELD_WAIT_MS, view->wait_ms);
    message_add_number(request, FIELD_MAX_BYTES, view->max_bytes);
    message_add_text(request, FIELD_UNTIL, view->until);
    if (view->port)
        message_add_number(request, FIELD_PORT, view->port);
    message_add_number(request, FIELD_LOOK, view->looks);
    message_add_number(request, FIELD_COLLAPSE, view->collapses);
    for (int i = 0; i < STREAM_COUNT; i++)
        if (view->paged[i])
            message_add_number(request, FIELD_STREAM_OFFSET + i, view->offset[i]);
}

static struct excerpt_source source_of(const struct outcome *outcome, int index,
                                       const struct message *message,
                                       const struct output_view *view)
{
    size_t limit = view->collapses && !view->paged[index] ? JOB_REPLY_MAX : view->max_bytes;
    struct excerpt_source source = { message_bytes(message, FIELD_STREAM_HEAD + index),
                                     message_bytes(message, FIELD_STREAM_TAIL + index),
                                     .paged = view->paged[index],
                                     .terminal = message_number(message, FIELD_TERMINAL),
                                     .growing =
                                         outcome->status == JOB_RUNNING || outcome->leftovers,
                                     .collapses = view->collapses };
    source.head.size = MIN(source.head.size, limit);
    source.tail.size = source.paged ? 0 : MIN(source.tail.size, limit - source.head.size);
    uint64_t sent =
        message_number(message, FIELD_STREAM_OFFSET + index) + source.head.size + source.tail.size;
    source.gap = MAX(message_number(message, FIELD_STREAM_TOTAL + index), sent) - sent;
    return source;
}

static void take_stream(struct outcome *outcome, int index, const struct message *message,
                        const struct output_view *view, struct excerpt *excerpt)
{
    const char *name = stream_names[index];
    uint64_t offset = message_number(message, FIELD_STREAM_OFFSET + index),
             next = offset + excerpt->head_bytes;
    uint64_t total = MAX(message_number(message, FIELD_STREAM_TOTAL + index), next);
    outcome->streams[index] =
        (struct outcome_stream){ excerpt->text, total, next, excerpt->missing > 0 };
    if (view->paged[index] && offset > view->offset[index])
        strings_adopt(&outcome->notes,
                      xformat("Bytes %ju to %ju of %s are gone: only its start and end are kept.",
                              (uintmax_t)view->offset[index], (uintmax_t)offset, name));
    if (!view->paged[index] && excerpt->missing)
        strings_adopt(&outcome->notes, xformat("%ju of the %ju bytes of %s were left out. To read "
                                               "on, call sandbox_check with %s_offset=%ju.",
                                               (uintmax_t)excerpt->missing, (uintmax_t)total, name,
                                               name, (uintmax_t)next));
    outcome->collapsed |= excerpt->redraws > 0;
    if (excerpt->redraws)
        strings_adopt(&outcome->notes, xformat("%zu redraws in %s were collapsed. For the raw "
                                               "bytes, call sandbox_check with %s_offset=0.",
                                               excerpt->redraws, name, name));
    if (excerpt->replaced)
        strings_adopt(&outcome->notes,
                      xformat("In %s, %zu bytes that are not UTF-8 were replaced with U+FFFD. Send "
                              "binary output to a file, or through base64.",
                              name, excerpt->replaced));
}

/* With a budget, the lighter stream has what it needs, up to half, and the other has the rest. */
static void read_streams(struct outcome *outcome, const struct message *message,
                         const struct output_view *view, size_t budget)
{
    struct excerpt excerpts[STREAM_COUNT] = { 0 };
    struct excerpt_source sources[STREAM_COUNT];
    size_t weights[STREAM_COUNT];
    for (int i = 0; i < STREAM_COUNT; i++) {
        sources[i] = source_of(outcome, i, message, view);
        excerpt_make(&excerpts[i], &sources[i], budget ? budget : view->max_bytes, budget);
        weights[i] = budget ? text_weight(buffer_bytes(&excerpts[i].text)) : 0;
    }
    for (int i = 0; i < STREAM_COUNT; i++) {
        size_t share = budget - MIN(weights[!i], budget / 2);
        if (weights[i] > share)
            excerpt_make(&excerpts[i], &sources[i], share, true);
        take_stream(outcome, i, message, view, &excerpts[i]);
    }
}

static char *explain_limit(enum limit limit, const struct limits *limits)
{
    switch (limit) {
    case LIMIT_TIME:
        return xstrdup("The command reached its time limit and was stopped, with every process "
                       "that it started.");
    case LIMIT_MEMORY:
        return xformat("A process was killed because the sandbox reached its memory limit of %s. "
                       "Use less at once, or make a sandbox with more memory.",
                       units_size(limits->memory_bytes).text);
    case LIMIT_PROCESSES:
        return xformat("The sandbox reached its limit of %ju processes and threads. Run fewer at "
                       "once.",
                       (uintmax_t)limits->pids);
    default:
        return xformat("The sandbox went over its disk limit of %s. Delete files before writing "
                       "more.",
                       units_size(limits->disk_bytes).text);
    }
}

static void read_paths(const struct message *message, uint8_t tag, struct strings *paths)
{
    struct bytes path;
    size_t cursor = 0;
    while (paths->count < CODE_ARTIFACTS_MAX && message_next(message, tag, &cursor, &path))
        strings_adopt(paths, xstrndup(path.data, MIN(path.size, 512)));
}

/* Returns its weight. */
static size_t read_value(struct outcome *outcome, const struct message *message,
                         const struct output_view *view)
{
    struct bytes value = message_bytes(message, FIELD_VALUE);
    size_t limit = MIN(view->max_bytes, CODE_VALUE_MAX);
    if (view->budget)
        limit = text_fitting(value, view->budget / 2);
    if (value.size > limit) {
        value.size = limit - utf8_unfinished_tail(value.data, limit);
        strings_adopt(&outcome->notes,
                      xformat("The value was cut to %zu bytes. Print it to read it all.", limit));
    }
    utf8_append_repaired(&outcome->value, value.data, value.size);
    return text_weight(buffer_bytes(&outcome->value));
}

/* Of the lists in a result. */
static size_t weigh_lists(const struct outcome *outcome)
{
    const size_t entry_weight = 80;
    const struct strings *const lists[] = { &outcome->plots, &outcome->artifacts, &outcome->notes };
    size_t weight = 0;
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; i < lists[list]->count; i++)
            weight += entry_weight + text_weight(bytes_of(lists[list]->items[i]));
    for (size_t i = 0; i < outcome->blocked_count; i++)
        weight +=
            entry_weight + strlen(outcome->blocked[i].host) + strlen(outcome->blocked[i].reason);
    return weight;
}

static void explain_interpreter(struct outcome *outcome, uint64_t news)
{
    if (news & INTERPRETER_WAS_GONE)
        strings_add(&outcome->notes, "The interpreter had ended since the last call, so its state "
                                     "is gone: this code ran in a new one.");
    if (news & INTERPRETER_GONE)
        strings_add(&outcome->notes, "The interpreter ended or had to be killed, so its state is "
                                     "gone. Files remain, and the next call starts a new one.");
    if (news & INTERPRETER_INTERRUPTED)
        strings_add(&outcome->notes, "The code was interrupted. Its variables are kept.");
    if (news & INTERPRETER_QUEUED)
        strings_add(&outcome->notes,
                    outcome->status == JOB_RUNNING
                        ? "This code has not begun: the interpreter is busy with an earlier call."
                        : "This code never ran: the interpreter was busy with an earlier call.");
}

int outcome_read(struct outcome *outcome, const struct sandbox *sandbox,
                 const struct message *message, const struct output_view *view, struct error *err)
{
    uint64_t status = message_number(message, FIELD_STATUS);
    uint64_t limit = message_number(message, FIELD_LIMIT);
    if (message->type != JOB_OUTCOME || status > JOB_STOPPED || limit > LIMIT_DISK)
        return fail(err, EPROTO, "the sandbox sent an invalid outcome");
    outcome->status = (enum job_status)status;
    outcome->limit = (enum limit)limit;
    outcome->exit_code = (int)(message_number(message, FIELD_EXIT_CODE) & 0xff);
    outcome->signal = (int)(message_number(message, FIELD_SIGNAL) & 0x7f);
    outcome->age_ms = MIN(message_number(message, FIELD_AGE_MS), INT64_MAX);
    outcome->duration_ms = MIN(message_number(message, FIELD_DURATION_MS), outcome->age_ms);
    outcome->leftovers = message_number(message, FIELD_LEFTOVERS);
    outcome->used_network = message_number(message, FIELD_USED_NETWORK);
    if (message_has(message, FIELD_AWAITED) && !message_number(message, FIELD_AWAITED))
        strings_adopt(&outcome->notes, view->port
                                           ? xformat("Nothing listens on port %u.", view->port)
                                           : xstrdup("The text of `until` has not appeared."));
    if (outcome->exit_code == 128 + SIGSYS && sandbox->backend->traits.host_kernel)
        strings_add(&outcome->notes, "A 32-bit program ends like this, since the native backend "
                                     "runs only 64-bit ones. Docker and Podman run both.");
    const char *note = message_text(message, FIELD_NOTE);
    if (note)
        strings_adopt(&outcome->notes, xstrndup(note, 300));

    read_paths(message, FIELD_PLOT, &outcome->plots);
    read_paths(message, FIELD_ARTIFACT, &outcome->artifacts);
    explain_interpreter(outcome, message_number(message, FIELD_INTERPRETER));
    bool explained = findings_add_to_outcome(sandbox, outcome);
    if (outcome->limit && !explained)
        strings_adopt(&outcome->notes, explain_limit(outcome->limit, &sandbox->record.limits));
    size_t others = read_value(outcome, message, view) + weigh_lists(outcome);
    read_streams(outcome, message, view, view->budget - MIN(others, view->budget * 3 / 4));
    return 0;
}

/* A box that other machines use can outlast its keeper here. */
static bool still_runs(const struct sandbox *sandbox)
{
    struct error ignored;
    struct box_spec spec = sandbox_spec(sandbox);
    const struct backend *backend = sandbox->backend;
    scoped_json *record = NULL;
    return backend->shared && backend->shared->lookup(&spec, &record, &ignored) == 0 &&
           json_is_true(json_object_get(json_object_get(record, "box"), "running"));
}

void outcome_of_lost_box(struct outcome *outcome, const struct sandbox *sandbox,
                         uint64_t duration_ms)
{
    struct stop_note why = sandbox_why_stopped(sandbox);
    outcome->status = JOB_STOPPED;
    outcome->limit = why.limit <= LIMIT_DISK ? (enum limit)why.limit : LIMIT_NONE;
    outcome->exit_code = outcome->limit == LIMIT_TIME ? EXIT_TIMED_OUT : 128 + SIGKILL;
    outcome->duration_ms = duration_ms;
    strings_adopt(&outcome->notes,
                  xformat(still_runs(sandbox)
                              ? "This call lost touch with its job: %s. The sandbox is running, so "
                                "check the job to see what became of it."
                              : "Every process ended and this job's output was lost: %s. A sandbox "
                                "that still exists starts again on its next use.",
                          why.text));
}
