/* What a reply says of a job. */
#include "base/clock.h"
#include "base/terminal.h"
#include "base/utf8.h"
#include "guest/job.h"
#include "guest/net/net.h"

struct job_view job_view_from(const struct message *request)
{
    struct job_view view = { .max_bytes =
                                 MIN(message_number(request, FIELD_MAX_BYTES), JOB_REPLY_MAX),
                             .looks = message_number(request, FIELD_LOOK),
                             .collapses = message_number(request, FIELD_COLLAPSE) };
    for (int i = 0; i < STREAM_COUNT; i++) {
        view.paged[i] = message_has(request, FIELD_STREAM_OFFSET + i);
        view.offset[i] = message_number(request, FIELD_STREAM_OFFSET + i);
    }
    return view;
}

/* True if nothing was left out. */
static bool add_stream(struct buffer *message, struct job *job, int index,
                       const struct job_view *view)
{
    struct job_stream *stream = &job->streams[index];
    const struct output *output = &stream->output;
    scoped_buffer head = { 0 }, tail = { 0 };
    uint64_t offset = output_next_kept(output, view->offset[index]), size = output->total - offset;
    bool cut = !view->paged[index] && size > view->max_bytes;
    output_read(output, offset, cut ? view->max_bytes / 2 : view->max_bytes, &head);
    if (!view->paged[index] && head.length < size) {
        uint64_t wanted = MIN(view->max_bytes, size) - head.length;
        output_read(output, output_next_kept(output, output->total - wanted), wanted, &tail);
    }
    if (cut && view->collapses && view->max_bytes < JOB_REPLY_MAX &&
        (memchr(buffer_text(&head), '\r', head.length) ||
         memchr(buffer_text(&tail), '\r', tail.length))) {
        struct job_view wide = *view;
        wide.max_bytes = JOB_REPLY_MAX;
        return add_stream(message, job, index, &wide);
    }
    message_add_number(message, FIELD_STREAM_OFFSET + index, offset);
    message_add_number(message, FIELD_STREAM_TOTAL + index, output->total);
    message_add_bytes(message, FIELD_STREAM_HEAD + index, head.data, head.length);
    message_add_bytes(message, FIELD_STREAM_TAIL + index, tail.data, tail.length);
    if (view->looks) {
        /* A character or a sequence that is still being written is left for the next look. */
        struct bytes last = buffer_bytes(tail.length ? &tail : &head);
        size_t unfinished = MAX(utf8_unfinished_tail(last.data, last.size),
                                job->input.terminal ? terminal_unfinished_tail(last) : 0);
        uint64_t end = tail.length ? output->total : offset + head.length;
        stream->seen = MAX(stream->seen, end - (stream->fd < 0 ? 0 : unfinished));
    }
    return head.length == output->total;
}

bool job_send_outcome(struct job *job, const struct job_view *view, struct channel *channel)
{
    uint64_t now_ms = clock_now_ms();
    bool running = job->status == JOB_RUNNING;
    bool leftovers =
        !job->interpreter && (job->streams[STREAM_OUT].fd >= 0 || job->streams[STREAM_ERR].fd >= 0);
    bool whole = !running && !leftovers;
    scoped_buffer message = { 0 };
    message_begin(&message, JOB_OUTCOME);
    message_add_number(&message, FIELD_STATUS, job->status);
    message_add_number(&message, FIELD_EXIT_CODE, (uint64_t)job->exit_code);
    message_add_number(&message, FIELD_SIGNAL, (uint64_t)job->signal);
    message_add_number(&message, FIELD_LIMIT, job->limit);
    message_add_number(&message, FIELD_AGE_MS, now_ms - job->started_ms);
    message_add_number(&message, FIELD_DURATION_MS,
                       (running ? now_ms : job->ended_ms) - job->started_ms);
    message_add_number(&message, FIELD_LEFTOVERS, !running && leftovers);
    message_add_number(&message, FIELD_USED_NETWORK,
                       net_activity(job->guest->net) != job->net_activity_before);
    message_add_text(&message, FIELD_NOTE,
                     !job->note && job->artifacts.more_outputs
                         ? "It wrote more files than artifacts lists; see sandbox_list_files."
                         : job->note);
    if (job->input.terminal)
        message_add_number(&message, FIELD_TERMINAL, true);
    if (view->awaits)
        message_add_number(&message, FIELD_AWAITED, view->awaited);
    message_add_number(&message, FIELD_INTERPRETER, job->interpreter_news);
    if (!running && job->value.length)
        message_add_bytes(&message, FIELD_VALUE, job->value.data, job->value.length);
    message_add_list(&message, FIELD_PLOT, &job->artifacts.plots);
    message_add_list(&message, FIELD_ARTIFACT, &job->artifacts.others);
    for (int i = 0; i < STREAM_COUNT; i++)
        whole &= add_stream(&message, job, i, view);
    channel_send(channel, &message);
    return whole;
}
