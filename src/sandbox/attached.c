#include "sandbox/attached.h"

#define INPUT_BLOCK (64 * KIB)

int attached_start(struct attached *job, struct sandbox *sandbox, const struct job_request *request,
                   const struct terminal_size *terminal, struct error *err)
{
    *job = (struct attached){ sandbox, WIRE_CLOSED, .began_ms = clock_now_ms() };
    return jobs_attach(sandbox, request, terminal, &job->wire, err);
}

void attached_fini(struct attached *job)
{
    wire_fini(&job->wire);
    buffer_fini(&job->input);
}

/* If the job has just ended this fails, and its outcome is still there to read. */
static void send_quietly(const struct attached *job, const struct buffer *message)
{
    fd_write_all(job->wire.fd, message->data, message->length);
}

static void flush_input(struct attached *job)
{
    scoped_buffer message = { 0 };
    while (!job->input_ended && (job->input.length || job->input_ending) &&
           job->unacknowledged + INPUT_BLOCK <= JOB_INPUT_WINDOW) {
        size_t size = MIN(job->input.length, INPUT_BLOCK);
        message_begin(&message, JOB_INPUT);
        message_add_bytes(&message, FIELD_DATA, buffer_text(&job->input), size);
        send_quietly(job, &message);
        buffer_consume(&job->input, size);
        job->unacknowledged += size;
        job->input_ended = !size;
    }
}

void attached_write(struct attached *job, struct bytes data)
{
    buffer_append(&job->input, data.data, data.size);
    flush_input(job);
}

void attached_end_input(struct attached *job)
{
    job->input_ending = true;
    flush_input(job);
}

void attached_signal(struct attached *job, unsigned number)
{
    scoped_buffer message = { 0 };
    message_begin(&message, JOB_SIGNAL);
    message_add_number(&message, FIELD_SIGNAL, number);
    send_quietly(job, &message);
}

void attached_resize(struct attached *job, struct terminal_size size)
{
    scoped_buffer message = { 0 };
    message_begin(&message, JOB_RESIZE);
    message_add_number(&message, FIELD_ROWS, size.rows);
    message_add_number(&message, FIELD_COLUMNS, size.columns);
    send_quietly(job, &message);
}

int attached_fd(const struct attached *job)
{
    return job->wire.fd;
}

bool attached_has_news(struct attached *job)
{
    return wire_has_message(&job->wire);
}

int attached_check(const struct attached *job, struct error *err)
{
    return job->wire.check(job->wire.fd, err);
}

int attached_next(struct attached *job, struct attached_news *news, struct outcome *outcome,
                  struct error *err)
{
    struct message message;
    *news = (struct attached_news){ ATTACHED_NOTHING };
    if (wire_receive(&job->wire, &message, err) < 0) {
        if (err->reason != REASON_DISCONNECTED)
            return error_result(err);
        news->kind = ATTACHED_LOST;
        outcome_of_lost_box(outcome, job->sandbox, clock_now_ms() - job->began_ms);
    } else if (message.type == JOB_INPUT_TAKEN) {
        job->unacknowledged -= MIN(job->unacknowledged, message_number(&message, FIELD_SIZE));
        flush_input(job);
    } else if (message.type == JOB_OUTPUT) {
        bool is_out = message_number(&message, FIELD_STREAM) == STREAM_OUT;
        *news = (struct attached_news){ ATTACHED_OUTPUT, is_out ? STREAM_OUT : STREAM_ERR,
                                        message_bytes(&message, FIELD_DATA) };
    } else {
        news->kind = ATTACHED_ENDED;
        return outcome_read(outcome, job->sandbox, &message, &(struct output_view){ 0 }, err);
    }
    return 0;
}
