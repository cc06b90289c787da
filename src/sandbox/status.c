#include "sandbox/status.h"

#include "base/clock.h"
#include "link/protocol.h"
#include "policy/policy.h"
#include "policy/registries.h"
#include "sandbox/asking.h"
#include "sandbox/outcome.h"

#define SURVEY_MS (4 * SECOND_MS)     /* For all of them together. */
#define LAST_CHANCE_MS 20             /* After that, for an answer that is already there. */
#define NUMBER_MAX ((1ULL << 53) - 1) /* What JavaScript holds exactly. */

static void put_number(json_t *object, const char *key, const struct message *message, uint8_t tag)
{
    json_put_number(object, key, MIN(message_number(message, tag), NUMBER_MAX));
}

static void put_text(json_t *object, const char *key, const struct message *message, uint8_t tag,
                     size_t max_bytes)
{
    const char *text = message_text(message, tag);
    scoped_free char *cut = xstrndup(text ? text : "", text ? strnlen(text, max_bytes) : 0);
    json_put(object, key, json_text(cut));
}

static json_t *read_rows(const struct message *reply, size_t limit,
                         json_t *(*describe)(const struct message *row))
{
    json_t *rows = json_array();
    struct bytes field;
    struct message row;
    size_t cursor = 0;
    while (json_array_size(rows) < limit && message_next(reply, FIELD_ROW, &cursor, &field))
        if (message_parse(field.data, field.size, &row) > 0)
            json_array_append_new(rows, describe(&row));
    return rows;
}

static json_t *describe_job(const struct message *row)
{
    uint64_t status = MIN(message_number(row, FIELD_STATUS), JOB_STOPPED);
    uint64_t limit = message_number(row, FIELD_LIMIT);
    json_t *job = json_pack("{s:s}", "status", job_status_names[status]);
    put_text(job, "job_id", row, FIELD_JOB, JOB_ID_MAX);
    put_text(job, "command", row, FIELD_TEXT, WATCH_WHOLE_COMMAND_MAX);
    json_put(job, "command_truncated", message_number(row, FIELD_TRUNCATED) ? json_true() : NULL);
    if (status != JOB_RUNNING)
        json_put_number(job, "exit_code", message_number(row, FIELD_EXIT_CODE) & 0xff);
    if (limit <= LIMIT_DISK)
        json_put(job, "limit", json_text(limit_name((enum limit)limit)));
    put_number(job, "age_ms", row, FIELD_AGE_MS);
    put_number(job, "duration_ms", row, FIELD_DURATION_MS);
    return job;
}

void status_read_guest(const struct message *reply, json_t *entry)
{
    json_t *usage = json_object();
    put_number(usage, "clock_ms", reply, FIELD_AGE_MS);
    put_number(usage, "cpu_ms", reply, FIELD_CPU_MS);
    put_number(usage, "memory_bytes", reply, FIELD_MEMORY_BYTES);
    put_number(usage, "processes", reply, FIELD_PROCESSES);
    put_number(usage, "jobs_running", reply, FIELD_COUNT);
    json_put(entry, "usage", usage);
    if (message_has(reply, FIELD_ROW))
        json_put(entry, "jobs", read_rows(reply, WATCH_JOBS_MAX, describe_job));
}

static json_t *describe_host(const struct message *row)
{
    struct ruling ruling = { .verdict = MIN(message_number(row, FIELD_VERDICT), VERDICT_COUNT) };
    const char *outcome = ruling.verdict == VERDICT_UNREACHABLE ? "unreachable" : "refused";
    json_t *host = json_pack("{s:s}", "outcome", ruling_allows(&ruling) ? "reached" : outcome);
    put_text(host, "host", row, FIELD_HOST, HOST_MAX);
    put_number(host, "port", row, FIELD_PORT);
    put_text(host, "reason", row, FIELD_TEXT, sizeof ruling.why);
    put_number(host, "count", row, FIELD_COUNT);
    put_number(host, "age_ms", row, FIELD_AGE_MS);
    return host;
}

void status_read_hosts(const struct message *reply, json_t *entry)
{
    json_put(entry, "hosts", read_rows(reply, 2 * (size_t)WATCH_HOSTS_MAX, describe_host));
    json_put(entry, "hosts_truncated", json_boolean(message_number(reply, FIELD_TRUNCATED)));
    scoped_strings open = { 0 };
    json_t *ports = json_array();
    message_list(reply, FIELD_OPEN_PORT, &open);
    for (size_t i = 0; i < MIN(open.count, NET_PUBLISHED_MAX); i++) {
        char *place = open.items[i], *port = strsep(&place, "=");
        struct endpoint at;
        if (place && endpoint_parse(bytes_of(place), 0, &at))
            json_array_append_new(ports,
                                  json_pack("{s:i, s:o}", "port", port_parse(bytes_of(port)), "url",
                                            json_format("http://%s", endpoint_text(&at, 0).text)));
    }
    json_put(entry, "published", ports);
}

