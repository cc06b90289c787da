/* Commands that run a program in a sandbox with our own standard streams. */
#include "front/cli/run.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/signal_watch.h"
#include "base/units.h"
#include "front/cli/command.h"
#include "sandbox/project.h"
#include "store/audit.h"

#define INPUT_BLOCK (64 * KIB)

struct attachment {
    struct attached job;
    struct outcome *outcome;
    struct signal_watch signals;
    bool terminal, raw, reading;
    struct termios saved;
};

enum { CONTINUE = 0, FINISHED = 1 };

static void attachment_fini(struct attachment *self)
{
    if (self->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &self->saved);
    signal_watch_fini(&self->signals);
    attached_fini(&self->job);
}

static bool in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

bool attach_is_interactive(void)
{
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO) &&
           !in_background();
}

static struct terminal_size terminal_size(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_row)
        return (struct terminal_size){ 24, 80 };
    return (struct terminal_size){ size.ws_row, size.ws_col };
}

static void pass_input(struct attachment *self)
{
    char block[INPUT_BLOCK];
    ssize_t got = read(STDIN_FILENO, block, sizeof block);
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    self->reading = got > 0;
    if (got > 0)
        attached_write(&self->job, (struct bytes){ block, (size_t)got });
    else if (self->terminal) /* A terminal has no end but Ctrl-D. */
        attached_write(&self->job, bytes_of("\004"));
    else
        attached_end_input(&self->job);
}

static int leave_with_signal(struct attachment *self, int number)
{
    self->outcome->status = JOB_STOPPED;
    self->outcome->exit_code = 128 + number;
    return FINISHED;
}

static int pass_signal(struct attachment *self)
{
    int number = signal_watch_next(&self->signals);
    if (!number)
        return CONTINUE;
    if (number == SIGWINCH)
        attached_resize(&self->job, terminal_size());
    else if (number == SIGHUP || self->terminal || signal_watch_insists(&self->signals))
        return leave_with_signal(self, number);
    else
        attached_signal(&self->job, (unsigned)number);
    return CONTINUE;
}

/* A signal must not end us while the terminal is raw, or it would stay so. */
static int write_output(const struct attachment *self, int fd, struct bytes data)
{
    return self->raw ? fd_write_all(fd, data.data, data.size)
                     : signal_watch_write(&self->signals, fd, data.data, data.size);
}

static int handle_message(struct attachment *self, struct error *err)
{
    struct attached_news news;
    if (attached_next(&self->job, &news, self->outcome, err) < 0)
        return error_result(err);
    if (news.kind != ATTACHED_OUTPUT)
        return news.kind == ATTACHED_NOTHING ? CONTINUE : FINISHED;
    if (write_output(self, STDOUT_FILENO + news.stream, news.output) == 0)
        return CONTINUE;
    if (errno == EPIPE || errno == ECONNRESET)
        return leave_with_signal(self, SIGPIPE);
    return fail(err, errno, "cannot write the command's %s: %m", stream_names[news.stream]);
}

static int step(struct attachment *self, struct error *err)
{
    bool may_read = self->reading && !self->job.input.length;
    bool buffered = attached_has_news(&self->job);
    struct pollfd fds[] = { { .fd = self->signals.fd, .events = POLLIN },
                            { .fd = may_read ? STDIN_FILENO : -1, .events = POLLIN },
                            { .fd = attached_fd(&self->job), .events = POLLIN } };
    int ready = poll(fds, COUNT_OF(fds), buffered ? 0 : ATTACHED_CHECK_MS);
    if (ready < 0)
        return errno == EINTR ? CONTINUE : fail(err, errno, "cannot wait for the command: %m");
    if (!ready && !buffered)
        return attached_check(&self->job, err);
    if (fds[0].revents)
        return pass_signal(self);
    if (fds[1].revents)
        pass_input(self);
    return buffered || fds[2].revents ? handle_message(self, err) : CONTINUE;
}

static int take_over_terminal(struct attachment *self, struct error *err)
{
    if (signal_watch_init(&self->signals, true, err) < 0)
        return error_result(err);
    if (self->terminal && tcgetattr(STDIN_FILENO, &self->saved) == 0) {
        struct termios raw = self->saved;
        cfmakeraw(&raw);
        self->raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    }
    /* To read the terminal from the background would stop us. */
    self->reading = !in_background();
    return 0;
}

int attach_run(struct sandbox *sandbox, const struct job_request *request, bool terminal,
               struct outcome *outcome, struct error *err)
{
    scoped(attachment_fini) struct attachment self = { .job = ATTACHED_NONE,
                                                       .outcome = outcome,
                                                       .signals = SIGNAL_WATCH_CLOSED,
                                                       .terminal = terminal };
    struct terminal_size size = terminal_size();
    if (attached_start(&self.job, sandbox, request, terminal ? &size : NULL, err) < 0 ||
        take_over_terminal(&self, err) < 0)
        return error_result(err);
    int result;
    while ((result = step(&self, err)) == CONTINUE)
        continue;
    return MIN(result, 0);
}

