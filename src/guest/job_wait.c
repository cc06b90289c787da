/* Calls that wait on a job and then answer with its outcome. */
#include <signal.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/terminal.h"
#include "guest/job.h"
#include "guest/net/net.h"

#define LOOK_EVERY_MS 25
#define QUIET_MS 100
#define SEARCH_BLOCK (256 * KIB)
#define SEARCH_OVERLAP (8 * KIB) /* For a text that two writes share, escape sequences and all. */

enum wait_kind {
    WAIT_STARTED,  /* For the end. A caller that hangs up first cancels the job. */
    WAIT_CHECK,    /* For the end, or a full page of output. */
    WAIT_ANSWERED, /* For the end, or until it wants more input. */
    WAIT_STOPPED,  /* For the last process. */
};

struct waiter {
    struct job_listener listener;
    struct job *job;
    struct channel *channel;
    struct timer *timer, *looker;
    struct job_view view;
    enum wait_kind kind;
    bool eager; /* Any new output ends the wait. */

    /* Either replaces what `kind` waits for. */
    char *until;
    unsigned port;
    uint64_t searched[STREAM_COUNT];
    uint64_t typed_at[STREAM_COUNT]; /* Only a prompt after this asks for more. */
};

static void waiter_free(struct waiter *waiter)
{
    LIST_REMOVE(&waiter->listener, entry);
    timer_free(waiter->timer);
    timer_free(waiter->looker);
    channel_close(waiter->channel);
    free(waiter->until);
    free(waiter);
}

static void answer(void *user)
{
    struct waiter *waiter = user;
    bool whole = job_send_outcome(waiter->job, &waiter->view, waiter->channel);
    waiter->job->spent |= whole && waiter->kind == WAIT_STARTED;
    waiter_free(waiter);
}

static bool holds(const struct buffer *text, const char *wanted)
{
    return text->length && memmem(text->data, text->length, wanted, strlen(wanted));
}

static bool has_printed(struct waiter *waiter, int stream)
{
    const struct output *output = &waiter->job->streams[stream].output;
    for (uint64_t *searched = &waiter->searched[stream]; *searched < output->total;) {
        scoped_buffer block = { 0 }, shown = { 0 };
        uint64_t next = output_next_kept(output, *searched),
                 from = next - MIN(next, SEARCH_OVERLAP);
        from = output_next_kept(output, MAX(from, waiter->view.offset[stream]));
        output_read(output, from, SEARCH_BLOCK, &block);
        *searched = MAX(from + block.length, next + 1);
        if (waiter->job->input.terminal)
            terminal_render(&shown, buffer_bytes(&block));
        if (holds(&block, waiter->until) || holds(&shown, waiter->until))
            return true;
    }
    return false;
}

/* Whether the stream ends in a line that was begun after `from`, and not finished. */
static bool shows_prompt(const struct output *output, uint64_t from)
{
    scoped_buffer end = { 0 }, shown = { 0 };
    from = MAX(from, output->total - MIN(output->total, SEARCH_OVERLAP));
    output_read(output, output_next_kept(output, from), SEARCH_OVERLAP, &end);
    terminal_render(&shown, buffer_bytes(&end));
    return shown.length && shown.data[shown.length - 1] != '\n';
}

static bool reads_input(pid_t pid)
{
    scoped_free char *path = xformat("/proc/%d/syscall", pid);
    scoped_free char *reading = xformat("%d 0x0 ", SYS_read);
    scoped_buffer call = { 0 };
    return file_read(AT_FDCWD, path, KIB, &call) == 0 && text_starts(buffer_text(&call), reading);
}

/* A guess, which only ends a wait early. */
static bool wants_input(const struct waiter *waiter)
{
    const struct job *job = waiter->job;
    if (job->input.ending || job->input.waiting.length || clock_now_ms() - job->spoke_ms < QUIET_MS)
        return false;
    bool wants = false;
    for (int i = 0; i < STREAM_COUNT; i++)
        wants |= shows_prompt(&job->streams[i].output, waiter->typed_at[i]);
    scoped_census census;
    census_take(&census);
    for (const struct process *one = census.processes; one < census.processes + census.count;
         one++) {
        if (one->reaper != job->reaper)
            continue;
        if (one->state == 'R' || one->state == 'D')
            return false;
        wants = wants || reads_input(one->pid);
    }
    return wants;
}

static bool satisfied(struct waiter *waiter)
{
    const struct job *job = waiter->job;
    if (waiter->until && !waiter->view.awaited)
        waiter->view.awaited = has_printed(waiter, STREAM_OUT) || has_printed(waiter, STREAM_ERR);
    if (waiter->view.awaited)
        return true;
    /* What a command left in the background may still print the text, or listen. */
    if (job->status != JOB_RUNNING)
        return (waiter->kind != WAIT_STOPPED && !waiter->view.awaits) || !job->reaper ||
               job->interpreter;
    for (int i = 0; i < STREAM_COUNT && !waiter->view.awaits; i++)
        if (waiter->view.paged[i] &&
            job->streams[i].output.total >=
                waiter->view.offset[i] + (waiter->eager ? 1 : waiter->view.max_bytes))
            return true;
    return false;
}

static void on_change(void *user)
{
    struct waiter *waiter = user;
    if (channel_ended(waiter->channel)) {
        struct job *cancelled = waiter->kind == WAIT_STARTED ? waiter->job : NULL;
        waiter_free(waiter); /* First, since stopping can tell the job's listeners. */
        if (cancelled)
            job_stop(cancelled, LIMIT_NONE, 0);
    } else if (satisfied(waiter)) {
        answer(waiter);
    }
}

