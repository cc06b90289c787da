/* Commands that run a program in a sandbox with our own standard streams. */
#include "front/cli/command.h"

#include "base/units.h"
#include "front/cli/attach.h"
#include "sandbox/grants.h"
#include "store/audit_calls.h"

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

static void report(struct invocation *invocation, const struct outcome *outcome)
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
    const char *type = getenv("TERM");
    if (terminal)
        strings_adopt(&env, xformat("TERM=%s", type ? type : "xterm"));
    scoped_free char *line = strings_join(&args, " ");
    audit_add_text(invocation->audit, "args", bytes_of(line), invocation->settings.audit_commands,
                   &invocation->settings.env);
    const struct job_request request = { .args = &args,
                                         .directory = invocation_option(invocation, "workdir"),
                                         .env = &env,
                                         .timeout_ms = timeout_ms };
    if (audit_begin(&invocation->settings, invocation->audit, err) < 0 ||
        attach_run(sandbox, &request, terminal, &outcome, err) < 0)
        return error_result(err);
    report(invocation, &outcome);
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
        invocation_refuse_creation_flags(invocation, err) < 0 ||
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
      "Run a command in an existing sandbox. Streams and exit codes are as for run.",
      run_options, 2, OPERANDS_UNLIMITED, .program_at = 2, .run = run_in_named },
    { "shell", "ID",
      "Open a shell in a sandbox. It gets a terminal of its own, which follows the size of yours.",
      (const struct option_row[]){ OPTION_WORKDIR, { 0 } }, 1, 1, .run = run_in_named },
    { 0 },
};
/* clang-format on */