static int read_timeout(const struct invocation *invocation, uint64_t *timeout_ms,
                        struct error *err)
{
    const char *text = invocation_option(invocation, "timeout");
    if (text && (!units_parse_duration(text, timeout_ms) || !*timeout_ms))
        return fail(err, EINVAL,
                    "--timeout: '%.80s' is not a duration above zero; write it like 90 or 5m",
                    text);
    return 0;
}

void attach_report(struct invocation *invocation, const struct outcome *outcome)
{
    for (size_t i = 0; i < outcome->blocked_count; i++)
        print_notice("blocked %s: %s", outcome->blocked[i].host, outcome->blocked[i].reason);
    print_notices(&outcome->notes);
    json_put_number(invocation->audit, "exit_code", (uint64_t)outcome->exit_code);
    json_put(invocation->audit, "limit", json_text(limit_name(outcome->limit)));
}

/* The operands from `first` on are the program. With none, it is a shell. */
static int run_in(struct invocation *invocation, struct sandbox *sandbox, size_t first,
                  uint64_t timeout_ms, struct error *err)
{
    scoped_strings args = { 0 }, env = { 0 };
    scoped_outcome outcome = { 0 };
    for (size_t i = first; i < invocation->operands.count; i++)
        strings_add(&args, invocation->operands.items[i]);
    bool terminal =
        !args.count || (attach_is_interactive() && !invocation_option(invocation, "no-terminal"));
    const char *type = getenv("TERM"), *source = settings_source(&invocation->settings, "user");
    if (terminal)
        strings_adopt(&env, xformat("TERM=%s", type ? type : "xterm"));
    scoped_free char *line = strings_join(&args, " ");
    audit_add_text(invocation->audit, "args", bytes_of(line), invocation->settings.audit_commands,
                   &invocation->settings.env);
    const struct job_request request = { .args = &args,
                                         .user = first && source && text_starts(source, "--")
                                                     ? user_names[invocation->settings.user]
                                                     : NULL,
                                         .directory = invocation_option(invocation, "workdir"),
                                         .env = &env,
                                         .timeout_ms = timeout_ms };
    if (audit_begin(&invocation->settings, invocation->audit, err) < 0 ||
        attach_run(sandbox, &request, terminal, &outcome, err) < 0)
        return error_result(err);
    attach_report(invocation, &outcome);
    return outcome.exit_code;
}

static int run_one_off(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings notes = { 0 };
    uint64_t timeout_ms = 0;
    if (read_timeout(invocation, &timeout_ms, err) < 0 ||
        invocation_create_sandbox(
            invocation, &(struct sandbox_options){ .one_off = true, .used_at_once = true },
            &sandbox, err) < 0)
        return error_result(err);
    /* A limit that the user named is held exactly, or they are told. */
    if (sandbox.report.memory == ENFORCED_WATCH &&
        settings_source(&invocation->settings, "memory") && isatty(STDERR_FILENO))
        print_notice(
            "there is no cgroup here, so the memory limit can overshoot; see `cubby doctor`");
    grants_report(&sandbox, NULL, NULL, &notes);
    int result = run_in(invocation, &sandbox, 0, timeout_ms, err);
    sandbox_end_one_off(&sandbox, &notes);
    print_notices(&notes);
    return result;
}

static int run_in_named(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    uint64_t timeout_ms = 0;
    if (read_timeout(invocation, &timeout_ms, err) < 0 ||
        invocation_refuse_creation_flags_but(invocation, "user", err) < 0 ||
        sandbox_open(&invocation->caller, invocation_sandbox_id(invocation, 0), &sandbox, err) < 0)
        return error_result(err);
    return run_in(invocation, &sandbox, 1, timeout_ms, err);
}

/* clang-format off */
#define OPTION_WORKDIR { "workdir", "DIR", "Start here instead of in /workspace." }

static const struct option_row run_options[] = {
    { "timeout", "TIME", "Stop the command after this long. There is no limit otherwise." },
    OPTION_WORKDIR,
    { "no-terminal", NULL, "Use pipes, although all three streams are a terminal." },
    { 0 },
};

const struct command commands_run[] = {
    { "run", "[OPTIONS] -- CMD...",
      "Run one command in a fresh sandbox. Its standard streams pass through, and cubby exits with "
      "its status: 124 after a timeout, 126 if it cannot be run and 127 if it is not found.",
      run_options, 1, OPERANDS_UNLIMITED, .program_at = 1, .run = run_one_off },
    { "exec", "[OPTIONS] ID -- CMD...",
      "Run a command in an existing sandbox. Streams and exit codes are as for run. --user is for this command alone.",
      run_options, 2, OPERANDS_UNLIMITED, .program_at = 2, .run = run_in_named },
    { "shell", "ID",
      "Open a shell in a sandbox. It gets a terminal of its own, which follows the size of yours.",
      (const struct option_row[]){ OPTION_WORKDIR, { 0 } }, 1, 1, .run = run_in_named },
    { 0 },
};
/* clang-format on */