/* For what nothing gives notice of. */
static void look(void *user)
{
    struct waiter *waiter = user;
    bool guesses = waiter->kind == WAIT_ANSWERED && !waiter->view.awaits;
    if (waiter->port)
        waiter->view.awaited |= net_is_listening(waiter->job->guest->net, waiter->port);
    if (waiter->port || guesses)
        timer_start(waiter->looker, LOOK_EVERY_MS);
    if (guesses && wants_input(waiter))
        answer(waiter);
    else
        on_change(waiter);
}

static void job_wait(struct job *job, struct channel *channel, const struct message *request,
                     enum wait_kind kind)
{
    struct waiter *waiter = xalloc(sizeof *waiter);
    *waiter = (struct waiter){ .listener = { .changed = on_change, .user = waiter },
                               .job = job,
                               .channel = channel,
                               .timer = timer_new(job->guest->loop, answer, waiter),
                               .looker = timer_new(job->guest->loop, look, waiter),
                               .view = job_view_from(request),
                               .kind = kind,
                               .eager = message_number(request, FIELD_RAW),
                               .until = text_copy(message_text(request, FIELD_UNTIL)),
                               .port = (uint16_t)message_number(request, FIELD_PORT) };
    waiter->view.awaits = waiter->until || waiter->port;
    bool typed = message_bytes(request, FIELD_DATA).size || message_bytes(request, FIELD_KEYS).size;
    for (int i = 0; i < STREAM_COUNT; i++) {
        if (kind == WAIT_ANSWERED)
            waiter->view.offset[i] = job->streams[i].seen;
        waiter->searched[i] = waiter->view.offset[i];
        waiter->typed_at[i] = typed ? job->streams[i].output.total : 0;
    }
    LIST_INSERT_HEAD(&job->listeners, &waiter->listener, entry);
    channel_bind(channel, on_change, waiter);
    uint64_t wait_ms = message_number(request, FIELD_WAIT_MS);
    if (!wait_ms && !waiter->view.awaits) {
        answer(waiter);
        return;
    }
    timer_start(waiter->timer, wait_ms);
    look(waiter);
}

void job_wait_for_end(struct job *job, struct channel *channel, const struct message *request)
{
    job_wait(job, channel, request, WAIT_STARTED);
}

static struct job *requested_job(struct guest *guest, const struct message *request,
                                 struct error *err)
{
    const char *id = message_text(request, FIELD_JOB);
    struct job *job = job_find(guest, id);
    if (!job)
        error_set(err, ENOENT,
                  "this sandbox has no job '%.80s'. Jobs end when their sandbox stops or restarts, "
                  "and only the most recent ended ones are remembered",
                  id ? id : "");
    return job;
}

int job_call_check(struct guest *guest, struct channel *channel, const struct message *request,
                   struct error *err)
{
    struct job *job = requested_job(guest, request, err);
    if (!job)
        return error_result(err);
    job_wait(job, channel, request, WAIT_CHECK);
    return 0;
}

int job_call_stop(struct guest *guest, struct channel *channel, const struct message *request,
                  struct error *err)
{
    struct job *job = requested_job(guest, request, err);
    if (!job)
        return error_result(err);
    if (message_number(request, FIELD_CLOSE))
        job_kill(job, LIMIT_NONE, 0);
    else
        job_stop(job, LIMIT_NONE, JOB_TERM_GRACE_MS);
    job_wait(job, channel, request, WAIT_STOPPED);
    return 0;
}

/* A pipe has no keys, but three of them have a plain meaning there. */
static void press_without_terminal(struct job *job, char key)
{
    if (key == '\r')
        input_write(&job->input, bytes_of("\n"));
    else if (key == '\003')
        job_signal(job, SIGINT);
    else
        input_end(&job->input);
}

static int give_input(struct job *job, struct bytes text, struct bytes keys, bool raw,
                      struct error *err)
{
    if (job->input.fd < 0 || job->input.ending || job->attached)
        return fail(err, EINVAL, "job '%s' %s", job->id,
                    job->status != JOB_RUNNING
                        ? "has ended, so it takes no input"
                        : "has no open input; start it with sandbox_start, and terminal or input");
    for (size_t i = 0; i < keys.size && !job->input.terminal; i++)
        if (!keys.data[i] || !strchr("\r\003\004", keys.data[i]))
            return fail(err, EINVAL,
                        "job '%s' has no terminal, so its only keys are Enter, ctrl+c and ctrl+d",
                        job->id);
    if (raw && job->input.waiting.length + text.size <= JOB_TYPED_MAX)
        input_write(&job->input, text);
    else if (input_type(&job->input, text, err) < 0)
        return error_result(err);
    if (job->input.terminal)
        input_press(&job->input, keys);
    for (size_t i = 0; i < keys.size && !job->input.terminal; i++)
        press_without_terminal(job, keys.data[i]);
    job->spoke_ms = clock_now_ms();
    return 0;
}

int job_call_input(struct guest *guest, struct channel *channel, const struct message *request,
                   struct error *err)
{
    struct bytes text = message_bytes(request, FIELD_DATA),
                 keys = message_bytes(request, FIELD_KEYS);
    struct job *job = requested_job(guest, request, err);
    if (!job || ((text.size || keys.size) &&
                 give_input(job, text, keys, message_number(request, FIELD_RAW), err) < 0))
        return error_result(err);
    if (message_has(request, FIELD_ROWS))
        job_resize(job, request);
    if (message_number(request, FIELD_CLOSE) && !job->attached)
        input_end(&job->input);
    job_wait(job, channel, request, WAIT_ANSWERED);
    return 0;
}
