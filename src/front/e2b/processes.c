/* Commands and terminals. Each is an attached job with a thread of its own, so that it goes on when
 * its client leaves. Any number of requests can follow its output. */
#include <ctype.h>
#include <signal.h>

#include "base/base64.h"
#include "front/e2b/formats.h"
#include "front/e2b/routes.h"
#include "sandbox/jobs.h"

#define REMEMBERED_MS (30 * SECOND_MS) /* After its end. */
#define BACKLOG_MAX MIB                /* Of a follower's output, and of a job's input. */
#define KILL_PATIENCE_MS (2 * SECOND_MS)

struct follower {
    LIST_ENTRY(follower) entry;
    struct buffer frames;
};

/* All under its lease's lock. */
struct command {
    LIST_ENTRY(command) entry;
    struct lease *lease;
    struct sandbox sandbox;
    struct attached job;
    json_t *description;
    bool has_terminal;
    size_t users;
    LIST_HEAD(, follower) followers;
    uint64_t ended_ms; /* 0 while it runs. Then it has one of these two: */
    json_t *ending;
    struct error failure;
};

static void command_free(struct command *command)
{
    LIST_REMOVE(command, entry);
    json_decref(command->description);
    json_decref(command->ending);
    free(command);
}

void commands_forget(struct lease *lease)
{
    for (struct command *next, *command = LIST_FIRST(&lease->commands); command; command = next) {
        next = LIST_NEXT(command, entry);
        if (!command->users && (lease->gone || clock_now_ms() > command->ended_ms + REMEMBERED_MS))
            command_free(command);
    }
}

static void pause_briefly(struct lease *lease)
{
    condition_wait(&lease->changed, &lease->lock, E2B_LOOK_MS);
}

static json_t *event(const char *name, json_t *fields)
{
    return json_pack("{s:{s:o}}", "event", name, fields);
}

/* In Go's words, which the SDKs show. */
static json_t *describe_end(const struct outcome *outcome)
{
    scoped_buffer status = { 0 }, problem = { 0 };
    if (outcome->signal) {
        buffer_printf(&status, "signal: %s", strsignal(outcome->signal));
        status.data[strlen("signal: ")] =
            (char)tolower((unsigned char)status.data[strlen("signal: ")]);
    } else {
        buffer_printf(&status, "exit status %d", outcome->exit_code);
    }
    buffer_append_text(&problem, buffer_text(&status));
    outcome_explain(outcome, &problem);
    return json_pack("{s:i, s:b, s:s, s:o*}", "exitCode", outcome->signal ? -1 : outcome->exit_code,
                     "exited", !outcome->signal, "status", status.data, "error",
                     outcome->exit_code ? json_text(buffer_text(&problem)) : NULL);
}

static void pass_on(struct command *command, const struct attached_news *news)
{
    scoped_buffer text = { 0 }, frame = { 0 };
    struct follower *follower;
    base64_encode(&text, news->output.data, news->output.size);
    scoped_json *message =
        event("data", json_pack("{s:s}", command->has_terminal ? "pty" : stream_names[news->stream],
                                buffer_text(&text)));
    frame_write(&frame, FRAME_MESSAGE, message);
    LIST_FOREACH (follower, &command->followers, entry)
        buffer_append(&follower->frames, frame.data, frame.length);
}

static bool has_backlog(const struct command *command)
{
    const struct follower *follower;
    LIST_FOREACH (follower, &command->followers, entry)
        if (follower->frames.length > BACKLOG_MAX)
            return true;
    return false;
}

/* 1 while it runs. */
static int take_news(struct command *command, struct error *err)
{
    scoped_outcome outcome = { 0 };
    scoped_buffer why = { 0 };
    struct attached_news news;
    LOCKED(&command->lease->lock);
    while (command->job.pid && has_backlog(command))
        pause_briefly(command->lease);
    pthread_cond_broadcast(&command->lease->changed);
    if (attached_next(&command->job, &news, &outcome, err) < 0)
        return error_result(err);
    if (news.kind == ATTACHED_OUTPUT)
        pass_on(command, &news);
    if (news.kind == ATTACHED_NOTHING || news.kind == ATTACHED_OUTPUT)
        return command->job.pid || !has_backlog(command)
                   ? 1
                   : fail(err, EPROTO, "the sandbox did not say which process it started");
    outcome_explain(&outcome, &why);
    if (news.kind == ATTACHED_LOST || !command->job.pid)
        return fail(err, ECONNRESET, "the command was lost%s", buffer_text(&why));
    if (outcome.limit == LIMIT_TIME)
        return fail(err, ETIMEDOUT, "the command was stopped at its timeout");
    command->ending = describe_end(&outcome);
    return 0;
}

static void finish(struct command *command, const struct error *failure)
{
    LOCKED(&command->lease->lock);
    if (failure)
        command->failure = *failure;
    if (failure && failure->code == ENOENT && !failure->reason) /* Of its directory. */
        command->failure.code = EINVAL;
    attached_fini(&command->job);
    sandbox_fini(&command->sandbox);
    command->ended_ms = clock_now_ms();
    command->users--;
    pthread_cond_broadcast(&command->lease->changed);
}

