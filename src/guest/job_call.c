/* A call that waits on a job and then answers with its outcome. */
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "guest/census.h"
#include "guest/interpreter.h"
#include "guest/job.h"
#include "guest/workload.h"

enum job_wait_kind {
    JOB_WAIT_STARTED, /* For the end. A caller that hangs up first cancels the job. */
    JOB_WAIT_CHECK,   /* For the end, or a full page of output. */
    JOB_WAIT_STOPPED, /* For the last process. */
};

/* The requests that start, check and stop jobs. A start request is followed by the raw bytes of
 * its script and then of its input. */

/* The kernel refuses a single argument over 128 KiB, so longer scripts travel as a file. */
#define INLINE_SCRIPT_MAX (100 * KIB)

struct waiter {
    struct job_listener listener;
    struct job *job;
    struct channel *channel;
    struct timer *timer;
    struct job_view view;
    enum job_wait_kind kind;
};

static void waiter_free(struct waiter *waiter)
{
    LIST_REMOVE(&waiter->listener, entry);
    timer_free(waiter->timer);
    channel_close(waiter->channel);
    free(waiter);
}

static void answer(void *user)
{
    struct waiter *waiter = user;
    bool whole = job_send_outcome(waiter->job, &waiter->view, waiter->channel);
    waiter->job->spent |= whole && waiter->kind == JOB_WAIT_STARTED;
    waiter_free(waiter);
}

static bool satisfied(const struct waiter *waiter)
{
    const struct job *job = waiter->job;
    if (job->status != JOB_RUNNING)
        return waiter->kind != JOB_WAIT_STOPPED || !job->reaper || job->interpreter;
    for (int i = 0; i < STREAM_COUNT; i++)
        if (waiter->view.paged[i] &&
            job->streams[i].output.total >= waiter->view.offset[i] + waiter->view.max_bytes)
            return true;
    return false;
}

static void on_change(void *user)
{
    struct waiter *waiter = user;
    if (channel_ended(waiter->channel)) {
        if (waiter->kind == JOB_WAIT_STARTED)
            job_stop(waiter->job, LIMIT_NONE, 0);
        waiter_free(waiter);
    } else if (satisfied(waiter)) {
        answer(waiter);
    }
}

/* Takes the channel. Answers at the latest after the request's FIELD_WAIT_MS. */
static void job_wait(struct job *job, struct channel *channel, const struct message *request,
                     enum job_wait_kind kind)
{
    struct waiter *waiter = xalloc(sizeof *waiter);
    *waiter = (struct waiter){ .listener = { .changed = on_change, .user = waiter },
                               .job = job,
                               .channel = channel,
                               .timer = timer_new(job->guest->loop, answer, waiter),
                               .view = job_view_from(request),
                               .kind = kind };
    LIST_INSERT_HEAD(&job->listeners, &waiter->listener, entry);
    channel_bind(channel, on_change, waiter);
    uint64_t wait_ms = message_number(request, FIELD_WAIT_MS);
    if (!wait_ms) {
        answer(waiter);
        return;
    }
    timer_start(waiter->timer, wait_ms);
    on_change(waiter);
}

/* A job whose input and output stream over its channel, for the command line. */

struct attachment {
    struct job_listener listener;
    struct job *job;
    struct channel *channel;
    int input_fd;
    struct watch *input_watch;
    struct buffer input; /* The caller keeps this within JOB_INPUT_WINDOW. */
    bool input_ended, terminal;
};

static void close_input(struct attachment *attachment)
{
    watch_free(take(attachment->input_watch));
    fd_drop(&attachment->input_fd);
    buffer_fini(&attachment->input);
}

static void detach(struct attachment *attachment)
{
    job_attach(attachment->job, NULL);
    attachment->job->spent = true;
    LIST_REMOVE(&attachment->listener, entry);
    close_input(attachment);
    channel_close(attachment->channel);
    free(attachment);
}

static void feed_input(void *user, unsigned events)
{
    (void)events;
    struct attachment *attachment = user;
    struct buffer *input = &attachment->input;
    ssize_t taken = input->length ? write(attachment->input_fd, input->data, input->length) : 0;
    if (taken > 0) {
        scoped_buffer message = { 0 };
        message_begin(&message, JOB_INPUT_TAKEN);
        message_add_number(&message, FIELD_SIZE, (uint64_t)taken);
        channel_send(attachment->channel, &message);
        buffer_consume(input, (size_t)taken);
    }
    if ((taken < 0 && errno != EAGAIN) || (attachment->input_ended && !input->length))
        close_input(attachment);
    else
        watch_set(attachment->input_watch, input->length ? WATCH_WRITE : 0);
}

