#include "sandbox/terminal.h"

#include "base/random.h"
#include "sandbox/status.h"

#define ID_PREFIX "terminal-"
#define PAGE_BYTES (256 * KIB)

int terminal_find(struct sandbox *sandbox, char **job_id, struct error *err)
{
    scoped_json *jobs = status_jobs(sandbox, NULL, err);
    *job_id = NULL;
    for (size_t i = 0; i < json_array_size(jobs) && !*job_id; i++) {
        const json_t *job = json_array_get(jobs, i);
        if (text_starts(json_member_text(job, "job_id"), ID_PREFIX) &&
            text_equal(json_member_text(job, "status"), "running"))
            *job_id = xstrdup(json_member_text(job, "job_id"));
    }
    return jobs ? 0 : error_result(err);
}

int terminal_start(struct sandbox *sandbox, struct terminal_size size, uint64_t timeout_ms,
                   char **job_id, struct error *err)
{
    scoped_outcome outcome = { 0 };
    *job_id = random_name(ID_PREFIX, 8);
    const struct strings env = { (char *[]){ "PS1=\\w \\$ " }, 1 };
    const struct job_request request = { .env = &env,
                                         .timeout_ms = timeout_ms,
                                         .terminal = true,
                                         .emulator = &size,
                                         .keeps_input = true,
                                         .id = *job_id };
    return jobs_run(sandbox, &request, &(struct output_view){ 0 }, &outcome, err);
}

static int ask(struct sandbox *sandbox, const char *job_id, struct buffer *request,
               struct wire *wire, struct message *reply, struct error *err)
{
    message_add_text(request, FIELD_JOB, job_id);
    message_add_number(request, FIELD_RAW, true);
    return sandbox_ask_guest(sandbox, NULL, request, wire, err) < 0
               ? error_result(err)
               : wire_expect(wire, JOB_OUTCOME, reply, err);
}

int terminal_write(struct sandbox *sandbox, const char *job_id, struct bytes input,
                   struct terminal_size size, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, GUEST_JOB_INPUT);
    message_add_bytes(&request, FIELD_DATA, input.data, input.size);
    if (size.rows && size.columns) {
        message_add_number(&request, FIELD_ROWS, size.rows);
        message_add_number(&request, FIELD_COLUMNS, size.columns);
    }
    return ask(sandbox, job_id, &request, &wire, &reply, err);
}

int terminal_read(struct sandbox *sandbox, const char *job_id, uint64_t offset, uint64_t wait_ms,
                  struct terminal_output *output, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, GUEST_JOB_CHECK);
    output_view_add(&(struct output_view){ wait_ms, PAGE_BYTES, .paged = { true }, { offset } },
                    &request);
    if (ask(sandbox, job_id, &request, &wire, &reply, err) < 0)
        return error_result(err);
    struct bytes bytes = message_bytes(&reply, FIELD_STREAM_HEAD);
    buffer_append(&output->bytes, bytes.data, MIN(bytes.size, PAGE_BYTES));
    output->next_offset =
        MIN(message_number(&reply, FIELD_STREAM_OFFSET), 1ULL << 52) + output->bytes.length;
    output->total = MIN(message_number(&reply, FIELD_STREAM_TOTAL), 1ULL << 52);
    output->ended = message_number(&reply, FIELD_STATUS) != JOB_RUNNING;
    return 0;
}