static void attend(void *user)
{
    struct command *command = user;
    scoped_lease *lease = command->lease;
    struct error err;
    int result;
    while ((result = attached_await(&command->job, &err)) == 0 &&
           (result = take_news(command, &err)) > 0)
        continue;
    finish(command, result < 0 ? &err : NULL);
}

/* These two are called with the lock held. This one lets go of it to write. */
static int relay(struct e2b_call *call, struct command *command, struct follower *follower,
                 struct error *err)
{
    bool announced = false, over = false;
    for (uint64_t wrote_ms = clock_now_ms(); !over;) {
        scoped_buffer frames = { 0 };
        scoped_json *first =
            !announced && command->job.pid
                ? event("start", json_pack("{s:I}", "pid", (json_int_t)command->job.pid))
                : NULL;
        over = command->ended_ms;
        if (first)
            frame_write(&frames, FRAME_MESSAGE, first);
        if ((announced |= !!first)) {
            buffer_append(&frames, follower->frames.data, follower->frames.length);
            if (follower->frames.length > BACKLOG_MAX)
                pthread_cond_broadcast(&call->lease->changed);
            follower->frames.length = 0;
        }
        scoped_json *last = command->ending && !call->lease->gone
                                ? event("end", json_deep_copy(command->ending))
                            : announced && clock_now_ms() > wrote_ms + E2B_KEEPALIVE_MS
                                ? event("keepalive", json_object())
                                : NULL;
        over |= !!command->ending;
        if (last)
            frame_write(&frames, FRAME_MESSAGE, last);
        if (fd_is_readable(call->caller.cancel_fd))
            return fail_cancelled(err);
        if (!frames.length) {
            if (!over)
                pause_briefly(call->lease);
            continue;
        }
        pthread_mutex_unlock(&call->lease->lock);
        int result = call_send_frames(call, buffer_bytes(&frames), err);
        pthread_mutex_lock(&call->lease->lock);
        if (result < 0)
            return result;
        wrote_ms = clock_now_ms();
    }
    if (command->ending && !call->lease->gone)
        return 0;
    *err = command->failure;
    return error_result(err);
}

static int follow(struct e2b_call *call, struct command *command, struct error *err)
{
    struct follower follower = { 0 };
    LIST_INSERT_HEAD(&command->followers, &follower, entry);
    command->users++;
    int result = relay(call, command, &follower, err);
    json_put(call->audit, "exit_code",
             json_deep_copy(json_object_get(command->ending, "exitCode")));
    command->users--;
    LIST_REMOVE(&follower, entry);
    buffer_fini(&follower.frames);
    pthread_cond_broadcast(&call->lease->changed);
    return result;
}

static struct terminal_size read_size(const json_t *body)
{
    const json_t *size = json_object_get(json_object_get(body, "pty"), "size");
    return (
        struct terminal_size){ (unsigned short)json_integer_value(json_object_get(size, "rows")),
                               (unsigned short)json_integer_value(json_object_get(size, "cols")) };
}

static int read_arguments(const json_t *config, struct strings *args, struct error *err)
{
    const json_t *list = json_object_get(config, "args");
    for (size_t i = 0; i <= json_array_size(list); i++) {
        const char *word =
            i ? json_string_value(json_array_get(list, i - 1)) : json_member_text(config, "cmd");
        if (!word)
            return fail(err, EINVAL, "a process needs a cmd, and its args must be strings");
        strings_add(args, word);
    }
    return 0;
}

static int launch(struct e2b_call *call, struct command *command, struct error *err)
{
    json_t *config = json_object_get(call->body, "process");
    const char *timeout = call_header(call, "connect-timeout-ms");
    const struct terminal_size size = read_size(call->body);
    scoped_strings args = { 0 }, env = { 0 };
    scoped_free char *directory = call_path(call, json_member_text(config, "cwd"));
    if (read_arguments(config, &args, err) < 0 ||
        variables_read(json_object_get(config, "envs"), &env, err) < 0)
        return error_result(err);
    scoped_free char *words = strings_join(&args, " ");
    const struct job_request request = { .args = &args,
                                         .directory = directory,
                                         .env = &env,
                                         .user = call->sandbox.acts_as,
                                         .timeout_ms = timeout ? strtoull(timeout, NULL, 10) : 0,
                                         .tells_pid = true };
    command->has_terminal = json_is_object(json_object_get(call->body, "pty"));
    command->description = json_pack("{s:o, s:s*}", "config", json_deep_copy(config), "tag",
                                     json_member_text(call->body, "tag"));
    if (call_log_text(call, "args", words, &env, err) < 0 ||
        attached_start(&command->job, &command->sandbox, &request,
                       command->has_terminal ? &size : NULL, err) < 0)
        return error_result(err);
    if (!command->has_terminal && json_is_false(json_object_get(call->body, "stdin")))
        attached_end_input(&command->job);
    return 0;
}