static void forward_signal(const struct job *job, int signal)
{
    scoped_census census;
    census_take(&census);
    if (job->reaper)
        census_signal(&census, job->reaper, signal);
}

static void handle_message(struct attachment *attachment, const struct message *message)
{
    if (message->type == JOB_INPUT && attachment->input_fd >= 0) {
        struct bytes data = message_bytes(message, FIELD_DATA);
        buffer_append(&attachment->input, data.data, data.size);
        attachment->input_ended |= !data.size;
        feed_input(attachment, WATCH_WRITE);
    } else if (message->type == JOB_SIGNAL) {
        forward_signal(attachment->job, (int)message_number(message, FIELD_SIGNAL));
    } else if (message->type == JOB_RESIZE && attachment->terminal) {
        struct winsize size = { .ws_row = (unsigned short)message_number(message, FIELD_ROWS),
                                .ws_col = (unsigned short)message_number(message, FIELD_COLUMNS) };
        ioctl(attachment->job->streams[STREAM_OUT].fd, TIOCSWINSZ, &size);
    }
}

static void on_channel(void *user)
{
    struct attachment *attachment = user;
    struct message message;
    int received;
    while ((received = channel_receive(attachment->channel, JOB_INPUT_WINDOW, &message)) > 0)
        handle_message(attachment, &message);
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
    if (attachment->job->status == JOB_RUNNING)
        return;
    job_send_outcome(attachment->job, &(struct job_view){ 0 }, attachment->channel);
    detach(attachment);
}

/* Streams a job over a channel until it ends. Takes the channel and `input_fd`. */
static void job_serve_attached(struct job *job, struct channel *channel, int input_fd,
                               bool terminal)
{
    struct attachment *attachment = xalloc(sizeof *attachment);
    *attachment = (struct attachment){
        .listener = { .changed = on_job, .user = attachment },
        .job = job,
        .channel = channel,
        .input_fd = input_fd,
        .input_watch = watch_new(job->guest->loop, input_fd, 0, feed_input, attachment),
        .terminal = terminal,
    };
    fd_set_nonblocking(input_fd);
    LIST_INSERT_HEAD(&job->listeners, &attachment->listener, entry);
    channel_bind(channel, on_channel, attachment);
    on_channel(attachment);
}

struct start {
    struct guest *guest;
    struct channel *channel;
    struct buffer fields; /* Our copy of the request. */
    struct message request;
    uint64_t script_left, input_left;
    struct buffer script;
    int script_fd, input_fd;
    int feed_fd; /* For an attached job: the writing end of its input. */
    struct job_plan plan;
    struct timespec outputs_since;
};

static void start_free(struct start *start)
{
    buffer_fini(&start->fields);
    buffer_fini(&start->script);
    fd_drop(&start->script_fd);
    fd_drop(&start->input_fd);
    fd_drop(&start->feed_fd);
    for (int i = 0; i < STREAM_COUNT; i++) {
        fd_drop(&start->plan.output_fds[i]);
        fd_drop(&start->plan.spawn.fds[1 + i]);
    }
    free(start);
}

