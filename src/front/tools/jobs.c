/* Tools that run commands and follow jobs. */
#include "front/tools/run.h"
#include "front/tools/slow_start.h"

struct command {
    struct strings args, env;
    char *directory;
    struct job_request request;
};

static void command_fini(struct command *command)
{
    strings_fini(&command->args);
    strings_fini(&command->env);
    free(command->directory);
}

static int read_command(const struct call *call, struct command *command, struct error *err)
{
    arg_texts(call->args, "args", &command->args);
    arg_texts(call->args, "env", &command->env);
    command->directory = arg_path(call->args, "working_directory");
    command->request = (struct job_request){ .command = arg_text(call->args, "command"),
                                             .args = &command->args,
                                             .input = arg_bytes(call->args, "stdin"),
                                             .directory = command->directory,
                                             .env = &command->env,
                                             .user = arg_text(call->args, "user"),
                                             .terminal = arg_flag(call->args, "terminal") };
    if (!command->request.command == !command->args.count)
        return fail(err, EINVAL,
                    "give exactly one of command (shell text, such as \"ls -l\") and "
                    "args (such as [\"ls\", \"-l\"])");
    return 0;
}

static int handle_command(struct call *call, struct error *err)
{
    scoped(command_fini) struct command command = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    struct output_view view = run_view(call);
    if (read_command(call, &command, err) < 0 ||
        run_timeout(call, &command.request.timeout_ms, err) < 0 ||
        run_open(call, &sandbox, &view, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "stdin_bytes", command.request.input.size);
    command.request.find_outputs = run_needs_outputs(call, &sandbox);
    command.request.id = slow_start_job_id(call);
    int result = jobs_run(&sandbox, &command.request, &view, &outcome, err);
    run_close(call, &sandbox, result == 0 && run_report(call, &sandbox, &view, &outcome));
    return result;
}

static int run_command(struct call *call, struct error *err)
{
    return slow_start_handle(call, handle_command, err);
}

static int start_job(struct call *call, struct error *err)
{
    scoped(command_fini) struct command command = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    if (read_command(call, &command, err) < 0 || call_open_sandbox(call, &sandbox, err) < 0)
        return error_result(err);
    command.request.keeps_input = command.request.terminal || arg_flag(call->args, "input");
    if (jobs_run(&sandbox, &command.request, &(struct output_view){ 0 }, &outcome, err) < 0)
        return error_result(err);
    if (outcome.status == JOB_STOPPED)
        return fail(err, ECONNRESET, "the sandbox stopped as the job was starting; try again");
    json_put(call->result, "sandbox_id", json_string(sandbox.record.id));
    json_put(call->result, "job_id", json_string(outcome.job_id));
    json_put(call->audit, "job_id", json_string(outcome.job_id));
    return 0;
}

static int follow_job(struct call *call,
                      int (*action)(struct sandbox *, const char *, const struct output_view *,
                                    struct outcome *, struct error *),
                      struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    struct output_view view = run_view(call);
    int answered = slow_start_await(call, view.wait_ms, action == jobs_stop, err);
    if (answered)
        return MIN(answered, 0);
    run_shorten_wait(&view, call->began_ms);
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        action(&sandbox, arg_text(call->args, "job_id"), &view, &outcome, err) < 0)
        return error_result(err);
    run_report(call, &sandbox, &view, &outcome);
    return 0;
}

static int check_job(struct call *call, struct error *err)
{
    return follow_job(call, jobs_check, err);
}

static int stop_job(struct call *call, struct error *err)
{
    return follow_job(call, jobs_stop, err);
}

static int give_input(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    struct output_view view = run_view(call);
    const struct job_input input = { arg_bytes(call->args, "text"), arg_text(call->args, "keys"),
                                     arg_flag(call->args, "close") };

    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        jobs_input(&sandbox, arg_text(call->args, "job_id"), &input, &view, &outcome, err) < 0)
        return error_result(err);
    run_report(call, &sandbox, &view, &outcome);
    return 0;
}

