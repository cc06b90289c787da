#include <ctype.h>
#include <sys/stat.h>

#include "front/profiles/command.h"
#include "front/profiles/state.h"
#include "front/profiles/vm/vm.h"
#include "sandbox/copy.h"
#include "sandbox/files.h"

#define VM_JOBS_MAX 8
#define JOBS_MEMO "vm-jobs.json"
#define TAIL_BYTES 1000000

#define REPLACEMENT "\xef\xbf\xbd"

struct command {
    struct buffer text;
    struct strings env;
    struct job_request request;
};

static void command_fini(struct command *command)
{
    buffer_fini(&command->text);
    strings_fini(&command->env);
}

static int read_command(const struct call *call, struct command *command, struct error *err)
{
    const char *given = arg_text(call->args, "command");
    if (!given[strspn(given, " \t\r\n")])
        return fail(err, EINVAL, "command is blank");
    /* On the first line, so that line numbers hold. A command may have removed the home folder. */
    buffer_append_text(&command->text, "cd 2>/dev/null; ");
    for (const char *at = given; *at; at++)
        if (!text_starts(at, "\r\n"))
            buffer_append(&command->text, at, 1);
    strings_adopt(&command->env, xformat("HOME=%s", vm_settings.home));
    strings_adopt(&command->env, xformat("USER=%s", vm_settings.user));
    strings_adopt(&command->env, xformat("LOGNAME=%s", vm_settings.user));
    command->request =
        (struct job_request){ .command = buffer_text(&command->text), .env = &command->env };
    return 0;
}

static int run(struct call *call, struct error *err)
{
    scoped(command_fini) struct command command = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    if (read_command(call, &command, err) < 0 ||
        command_timeout(call, arg_count(call->args, "timeout_seconds"), &command.request.timeout_ms,
                        err) < 0 ||
        vm_open(call, &sandbox, err) < 0 ||
        command_run(&sandbox, &command.request, &(struct output_rule){ MIB }, &outcome, err) < 0)
        return error_result(err);
    command_fit(&outcome, false, REPLY_TEXT_ROOM);
    command_audit(call, &outcome);
    json_put_number(call->facts, "exit_code", (uint64_t)outcome.exit_code);
    json_put(call->facts, "timed_out", json_boolean(outcome.limit == LIMIT_TIME));
    command_put_streams(call->result, &outcome);
    json_object_update(call->result, call->facts);
    command_put_truncated(call->result, &outcome);
    json_put_number(call->facts, "stdout_bytes", outcome.streams[STREAM_OUT].text.length);
    json_put_number(call->facts, "stderr_bytes", outcome.streams[STREAM_ERR].text.length);
    command_note(call, &outcome);
    return 0;
}

/* The job's status and the sizes of its output, at once. */
static int glance(struct sandbox *sandbox, const char *id, struct outcome *outcome,
                  struct error *err)
{
    return jobs_check(sandbox, id, &(struct output_view){ .paged = { true, true } }, outcome, err);
}