static void describe_record(const struct record *record, json_t *entry)
{
    json_put_number(entry, "memory_limit_bytes", record->limits.memory_bytes);
    json_put_number(entry, "cpu_limit_millis", record->limits.cpu_millis);
    json_put_number(entry, "idle_timeout_seconds", record->idle_ms / SECOND_MS);
    json_put(entry, "screen", json_text(record->screen));
}

static void describe_network(const struct sandbox *sandbox, json_t *entry)
{
    const struct network_policy *policy = &sandbox->record.network;
    scoped_strings listed = { 0 }, awaiting = { 0 };
    registries_abbreviate(&policy->allow_hosts, &listed);
    asking_list(sandbox, &awaiting);
    json_put(entry, "policy",
             json_pack("{s:o, s:o, s:o, s:o, s:b}", "hosts", json_names(&listed), "private",
                       json_names(&policy->allow_private), "secrets", json_names(&policy->secrets),
                       "requests", json_names(&policy->requests), "downloads_only",
                       policy->download_hosts.count > 0));
    json_put(entry, "awaiting", json_names(&awaiting));
}

/* Sends the guest its question on `wire`, which stays closed if that fails. */
static void ask(const struct caller *caller, const char *id, bool focused, json_t *entry,
                struct wire *wire)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_buffer request = { 0 };
    struct message reply;
    struct error err;
    if (sandbox_open(caller, id, &sandbox, &err) < 0) {
        if (err.code == EPERM)
            json_put(entry, "problem", json_text(err.text));
        return;
    }
    if (focused)
        describe_network(&sandbox, entry);
    if (!store_is_running(sandbox.dir_fd))
        return;
    message_begin(&request, KEEPER_HOSTS);
    if (focused && sandbox_ask_running_keeper(&sandbox, &request, wire, &reply, &err) == 0)
        status_read_hosts(&reply, entry);
    message_begin(&request, GUEST_STATUS);
    message_add_number(&request, FIELD_ROW, focused);
    if (sandbox_ask_guest(&sandbox, NULL, &request, wire, &err) < 0) {
        wire_fini(wire);
        *wire = WIRE_CLOSED;
    }
}

static void collect(struct wire *wire, uint64_t deadline_ms, json_t *entry)
{
    struct message reply;
    struct error ignored;
    wire->patience_ms = deadline_ms - MIN(deadline_ms, clock_now_ms()) + LAST_CHANCE_MS;
    if (wire->fd >= 0 && wire_expect(wire, MESSAGE_OK, &reply, &ignored) == 0)
        status_read_guest(&reply, entry);
    wire_fini(wire);
}

json_t *status_jobs(struct sandbox *sandbox, const char *job_id, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, GUEST_STATUS);
    message_add_number(&request, FIELD_ROW, !job_id);
    message_add_text(&request, FIELD_JOB, job_id);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return NULL;
    return read_rows(&reply, WATCH_JOBS_MAX, describe_job);
}

int status_usage(struct sandbox *sandbox, json_t *entry, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_FINDINGS);
    message_add_number(&request, FIELD_SIZE, sandbox->record.limits.disk_bytes); /* So it counts. */
    if (sandbox_ask_keeper(sandbox, &request, &wire, &reply, err) < 0)
        return error_result(err);
    put_number(entry, "disk_bytes", &reply, FIELD_DISK_BYTES);
    message_begin(&request, GUEST_STATUS);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    status_read_guest(&reply, entry);
    return 0;
}

int status_survey(const struct caller *caller, const char *focus, json_t *result, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (sandbox_list(caller, &listing, err) < 0)
        return error_result(err);
    json_object_update_new(result, sandbox_listing_json(&listing));
    const json_t *entries = json_object_get(result, "sandboxes");
    scoped_free struct wire *wires = xrealloc(NULL, listing.count, sizeof *wires);
    uint64_t deadline_ms = clock_now_ms() + SURVEY_MS;
    /* Every guest is asked before any is awaited, so that a slow one holds up no other. */
    for (size_t i = 0; i < listing.count; i++) {
        const struct record *record = &listing.items[i].record;
        bool focused = focus && text_equal(record->id, focus);
        wires[i] = WIRE_CLOSED;
        if (listing.items[i].problem)
            continue;
        describe_record(record, json_array_get(entries, i));
        if (focused || clock_now_ms() < deadline_ms)
            ask(caller, record->id, focused, json_array_get(entries, i), &wires[i]);
    }
    for (size_t i = 0; i < listing.count; i++)
        collect(&wires[i], deadline_ms, json_array_get(entries, i));
    return 0;
}
