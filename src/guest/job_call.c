/* The request that starts a job. It is followed by the raw bytes of its script and then of its
 * input. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "guest/interpreter.h"
#include "guest/job.h"
#include "guest/net/trust.h"
#include "guest/workload.h"

/* The kernel refuses a single argument over 128 KiB, so longer scripts travel as a file. */
#define INLINE_SCRIPT_MAX (100 * KIB)

struct start {
    struct guest *guest;
    struct channel *channel;
    struct buffer fields; /* Our copy of the request. */
    struct message request;
    uint64_t script_left, input_left;
    struct buffer script, typed;
    int script_fd, input_fd;
    int feed_fd; /* The writing end of an input that stays open. */
    struct job_plan plan;
    struct user user;
};

static void start_free(struct start *start)
{
    buffer_fini(&start->fields);
    buffer_fini(&start->script);
    buffer_fini(&start->typed);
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

static int open_streams(struct start *start, bool keeps_input)
{
    if (start->plan.spawn.terminal)
        return open_terminal(start);
    for (int i = 0; i < STREAM_COUNT; i++)
        if (fd_pipe(&start->plan.output_fds[i], &start->plan.spawn.fds[1 + i]) < 0)
            return -1;
    if (keeps_input)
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
        job->command = xformat("%.*s", (int)WATCH_WHOLE_COMMAND_MAX, text ? text : "sh");
    else
        job->command =
            xformat("[%.20s] %.*s", program ? program : "code", (int)WATCH_WHOLE_COMMAND_MAX,
                    for_interpreter(&start->request) ? buffer_text(&start->script) : "...");
}

static int call_interpreter(struct start *start, struct strings *argv, struct strings *env,
                            struct error *err)
{
    if (job_make_room(start->guest, err) < 0)
        return error_result(err);
    struct job *job = job_new(start->guest, start->plan.id, start->plan.timeout_ms);
    label_job(job, start, argv);
    artifacts_find_outputs(&job->artifacts, start->plan.outputs_since, start->user.account.home);
    control_report_jobs(start->guest, NULL);
    const char *name = message_text(&start->request, FIELD_INTERPRETER_NAME);
    bool live = message_number(&start->request, FIELD_CODE_MODE) == CODE_LIVE;
    interpreter_call(job, argv, env, (struct bytes){ start->script.data, start->script.length },
                     !live  ? NULL
                     : name ? name
                            : argv->items[0]);
    if (message_number(&start->request, FIELD_ACKNOWLEDGE)) {
        scoped_buffer queued = { 0 };
        message_begin(&queued, MESSAGE_OK);
        channel_send(start->channel, &queued);
    }
    job_wait_for_end(job, start->channel, &start->request);
    return 0;
}

static int follow(struct start *start, struct job *job, bool attached, struct error *err)
{
    if (start->feed_fd >= 0)
        input_open(&job->input, job->guest->loop, fd_move(&start->feed_fd),
                   start->plan.spawn.terminal);
    job->input.raw = message_number(&start->request, FIELD_RAW);
    if (attached) {
        job_serve_attached(job, start->channel);
        return 0;
    }
    if (input_type(&job->input, buffer_bytes(&start->typed), err) < 0) {
        job_stop(job, LIMIT_NONE, 0);
        return error_result(err);
    }
    if (!message_number(&start->request, FIELD_KEEP_INPUT))
        input_end(&job->input);
    job_wait_for_end(job, start->channel, &start->request);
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
        job_wait_for_end(job, start->channel, request);
        return 0;
    }
    scoped_strings argv = { 0 }, env = { 0 };
    message_list(request, FIELD_ARG, &argv);
    message_list(request, FIELD_ENV, &env);
    workload_inherit_environment(&env);
    trust_prepare(&env);
    const char *required = message_text(request, FIELD_REQUIRES);
    if (required && check_program(required, &env, err) < 0)
        return error_result(err);
    if (message_number(request, FIELD_FIND_OUTPUTS))
        clock_gettime(CLOCK_REALTIME_COARSE, &start->plan.outputs_since); /* Files' own clock. */
    plan->makes_artifacts = message_number(request, FIELD_CODE_MODE) != CODE_NONE;
    if (plan->makes_artifacts)
        strings_adopt(&env, xformat("CUBBY_ARTIFACTS=" ARTIFACTS_FOLDER "/%s", plan->id));
    plan->spawn.shell = !argv.count;
    if (plan->spawn.shell)
        build_shell_arguments(start, &argv);
    plan->spawn.argv = argv.items;
    plan->spawn.env = env.items;
    plan->spawn.user = &start->user;
    start->user = (struct user){ start->guest->config.user, .ours = true };
    if (message_has(request, FIELD_USER) &&
        !account_parse(message_text(request, FIELD_USER), &start->user.account))
        return fail(err, EPROTO, "the job's user is not valid");
    mkdir(WORKSPACE, 0755); /* An earlier command may have removed it. */
    /* Its reaper makes the user's home. */
    const char *in_home = path_beneath(plan->spawn.directory, start->user.account.home);
    if ((!in_home || *in_home) && check_directory(plan->spawn.directory, err) < 0)
        return error_result(err);
    if (for_interpreter(request))
        return call_interpreter(start, &argv, &env, err);
    if (open_streams(start, attached || message_number(request, FIELD_KEEP_INPUT)) < 0)
        return fail(err, errno, "cannot open the command's streams: %m");
    plan->home = start->user.account.home;
    plan->spawn.fds[0] = start->input_fd;
    plan->spawn.fds[3] = start->script_fd;
    if (!(job = job_start(start->guest, plan, err)))
        return error_result(err);
    label_job(job, start, &argv);
    return follow(start, job, attached, err);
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
        upload(start->channel, &start->input_left, start->input_fd,
               start->plan.spawn.terminal ? &start->typed : &start->script) < 0)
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
    bool terminal = message_has(request, FIELD_ROWS);
    if (terminal && message_number(request, FIELD_INPUT_SIZE) > JOB_TYPED_MAX)
        return fail(err, E2BIG, "a terminal takes at most 1 MiB of stdin; put it in a file");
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
    start->plan.spawn.terminal = terminal;
    start->plan.spawn.tells_pid = message_has(request, FIELD_PID);
    start->plan.timeout_ms = message_number(request, FIELD_TIMEOUT_MS);
    if ((start->script_left > INLINE_SCRIPT_MAX && (start->script_fd = spool_open()) < 0) ||
        (start->input_left && !for_interpreter(request) && !terminal &&
         (start->input_fd = spool_open()) < 0)) {
        start_free(start);
        return fail(err, errno, "cannot store the command and its input: %m");
    }
    channel_bind(channel, on_upload, start);
    on_upload(start);
    return 0;
}
