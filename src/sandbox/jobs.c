#include "sandbox/jobs.h"

#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/terminal.h"
#include "sandbox/environment.h"
#include "sandbox/network.h"
#include "sandbox/screen.h"
#include "sandbox/secrets.h"
#include "sandbox/terminal_keys.h"
#include "sandbox/ticket.h"

#define ANSWER_SLACK_MS (30 * SECOND_MS)
#define STOP_WAIT_MS (JOB_TERM_GRACE_MS + 10 * SECOND_MS)
/* The kernel's own limits on an exec, less room for the pointers. */
#define ARGUMENT_MAX (128 * KIB - 1)
#define ARGUMENTS_MAX (3 * MIB / 2)
#define INPUT_BLOCK (64 * KIB)

/* `user` is an account's text, or NULL for the sandbox's usual one. */
static void add_variables(const struct sandbox *sandbox, const char *user, struct strings *env)
{
    const struct strings *granted = &sandbox->caller->context->settings->env;
    struct account account;
    account_parse(user ? user : sandbox->record.user, &account);
    environment_of(&sandbox->record, &account, env);
    screen_add_variables(sandbox, env);
    environment_apply(env, granted->items, granted->count);
    secrets_add_variables(&sandbox->record.network, env);
}

void jobs_environment(const struct sandbox *sandbox, struct strings *env)
{
    add_variables(sandbox, NULL, env);
}

static char *expand_home(const struct sandbox *sandbox, const char *user, const char *path)
{
    if (!path || !path_beneath(path, "~"))
        return text_copy(path);
    scoped_strings env = { 0 };
    add_variables(sandbox, user, &env);
    const char *home = strings_lookup(&env, "HOME");
    /* The slash keeps a copy from making a file where a missing home should be. */
    return xformat("%s%s", home && *home == '/' ? home : "/root", path[1] ? path + 1 : "/");
}

char *jobs_expand_home(const struct sandbox *sandbox, const char *path)
{
    return expand_home(sandbox, NULL, path);
}

static int add_exec_list(struct buffer *start, uint8_t tag, const struct strings *list,
                         struct error *err)
{
    for (size_t i = 0; i < list->count; i++)
        if (strlen(list->items[i]) > ARGUMENT_MAX)
            return fail(err, E2BIG,
                        "one argument or variable is over 128 KiB, which Linux "
                        "refuses; pass it on stdin or in a file");
    message_add_list(start, tag, list);
    if (start->length > ARGUMENTS_MAX)
        return fail(err, E2BIG,
                    "the arguments and variables are over 1.5 MiB together; pass "
                    "them on stdin or in a file");
    return 0;
}

static int describe_job(const struct sandbox *sandbox, const struct job_request *request,
                        struct buffer *start, struct error *err)
{
    scoped_strings env = { 0 };
    if (request->terminal) /* A pager would hold the rest of the output back. */
        strings_split(&env, request->emulator ? "TERM=xterm-256color" : "TERM=xterm PAGER=cat",
                      " ");
    const char *name = request->user ? request->user : sandbox->acts_as;
    scoped_free char *user = name ? environment_account(&sandbox->record, name) : NULL;
    add_variables(sandbox, user, &env);
    if (environment_check(request->env, err) < 0)
        return error_result(err);
    if (request->env)
        environment_apply(&env, request->env->items, request->env->count);
    message_add_text(start, FIELD_USER, user);
    scoped_free char *given =
        expand_home(sandbox, user, request->directory ? request->directory : WORKSPACE);
    scoped_free char *directory = xformat("%s%s", *given == '/' ? "" : WORKSPACE "/", given);
    message_add_text(start, FIELD_DIRECTORY, directory);
    screen_describe(sandbox, start);
    message_add_number(start, FIELD_TIMEOUT_MS, request->timeout_ms);
    message_add_number(start, FIELD_INPUT_SIZE, request->input.size);
    message_add_text(start, FIELD_REQUIRES, request->requires);
    if (request->code_mode)
        message_add_number(start, FIELD_CODE_MODE, request->code_mode);
    if (request->code_mode == CODE_LIVE) {
        message_add_number(start, FIELD_ACKNOWLEDGE, true);
        message_add_text(start, FIELD_INTERPRETER_NAME, request->interpreter);
    }
    if (request->find_outputs)
        message_add_number(start, FIELD_FIND_OUTPUTS, true);
    if (request->command)
        message_add_number(start, FIELD_SCRIPT_SIZE, strlen(request->command));
    if (request->args && add_exec_list(start, FIELD_ARG, request->args, err) < 0)
        return error_result(err);
    return add_exec_list(start, FIELD_ENV, &env, err);
}

static void begin_start(const struct sandbox *sandbox, struct buffer *start,
                        const struct job_request *request)
{
    bool plain = !request->terminal && !request->keeps_input && !request->user && !sandbox->acts_as;
    message_begin(start, plain ? GUEST_JOB_START : GUEST_JOB_START_AS);
}

/* `start` is a GUEST_JOB_START with the caller's own fields. */
static int start_job(struct sandbox *sandbox, const struct job_request *request, const char *id,
                     struct buffer *start, struct wire *wire, struct error *err)
{
    scoped_buffer dial = { 0 };
    message_begin(&dial, KEEPER_DIAL);
    message_add_text(&dial, FIELD_JOB, id);
    message_add_number(&dial, FIELD_TIMEOUT_MS, request->timeout_ms);
    message_add_text(start, FIELD_JOB, id);
    if (describe_job(sandbox, request, start, err) < 0 ||
        (request->grant_hosts &&
         network_grant(sandbox, request->grant_hosts, &dial, start, err) < 0) ||
        sandbox_ask_guest(sandbox, &dial, start, wire, err) < 0 ||
        (request->command && wire_write(wire, request->command, strlen(request->command), err) < 0))
        return error_result(err);
    return wire_write(wire, request->input.data, request->input.size, err);
}