int processes_start(struct e2b_call *call, struct error *err)
{
    struct lease *lease = call->lease;
    struct command *command = xalloc(sizeof *command);
    *command = (struct command){ .lease = lease, SANDBOX_CLOSED, ATTACHED_NONE, .users = 1 };
    int result = lease_open(lease, &lease->caller, &command->sandbox, err) < 0
                     ? error_result(err)
                     : launch(call, command, err);
    LOCKED(&lease->lock);
    commands_forget(lease);
    LIST_INSERT_HEAD(&lease->commands, command, entry);
    if (result == 0 && (result = api_spawn(call->api, attend, command, err)) == 0) {
        lease_hold(lease); /* For that thread, which cannot end while we have the lock. */
        return follow(call, command, err);
    }
    attached_fini(&command->job);
    sandbox_fini(&command->sandbox);
    command_free(command);
    return result;
}

static struct command *find(const struct e2b_call *call, const json_t *request, bool running,
                            struct error *err)
{
    const json_t *selector = json_object_get(request, "process"),
                 *tag = json_object_get(selector, "tag");
    json_int_t pid = json_integer_value(json_object_get(selector, "pid"));
    struct command *command;
    commands_forget(call->lease);
    LIST_FOREACH (command, &call->lease->commands, entry)
        if (command->job.pid && (!running || !(command->ended_ms || command->ending)) &&
            (tag ? json_equal(tag, json_object_get(command->description, "tag"))
                 : command->job.pid == pid))
            return command;
    error_set(err, ENOENT, "no process that was started through this API has that pid or tag");
    return NULL;
}

int processes_connect(struct e2b_call *call, struct error *err)
{
    LOCKED(&call->lease->lock);
    struct command *command = find(call, call->body, false, err);
    return command ? follow(call, command, err) : error_result(err);
}

int processes_list(struct e2b_call *call, struct error *err)
{
    (void)err;
    const struct command *command;
    json_t *list = json_array();
    LOCKED(&call->lease->lock);
    LIST_FOREACH (command, &call->lease->commands, entry)
        if (command->job.pid && !command->ended_ms && !command->ending) {
            json_array_insert_new(list, 0, json_deep_copy(command->description));
            json_put_number(json_array_get(list, 0), "pid", command->job.pid);
        }
    call->reply = json_pack("{s:o}", "processes", list);
    return 0;
}

static int give_input(struct e2b_call *call, const json_t *request, const json_t *input,
                      struct error *err)
{
    const char *text = json_member_text(input, json_object_get(input, "pty") ? "pty" : "stdin");
    scoped_buffer data = { 0 };
    struct command *command;
    if (text && !base64_decode(&data, text, strlen(text)))
        return fail(err, EINVAL, "the input is not base64");
    LOCKED(&call->lease->lock);
    while ((command = find(call, request, true, err)) && command->job.input.length > BACKLOG_MAX) {
        if (fd_is_readable(call->caller.cancel_fd))
            return fail_cancelled(err);
        pause_briefly(call->lease);
    }
    if (!command)
        return error_result(err);
    if (command->job.input_ending)
        return fail(err, EPIPE, "the command's stdin is not open; start it with stdin: true");
    attached_write(&command->job, buffer_bytes(&data));
    return 0;
}

int processes_send_input(struct e2b_call *call, struct error *err)
{
    return give_input(call, call->body, json_object_get(call->body, "input"), err);
}

int processes_stream_input(struct e2b_call *call, struct error *err)
{
    scoped_json *start = json_incref(json_object_get(call->body, "start"));
    int more;
    while ((more = call_read_frame(call, err)) > 0) {
        const json_t *data = json_object_get(call->body, "data");
        if (data && give_input(call, start, json_object_get(data, "input"), err) < 0)
            return error_result(err);
    }
    return more < 0 ? more : call_send(call, json_object(), err);
}

int processes_close_input(struct e2b_call *call, struct error *err)
{
    LOCKED(&call->lease->lock);
    struct command *command = find(call, call->body, true, err);
    if (command)
        attached_end_input(&command->job);
    return command ? 0 : error_result(err);
}

int processes_resize(struct e2b_call *call, struct error *err)
{
    LOCKED(&call->lease->lock);
    struct command *command = find(call, call->body, true, err);
    if (command)
        attached_resize(&command->job, read_size(call->body));
    return command ? 0 : error_result(err);
}

int processes_signal(struct e2b_call *call, struct error *err)
{
    const char *name = json_member_text(call->body, "signal");
    int index = name ? text_index(WORDS("SIGNAL_SIGTERM", "SIGNAL_SIGKILL"), name) : -1;
    if (index < 0)
        return fail(err, EINVAL, "signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    LOCKED(&call->lease->lock);
    struct command *command = find(call, call->body, true, err);
    if (!command)
        return error_result(err);
    attached_signal(&command->job, index ? SIGKILL : SIGTERM);
    for (uint64_t end_ms = clock_now_ms() + KILL_PATIENCE_MS;
         index && clock_now_ms() < end_ms && find(call, call->body, true, err);)
        pause_briefly(call->lease);
    return 0;
}