static int list_running(struct sandbox *sandbox, struct strings *running, struct error *err)
{
    scoped_strings started = { 0 };
    if (memo_load(sandbox->dir_fd, JOBS_MEMO, &started, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < started.count; i++) {
        scoped_outcome outcome = { 0 };
        int result = glance(sandbox, started.items[i], &outcome, err);
        if (result < 0 && result != -ENOENT)
            return result;
        if (result == 0 && outcome.status == JOB_RUNNING)
            strings_add(running, started.items[i]);
    }
    return 0;
}

static int start(struct call *call, struct error *err)
{
    scoped(command_fini) struct command command = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_strings running = { 0 };
    scoped_free char *id = vm_new_id("job-");
    if (read_command(call, &command, err) < 0 || vm_open(call, &sandbox, err) < 0)
        return error_result(err);
    scoped_named_lock lock = named_lock(call->caller, "jobs", sandbox.record.id, err);
    if (lock < 0 || list_running(&sandbox, &running, err) < 0)
        return error_result(err);
    if (running.count >= VM_JOBS_MAX)
        return fail(err, EDQUOT,
                    "%d jobs are running in this sandbox, the most allowed; stop one first",
                    VM_JOBS_MAX);
    command.request.id = id;
    strings_add(&running, id);
    if (memo_save(sandbox.dir_fd, JOBS_MEMO, &running, err) < 0 ||
        jobs_run(&sandbox, &command.request, &(struct output_view){ 0 }, &outcome, err) < 0)
        return error_result(err);
    if (outcome.status == JOB_STOPPED)
        return fail(err, ECONNRESET, "the sandbox stopped as the job was starting; try again");
    json_put(call->audit, "job_id", json_string(id));
    json_put(call->facts, "job_id", json_string(id));
    call_return_text(call, "%s", id);
    return 0;
}

/* Replaces a glance with the last of the output. */
static int read_tails(struct sandbox *sandbox, const char *id, struct outcome *outcome,
                      struct error *err)
{
    struct output_view view = { .max_bytes = TAIL_BYTES, .paged = { true, true } };
    for (int i = 0; i < STREAM_COUNT; i++)
        view.offset[i] = outcome->streams[i].total - MIN(outcome->streams[i].total, TAIL_BYTES);
    /* The status stays that of the glance: a job that has ended since may have written more. */
    enum job_status status = outcome->status;
    outcome_fini(outcome);
    if (jobs_check(sandbox, id, &view, outcome, err) < 0)
        return error_result(err);
    outcome->status = status;
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct buffer *text = &outcome->streams[i].text;
        outcome->streams[i].truncated = view.offset[i] > 0;
        /* What is left of a character that the cut went through. */
        for (int n = 0; n < 3 && view.offset[i] && text_starts(buffer_text(text), REPLACEMENT); n++)
            buffer_consume(text, strlen(REPLACEMENT));
    }
    return 0;
}

static int check(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    const char *id = arg_text(call->args, "job_id");
    if (vm_open(call, &sandbox, err) < 0 || glance(&sandbox, id, &outcome, err) < 0 ||
        read_tails(&sandbox, id, &outcome, err) < 0)
        return error_result(err);
    command_fit(&outcome, true, REPLY_TEXT_ROOM);
    json_put(call->facts, "status", json_string(job_status_names[outcome.status]));
    json_put(call->facts, "exit_code",
             outcome.status == JOB_EXITED ? json_integer(outcome.exit_code) : json_null());
    json_put(call->result, "job_id", json_string(id));
    json_object_update(call->result, call->facts);
    command_put_streams(call->result, &outcome);
    command_put_truncated(call->result, &outcome);
    command_note(call, &outcome);
    return 0;
}

static int stop(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome before = { 0 }, after = { 0 };
    const char *id = arg_text(call->args, "job_id");
    if (vm_open(call, &sandbox, err) < 0 || glance(&sandbox, id, &before, err) < 0 ||
        jobs_stop(&sandbox, id, &(struct output_view){ 0 }, &after, err) < 0)
        return error_result(err);
    bool stopped = before.status == JOB_RUNNING && after.status != JOB_EXITED;
    json_put(call->facts, "outcome", json_string(stopped ? "stopped" : "already_ended"));
    call_return_text(call,
                     stopped ? "Job %s was stopped. sandbox_check still has its output."
                             : "Job %s had already ended.",
                     id);
    return 0;
}

/* clang-format off */
#define PARAM_COMMAND \
    { "command", PARAM_TEXT, "Shell text for bash, which starts in the home folder.", \
      .required = true, .audited = true }
#define PARAM_JOB \
    { "job_id", PARAM_TEXT, "The job, as sandbox_start gave it.", .required = true, \
      .max = JOB_ID_MAX }

const struct tool vm_tools_jobs[] = {
    { "sandbox_run", "Run a command",
      "Run a command and get its exit code and the first MiB of each stream. Files last between "
      "calls; the folder and variables do not. With network web, `sudo -E apt-get` installs "
      "packages on Debian.",
      .params = (const struct param[]){
          PARAM_VM_SANDBOX,
          PARAM_COMMAND,
          { "timeout_seconds", PARAM_INTEGER, "Stop it after this long.", .min = 1, .max = 3600,
            .initial = "60" },
          { 0 } },
      .destructive = true, .open_world = true, .handle = run, .dialect = &vm_dialect },

    { "sandbox_start", "Start a job",
      "Start a command in the background with no time limit, and get its job id. Up to 8 can run.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_COMMAND, { 0 } },
      .destructive = true, .open_world = true, .handle = start, .dialect = &vm_dialect },

    { "sandbox_check", "Check a job", "Get a job's status, and the last megabyte of each stream.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_JOB, { 0 } },
      .read_only = true, .idempotent = true, .handle = check, .dialect = &vm_dialect },

    { "sandbox_stop", "Stop a job", "Stop a job and every process that it started.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_JOB, { 0 } },
      .destructive = true, .idempotent = true, .handle = stop, .dialect = &vm_dialect },
    { 0 },
};
/* clang-format on */