static int await_outcome(const struct sandbox *sandbox, struct wire *wire, const char *id,
                         const struct output_view *view, struct outcome *outcome, struct error *err)
{
    struct message reply;
    uint64_t began_ms = clock_now_ms();
    snprintf(outcome->job_id, sizeof outcome->job_id, "%s", id);
    wire->patience_ms = view->wait_ms + ANSWER_SLACK_MS;
    int result = wire_receive(wire, &reply, err);
    if (result == 0 && reply.type == MESSAGE_OK) {
        /* The code is in its interpreter's queue, where later calls cannot overtake it. */
        ticket_end(sandbox->caller->ticket);
        result = wire_receive(wire, &reply, err);
    }
    if (result == 0)
        return outcome_read(outcome, sandbox, &reply, view, err);
    if (!failed_as(result, err, REASON_DISCONNECTED))
        return result;
    outcome_of_lost_box(outcome, sandbox, clock_now_ms() - began_ms);
    return 0;
}

int jobs_run(struct sandbox *sandbox, const struct job_request *request,
             const struct output_view *view, struct outcome *outcome, struct error *err)
{
    scoped_free char *id = request->id ? xstrdup(request->id) : random_name("job-", 8);
    scoped_buffer start = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    begin_start(sandbox, &start, request);
    if (request->terminal) {
        message_add_number(&start, FIELD_ROWS,
                           request->emulator ? request->emulator->rows : TERMINAL_ROWS);
        message_add_number(&start, FIELD_COLUMNS,
                           request->emulator ? request->emulator->columns : TERMINAL_COLUMNS);
        message_add_number(&start, FIELD_RAW, request->emulator != NULL);
    }
    if (request->keeps_input)
        message_add_number(&start, FIELD_KEEP_INPUT, true);
    output_view_add(view, &start);
    if (start_job(sandbox, request, id, &start, &wire, err) < 0)
        return error_result(err);
    return await_outcome(sandbox, &wire, id, view, outcome, err);
}

/* `request` has its type and its own fields. */
static int ask_about(struct sandbox *sandbox, struct buffer *request, const char *job_id,
                     const struct output_view *view, struct outcome *outcome, struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    message_add_text(request, FIELD_JOB, job_id);
    output_view_add(view, request);
    if (sandbox_ask_guest(sandbox, NULL, request, &wire, err) < 0)
        return error_result(err);
    return await_outcome(sandbox, &wire, job_id, view, outcome, err);
}

int jobs_check(struct sandbox *sandbox, const char *job_id, const struct output_view *view,
               struct outcome *outcome, struct error *err)
{
    scoped_buffer request = { 0 };
    message_begin(&request, GUEST_JOB_CHECK);
    return ask_about(sandbox, &request, job_id, view, outcome, err);
}

int jobs_stop(struct sandbox *sandbox, const char *job_id, const struct output_view *view,
              struct outcome *outcome, struct error *err)
{
    scoped_buffer request = { 0 };
    struct output_view patient = *view;
    patient.wait_ms = STOP_WAIT_MS;
    message_begin(&request, GUEST_JOB_STOP);
    return ask_about(sandbox, &request, job_id, &patient, outcome, err);
}

int jobs_kill(struct sandbox *sandbox, const char *job_id, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_outcome outcome = { 0 };
    message_begin(&request, GUEST_JOB_STOP);
    message_add_number(&request, FIELD_CLOSE, true);
    return ask_about(sandbox, &request, job_id, &(struct output_view){ STOP_WAIT_MS }, &outcome,
                     err);
}

int jobs_input(struct sandbox *sandbox, const char *job_id, const struct job_input *input,
               const struct output_view *view, struct outcome *outcome, struct error *err)
{
    scoped_buffer request = { 0 }, keys = { 0 };
    if (input->keys && terminal_keys(input->keys, &keys, err) < 0)
        return error_result(err);
    message_begin(&request, GUEST_JOB_INPUT);
    message_add_bytes(&request, FIELD_DATA, input->text.data, input->text.size);
    message_add_bytes(&request, FIELD_KEYS, keys.data, keys.length);
    message_add_number(&request, FIELD_CLOSE, input->close);
    return ask_about(sandbox, &request, job_id, view, outcome, err);
}

/* Starts a job whose streams then pass over `wire` as JOB_ messages (link/protocol.h), up to its
 * JOB_OUTCOME. Closing the wire kills it. With `terminal`, it gets one of that size. */
static int jobs_attach(struct sandbox *sandbox, const struct job_request *request,
                       const struct terminal_size *terminal, struct wire *wire, struct error *err)
{
    scoped_free char *id = random_name("job-", 8);
    scoped_buffer start = { 0 };
    begin_start(sandbox, &start, request);
    message_add_number(&start, FIELD_ATTACH, 1);
    if (request->tells_pid)
        message_add_number(&start, FIELD_PID, 0);
    if (terminal) {
        message_add_number(&start, FIELD_ROWS, terminal->rows);
        message_add_number(&start, FIELD_COLUMNS, terminal->columns);
    }
    return start_job(sandbox, request, id, &start, wire, err);
}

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

int attached_await(struct attached *job, struct error *err)
{
    int ready = attached_has_news(job);
    while (!ready && !(ready = fd_await(job->wire.fd, POLLIN, clock_now_ms() + ATTACHED_CHECK_MS,
                                        job->wire.cancel_fd, err)))
        ready = attached_check(job, err);
    return MIN(ready, 0);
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
    } else if (message.type == JOB_STARTED) {
        job->pid = (uint32_t)message_number(&message, FIELD_PID);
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