/* clang-format off */
#define PARAMS_OF_A_COMMAND \
    { "command", PARAM_TEXT, "Shell text for bash, such as \"make && ./test | tail\".", \
      .audited = true }, \
    { "args", PARAM_TEXTS, "Instead of command: a program and its arguments, with no shell, such " \
      "as [\"grep\", \"-rn\", \"a b\", \"src\"].", .max = 100000, .audited = true }, \
    { "working_directory", PARAM_TEXT, "Where it starts, if not in /workspace.", \
      .max = PATH_BYTES_MAX }, \
    { "env", PARAM_TEXTS, "More variables, such as [\"DEBUG=1\"].", .max = 1000 }, \
    { "user", PARAM_TEXT, "Who runs it, if not the sandbox's user.", .choices = user_names }, \
    { "terminal", PARAM_FLAG, .help = "Give it a terminal. All output is then in stdout." }

#define PARAM_UNTIL \
    { "until", PARAM_TEXT, "Wait until this text is in the output.", .max = JOB_UNTIL_MAX }

#define PARAM_JOB_ID \
    { "job_id", PARAM_TEXT, "From an earlier result.", .required = true, \
      .max = JOB_ID_MAX }

const struct tool tools_jobs[] = {
    { "sandbox_run", "Run a command",
      "Run a command in a sandbox and get its exit_code, stdout and stderr. Give command or args. "
      "Each call has a new shell, so cd and variables do not carry over; in a named sandbox, files "
      "and background processes do.",
      "An outcome; if a one-off wrote files, also `artifacts[{path, mime_type}]`",
      (const struct param[]){
          PARAM_OPTIONAL_SANDBOX_ID,
          PARAMS_OF_A_COMMAND,
          { "stdin", PARAM_DATA, .help = "Text for its standard input, which is otherwise empty." },
          PARAMS_OF_A_RUN,
          { 0 } },
      .destructive = true, .open_world = true, .handle = run_command },

    { "sandbox_start", "Start a job",
      "Start a command in the background with no time limit, such as a server or a long build, and "
      "get its job_id at once. Give command or args. With terminal or input, answer it with "
      "sandbox_input.",
      "`sandbox_id`, `job_id`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          PARAMS_OF_A_COMMAND,
          { "input", PARAM_FLAG, .help = "Keep its standard input open." },
          { 0 } },
      .destructive = true, .open_world = true, .handle = start_job },

    { "sandbox_input", "Answer a job",
      "Type into a job, such as a prompt or a debugger, and get its output since your last look. "
      "It returns once the job wants more input.",
      "An outcome, with the output since the last call that returned some",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          PARAM_JOB_ID,
          { "text", PARAM_DATA, "What to type. End a line with \\n.", .max = JOB_TYPED_MAX,
            .audited = true },
          { "keys", PARAM_TEXT, "Keys to press after it, such as ctrl+c or Down Down Enter.",
            .max = 1000, .words = true },
          { "close", PARAM_FLAG, .help = "Then end its input." },
          { "wait_seconds", PARAM_NUMBER, "Wait at most this long.", .max = 3600, .initial = "5" },
          PARAM_UNTIL,
          { 0 } },
      .destructive = true, .open_world = true, .handle = give_input },

    { "sandbox_check", "Check a job",
      "Get a job's status and output, optionally waiting for it to end. With an offset, output "
      "comes unbroken from there; pass back next_stdout_offset and next_stderr_offset to read on.",
      "An outcome; with an offset, also `next_stdout_offset` and `next_stderr_offset`; for code, "
      "also its `value`, `artifacts` and plots",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          PARAM_JOB_ID,
          { "wait_seconds", PARAM_NUMBER, "Wait up to this long for it to end. Stay under 55. "
            "Default: 0, or 50 with until or port.", .max = 3600 },
          PARAM_UNTIL,
          { "port", PARAM_INTEGER, "Wait until this port listens.", .min = 1, .max = 65535 },
          { "stdout_offset", PARAM_INTEGER, .help = "The byte of stdout to read from." },
          { "stderr_offset", PARAM_INTEGER, .help = "The byte of stderr to read from." },
          PARAM_MAX_OUTPUT,
          { 0 } },
      .read_only = true, .idempotent = true, .handle = check_job },

    { "sandbox_stop", "Stop a job",
      "Stop a job and every process that it started: SIGTERM, then SIGKILL after 2 seconds. The "
      "sandbox goes on running.",
      "An outcome",
      (const struct param[]){ PARAM_SANDBOX_ID, PARAM_JOB_ID, PARAM_MAX_OUTPUT, { 0 } },
      .destructive = true, .idempotent = true, .handle = stop_job },
    { 0 },
};
/* clang-format on */