static int check_guest_path(const char *path, struct error *err)
{
    bool valid = *path == '/' && path[strlen(path) - 1] != '/';
    for (const char *at = path; *at; at++)
        valid &= !iscntrl((unsigned char)*at);
    return valid
               ? 0
               : fail(err, EINVAL,
                      "guest_path must be absolute, with no final slash and no control characters");
}

static void note_totals(struct call *call, bool folder, const struct transfer_totals *totals)
{
    json_put_number(call->facts, "files", totals->files);
    json_put_number(call->facts, "bytes", totals->bytes);
    json_object_update(call->audit, call->facts);
    json_put(call->facts, "kind", json_string(folder ? "folder" : "file"));
}

static void report(struct call *call, bool folder, const struct transfer_totals *totals,
                   const char *to)
{
    note_totals(call, folder, totals);
    if (folder)
        call_return_text(call, "Copied %ju files (%ju bytes) to %s; %ju entries were left out.",
                         (uintmax_t)totals->files, (uintmax_t)totals->bytes, to,
                         (uintmax_t)totals->skipped);
    else
        call_return_text(call, "Copied %ju bytes to %s.", (uintmax_t)totals->bytes, to);
}

static int copy_inwards(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct transfer_totals totals;
    struct stat source;
    const char *guest = arg_text(call->args, "guest_path");
    if (check_guest_path(guest, err) < 0 || vm_open(call, &sandbox, err) < 0 ||
        copy_in(&sandbox, arg_text(call->args, "host_path"), guest, &totals, err) < 0)
        return error_result(err);
    scoped_free char *full = copy_host_path(&sandbox, arg_text(call->args, "host_path"));
    report(call, stat(full, &source) == 0 && S_ISDIR(source.st_mode), &totals, guest);
    return 0;
}

static int copy_outwards(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped(file_listing_fini) struct file_listing itself = { 0 };
    struct transfer_totals totals;
    struct stat found;
    const char *guest = arg_text(call->args, "guest_path");
    /* At a depth of 0, a file lists itself and a folder nothing. */
    if (check_guest_path(guest, err) < 0 || vm_open(call, &sandbox, err) < 0 ||
        files_list(&sandbox, guest, 0, &itself, err) < 0 ||
        copy_out(&sandbox, guest, arg_text(call->args, "host_path"), &totals, err) < 0)
        return error_result(err);
    scoped_free char *full = copy_host_path(&sandbox, arg_text(call->args, "host_path"));
    bool went_inside = itself.count && S_ISREG(itself.items[0].mode) && stat(full, &found) == 0 &&
                       S_ISDIR(found.st_mode);
    scoped_free char *saved = xformat("%s%s", full, went_inside ? strrchr(guest, '/') : "");
    report(call, stat(saved, &found) == 0 && S_ISDIR(found.st_mode), &totals, saved);
    json_put(call->facts, "saved_to", json_text(saved));
    json_put_number(call->facts, "skipped", totals.skipped);
    return 0;
}

/* clang-format off */
#define PARAM_HOST_PATH \
    { "host_path", PARAM_TEXT, "In the user's transfer folder, or relative to it.", \
      .required = true, .max = PATH_BYTES_MAX }
#define PARAM_GUEST_PATH \
    { "guest_path", PARAM_TEXT, "An absolute path in the sandbox.", .required = true, \
      .max = PATH_BYTES_MAX }

const struct tool vm_tools_copy[] = {
    { "sandbox_copy_in", "Copy into a sandbox",
      "Copy a file or folder from the transfer folder into a sandbox. A folder's contents land in "
      "guest_path.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_HOST_PATH, PARAM_GUEST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_inwards, .dialect = &vm_dialect },

    { "sandbox_copy_out", "Copy out of a sandbox",
      "Copy a file or folder from a sandbox to the transfer folder. A folder's contents land in "
      "host_path, replacing files of the same name.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_GUEST_PATH, PARAM_HOST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_outwards, .dialect = &vm_dialect },
    { 0 },
};
/* clang-format on */
