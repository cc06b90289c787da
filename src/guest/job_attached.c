/* A job whose input and output stream over its channel, for the command line. */

#include "guest/job.h"

struct attachment {
    struct job_listener listener;
    struct job *job;
    struct channel *channel;
};

static void detach(struct attachment *attachment)
{
    job_attach(attachment->job, NULL);
    attachment->job->spent = true;
    LIST_REMOVE(&attachment->listener, entry);
    input_close(&attachment->job->input);
    channel_close(attachment->channel);
    free(attachment);
}

/* With this the caller keeps what waits within JOB_INPUT_WINDOW. */
static void on_taken(void *channel, size_t size)
{
    scoped_buffer message = { 0 };
    message_begin(&message, JOB_INPUT_TAKEN);
    message_add_number(&message, FIELD_SIZE, size);
    channel_send(channel, &message);
}

static void handle_message(struct job *job, const struct message *message)
{
    struct bytes data = message_bytes(message, FIELD_DATA);
    if (message->type == JOB_INPUT && data.size) {
        input_write(&job->input, data);
    } else if (message->type == JOB_INPUT) {
        input_end(&job->input);
    } else if (message->type == JOB_SIGNAL) {
        job_signal(job, (int)message_number(message, FIELD_SIGNAL));
    } else if (message->type == JOB_RESIZE) {
        job_resize(job, message);
    }
}

static void on_channel(void *user)
{
    struct attachment *attachment = user;
    struct message message;
    int received;
    while ((received = channel_receive(attachment->channel, JOB_INPUT_WINDOW, &message)) > 0)
        handle_message(attachment->job, &message);
    if (received < 0 || channel_ended(attachment->channel)) {
        job_stop(attachment->job, LIMIT_NONE, 0);
        detach(attachment);
    } else {
        job_attach(attachment->job, attachment->channel);
    }
}

static void on_job(void *user)
{
    struct attachment *attachment = user;
    if (attachment->job->pid) {
        scoped_buffer message = { 0 };
        message_begin(&message, JOB_STARTED);
        message_add_number(&message, FIELD_PID, (uint64_t)attachment->job->pid);
        channel_send(attachment->channel, &message);
        attachment->job->pid = 0;
    }
    if (attachment->job->status == JOB_RUNNING)
        return;
    job_send_outcome(attachment->job, &(struct job_view){ 0 }, attachment->channel);
    detach(attachment);
}

void job_serve_attached(struct job *job, struct channel *channel)
{
    struct attachment *attachment = xalloc(sizeof *attachment);
    *attachment = (struct attachment){ { .changed = on_job, .user = attachment }, job, channel };
    job->input.taken = on_taken;
    job->input.user = channel;
    LIST_INSERT_HEAD(&job->listeners, &attachment->listener, entry);
    channel_bind(channel, on_channel, attachment);
    on_channel(attachment);
}