static int open_terminal(struct start *start)
{
    struct winsize size = {
        .ws_row = (unsigned short)message_number(&start->request, FIELD_ROWS),
        .ws_col = (unsigned short)message_number(&start->request, FIELD_COLUMNS),
    };
    start->feed_fd = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (start->feed_fd < 0 || ioctl(start->feed_fd, TIOCSPTLCK, &(int){ 0 }) < 0 ||
        ioctl(start->feed_fd, TIOCSWINSZ, &size) < 0)
        return -1;
    start->input_fd = ioctl(start->feed_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    start->plan.output_fds[STREAM_OUT] = dup(start->feed_fd);
    for (int i = 0; i < STREAM_COUNT; i++)
        if ((start->plan.spawn.fds[1 + i] = dup(start->input_fd)) < 0)
            return -1;
    return start->plan.output_fds[STREAM_OUT];
}

static int open_streams(struct start *start, bool attached)
{
    if (start->plan.spawn.terminal)
        return open_terminal(start);
    for (int i = 0; i < STREAM_COUNT; i++)
        if (fd_pipe(&start->plan.output_fds[i], &start->plan.spawn.fds[1 + i]) < 0)
            return -1;
    if (attached)
        return fd_pipe(&start->input_fd, &start->feed_fd);
    if (start->input_fd >= 0)
        return (int)lseek(start->input_fd, 0, SEEK_SET);
    return start->input_fd = dup(workload_null());
}

static void build_shell_arguments(struct start *start, struct strings *argv)
{
    strings_add(argv, "sh");
    if (start->script_fd >= 0) {
        strings_add(argv, "/proc/self/fd/3");
    } else if (message_has(&start->request, FIELD_SCRIPT_SIZE)) {
        strings_add(argv, "-c");
        strings_add(argv, "--");
        strings_add(argv, buffer_text(&start->script));
    }
}

static int check_directory(const char *directory, struct error *err)
{
    struct stat found;
    if (stat(directory, &found) < 0)
        return fail(err, errno, "cannot use '%.300s' as the working directory: %m", directory);
    if (!S_ISDIR(found.st_mode))
        return fail(err, ENOTDIR, "the working directory '%.300s' is not a folder", directory);
    return 0;
}

static int check_program(const char *program, const struct strings *env, struct error *err)
{
    const char *path = strings_lookup(env, "PATH");
    scoped_strings folders = { 0 };
    strings_split(&folders, path ? path : "/bin:/usr/bin", ":");
    for (size_t i = 0; i < folders.count; i++) {
        scoped_free char *file = xformat("%s/%s", folders.items[i], program);
        if (access(file, X_OK) == 0)
            return 0;
    }
    return fail(err, ENOPKG, "this sandbox has no %.80s", program);
}

static bool for_interpreter(const struct message *request)
{
    return message_number(request, FIELD_CODE_MODE) >= CODE_ONCE;
}

/* For code, `script` holds the code if that goes to an interpreter. */
static void label_job(struct job *job, struct start *start, const struct strings *argv)
{
    const char *program = message_text(&start->request, FIELD_REQUIRES);
    scoped_free char *words = start->plan.spawn.shell ? NULL : strings_join(argv, " ");
    const char *text = start->script.length ? buffer_text(&start->script) : words;
    if (message_number(&start->request, FIELD_CODE_MODE) == CODE_NONE)
        snprintf(job->command, sizeof job->command, "%s", text ? text : "sh");
    else
        snprintf(job->command, sizeof job->command, "[%.20s] %s", program ? program : "code",
                 for_interpreter(&start->request) ? buffer_text(&start->script) : "...");
}

static int call_interpreter(struct start *start, struct strings *argv, struct strings *env,
                            struct error *err)
{
    if (job_make_room(start->guest, err) < 0)
        return error_result(err);
    struct job *job = job_new(start->guest, start->plan.id, start->plan.timeout_ms);
    label_job(job, start, argv);
    job->artifacts.outputs_since = start->outputs_since;
    control_report_jobs(start->guest, NULL);
    interpreter_call(job, argv, env, (struct bytes){ start->script.data, start->script.length },
                     message_number(&start->request, FIELD_CODE_MODE) == CODE_LIVE);
    if (message_number(&start->request, FIELD_ACKNOWLEDGE)) {
        scoped_buffer queued = { 0 };
        message_begin(&queued, MESSAGE_OK);
        channel_send(start->channel, &queued);
    }
    job_wait(job, start->channel, &start->request, JOB_WAIT_STARTED);
    return 0;
}

static int launch(struct start *start, struct error *err)
{
    const struct message *request = &start->request;
    struct job_plan *plan = &start->plan;
    bool attached = message_number(request, FIELD_ATTACH);
    /* A request that is repeated after a lost link finds its job and runs nothing twice. */
    struct job *job = job_find(start->guest, plan->id);
    if (job) {
        job_wait(job, start->channel, request, JOB_WAIT_STARTED);
        return 0;
    }
    scoped_strings argv = { 0 }, env = { 0 };
    message_list(request, FIELD_ARG, &argv);
    message_list(request, FIELD_ENV, &env);
    workload_inherit_environment(&env);
    const char *required = message_text(request, FIELD_REQUIRES);
    if (required && check_program(required, &env, err) < 0)
        return error_result(err);
    if (message_number(request, FIELD_FIND_OUTPUTS))
        clock_gettime(CLOCK_REALTIME_COARSE, &start->outputs_since); /* Files' own clock. */
    plan->makes_artifacts = message_number(request, FIELD_CODE_MODE) != CODE_NONE;
    if (plan->makes_artifacts)
        strings_adopt(&env, xformat("CUBBY_ARTIFACTS=" ARTIFACTS_FOLDER "/%s", plan->id));
    plan->spawn.shell = !argv.count;
    if (plan->spawn.shell)
        build_shell_arguments(start, &argv);
    plan->spawn.argv = argv.items;
    plan->spawn.env = env.items;
    plan->spawn.terminal = attached && message_has(request, FIELD_ROWS);
    mkdir(WORKSPACE, 0755); /* An earlier command may have removed it. */
    if (check_directory(plan->spawn.directory, err) < 0)
        return error_result(err);
    if (for_interpreter(request))
        return call_interpreter(start, &argv, &env, err);
    if (open_streams(start, attached) < 0)
        return fail(err, errno, "cannot open the command's streams: %m");
    plan->spawn.fds[0] = start->input_fd;
    plan->spawn.fds[3] = start->script_fd;
    if (!(job = job_start(start->guest, plan, err)))
        return error_result(err);
    label_job(job, start, &argv);
    job->artifacts.outputs_since = start->outputs_since;
    if (attached)
        job_serve_attached(job, start->channel, fd_move(&start->feed_fd), plan->spawn.terminal);
    else
        job_wait(job, start->channel, request, JOB_WAIT_STARTED);
    return 0;
}

/* Moves up to `*left` bytes from the channel to `fd`, or to `memory` if there is no file. */
static int upload(struct channel *channel, uint64_t *left, int fd, struct buffer *memory)
{
    struct bytes input = channel_input(channel);
    size_t size = MIN(input.size, *left);
    if (fd < 0)
        buffer_append(memory, input.data, size);
    else if (fd_write_all(fd, input.data, size) < 0)
        return -1;
    *left -= size;
    channel_consume(channel, size);
    return 0;
}

/* 1 while there is more to come. */
static int proceed(struct start *start, struct error *err)
{
    if (upload(start->channel, &start->script_left, start->script_fd, &start->script) < 0 ||
        upload(start->channel, &start->input_left, start->input_fd, &start->script) < 0)
        return fail(err, errno, "cannot store the command and its input: %m");
    if (channel_ended(start->channel))
        return fail_cancelled(err);
    return start->script_left || start->input_left ? 1 : launch(start, err);
}

static void on_upload(void *user)
{
    struct start *start = user;
    struct error err;
    int result = proceed(start, &err);
    if (result < 0)
        channel_fail(start->channel, &err);
    if (result <= 0)
        start_free(start);
}

int job_call_start(struct guest *guest, struct channel *channel, const struct message *request,
                   struct error *err)
{
    const char *id = message_text(request, FIELD_JOB);
    if (!id || strlen(id) > JOB_ID_MAX || !message_text(request, FIELD_DIRECTORY))
        return fail(err, EPROTO, "a start request lacks its job id or its directory");
    if (for_interpreter(request) && message_number(request, FIELD_INPUT_SIZE) > CODE_MAX)
        return fail(err, E2BIG, "the code is over 1 MiB");
    struct start *start = xalloc(sizeof *start);
    *start =
        (struct start){ .guest = guest,
                        .channel = channel,
                        .script_left = message_number(request, FIELD_SCRIPT_SIZE),
                        .input_left = message_number(request, FIELD_INPUT_SIZE),
                        .script_fd = -1,
                        .input_fd = -1,
                        .feed_fd = -1,
                        .plan = { .spawn.fds = { -1, -1, -1, -1 }, .output_fds = { -1, -1 } } };
    buffer_append(&start->fields, request->fields, request->size);
    start->request = (struct message){ request->type, start->fields.data, start->fields.length };
    start->plan.id = message_text(&start->request, FIELD_JOB);
    start->plan.spawn.directory = message_text(&start->request, FIELD_DIRECTORY);
    start->plan.timeout_ms = message_number(request, FIELD_TIMEOUT_MS);
    if ((start->script_left > INLINE_SCRIPT_MAX && (start->script_fd = spool_open()) < 0) ||
        (start->input_left && !for_interpreter(request) && (start->input_fd = spool_open()) < 0)) {
        start_free(start);
        return fail(err, errno, "cannot store the command and its input: %m");
    }
    channel_bind(channel, on_upload, start);
    on_upload(start);
    return 0;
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
    job_wait(job, channel, request, JOB_WAIT_CHECK);
    return 0;
}

int job_call_stop(struct guest *guest, struct channel *channel, const struct message *request,
                  struct error *err)
{
    struct job *job = requested_job(guest, request, err);
    if (!job)
        return error_result(err);
    job_stop(job, LIMIT_NONE, JOB_TERM_GRACE_MS);
    job_wait(job, channel, request, JOB_WAIT_STOPPED);
    return 0;
}
