/* `cubby wrap`: reads its flags, and prints what it found. */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/file.h"
#include "front/wrap/learn.h"
#include "front/wrap/paths.h"
#include "front/wrap/wrap.h"
#include "store/audit.h"
#include "store/settings_path.h"

#define EXIT_NOT_FOUND 127

/* These would widen or change the sandbox, so wrap heeds them from no source. */
static const char *const unheeded[] = { "backend",      "image",        "network", "max-network",
                                        "project",      "hide",         "show",    "gui",
                                        "idle-timeout", "max-lifetime", NULL };

static int read_policy(const struct invocation *invocation, struct wrap_policy *policy,
                       struct error *err)
{
    scoped_strings files = { 0 };
    for (const char *const *name = unheeded; *name; name++) {
        const char *source = settings_source(&invocation->settings, *name);
        if (source && text_starts(source, "--"))
            return fail(err, EINVAL,
                        "%s does not apply to a wrapped server, which runs on the native backend "
                        "with only what --read, --write and --allow-host grant, and no time limit",
                        source);
    }
    invocation_option_values(invocation, "policy", &files);
    if (files.count > 1)
        return fail(err, EINVAL, "give one --policy");
    if (files.count && wrap_policy_load(policy, files.items[0], err) < 0)
        return error_result(err);
    for (size_t i = 0; i < invocation->options.count; i++) {
        const char *option = invocation->options.items[i], *value = strchr(option, '=') + 1;
        scoped_free char *name = xstrndup(option, (size_t)(value - option - 1));
        if (wrap_policy_has_key(name) && wrap_policy_set_flag(policy, name, value, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* A client's end is a pipe or a socket, and never a terminal or /dev/null. */
static bool has_client(void)
{
    struct stat input;
    return fstat(STDIN_FILENO, &input) == 0 && !S_ISCHR(input.st_mode);
}

/* Only an earlier proposal is replaced, and never the policy in force. */
static int check_output(const char *path, const struct wrap_policy *policy, struct error *err)
{
    scoped_buffer old = { 0 };
    scoped_free char *real = realpath(path, NULL);
    scoped_free char *in_force = policy->file ? realpath(policy->file, NULL) : NULL;
    scoped_strings writable = { 0 };
    paths_add_real(&writable, &policy->write);
    scoped_free char *link = paths_link_within(path, &writable);
    struct stat found;
    if (link)
        return fail(err, EPERM, "--output: %.600s is a link that the server could have made", link);
    if (real && in_force && text_equal(real, in_force))
        return fail(err, EINVAL,
                    "--output is the --policy in force, and learning grants nothing "
                    "by itself; name another file");
    if (real && (stat(real, &found) < 0 || !S_ISREG(found.st_mode) ||
                 file_read(AT_FDCWD, real, MIB, &old) < 0 ||
                 !text_starts(buffer_text(&old), LEARN_PROPOSAL_MARK)))
        return fail(err, EEXIST,
                    "--output %.600s exists and is no earlier proposal; name another file", path);
    return 0;
}

static int read_request(const struct invocation *invocation, const char *record, const char *output,
                        struct wrap_request *request, struct error *err)
{
    bool json = invocation_option(invocation, "json");
    request->install = invocation_option(invocation, "install");
    request->update = invocation_option(invocation, "update");
    request->accept = invocation_option(invocation, "accept");
    request->learn = invocation_option(invocation, "learn");
    request->record = record;
    request->check = record || invocation_option(invocation, "check");
    request->as_client =
        request->learn && (json || invocation_option(invocation, "call") || !has_client());
    if (json && !request->check && !request->learn)
        return fail(err, EINVAL, "--json goes with --check or --learn");
    if (output && !request->learn)
        return fail(err, EINVAL, "--output goes with --learn");
    return output ? check_output(output, request->policy, err) : 0;
}

static int print_result(const struct invocation *invocation, struct wrap_result *result,
                        const char *output, struct error *err)
{
    if (invocation_option(invocation, "json")) {
        print_json(result->report);
    } else {
        fputs(buffer_text(&result->proof), stdout);
        if (!output) /* Without a report, standard output was the client's. */
            fputs(buffer_text(&result->proposal), result->report ? stdout : stderr);
    }
    if (!output)
        return 0;
    if (file_write(AT_FDCWD, output, result->proposal.data, result->proposal.length, 0600) < 0)
        return fail(err, errno, "cannot write %.600s: %m", output);
    print_notice("the proposed policy is in %s", output);
    return 0;
}

static int path_option(const struct invocation *invocation, const char *name, char **path,
                       struct error *err)
{
    const char *given = invocation_option(invocation, name);
    return given && !(*path = settings_parse_path(given, false, err)) ? error_result(err) : 0;
}

static int run_wrap(struct invocation *invocation, struct error *err)
{
    scoped_wrap_policy policy = { 0 };
    scoped(wrap_result_fini) struct wrap_result result = { 0 };
    scoped_free char *record = NULL, *output = NULL;
    struct wrap_request request = { .policy = &policy, .command = &invocation->operands };
    if (read_policy(invocation, &policy, err) < 0 ||
        path_option(invocation, "record", &record, err) < 0 ||
        path_option(invocation, "output", &output, err) < 0 ||
        read_request(invocation, record, output, &request, err) < 0)
        return error_result(err);
    /* Only ever as a hash: many servers take a key as an argument. */
    scoped_free char *line = strings_join(&invocation->operands, " ");
    audit_add_text(invocation->audit, "args", bytes_of(line), false, NULL);
    if (audit_begin(&invocation->settings, invocation->audit, err) < 0)
        return error_result(err);
    int status = wrap_run(&invocation->settings, &request, &result, err);
    if (status == -ENOPKG) {
        print_notice("%s", err->text);
        status = EXIT_NOT_FOUND;
    } else if (status < 0 ||
               /* Again, since the server may have changed the way there. */
               (output && check_output(output, &policy, err) < 0) ||
               print_result(invocation, &result, output, err) < 0) {
        return error_result(err);
    }
    json_put_number(invocation->audit, "exit_code", (uint64_t)status);
    return status;
}

/* clang-format off */
static const struct option_row wrap_options[] = {
    { "read", "PATH", "Show a host folder or file, read-only, at the same path. Credentials in it, such as .env, are hidden unless named. Repeatable." },
    { "watch", "PATH", "The same, with the host's file events and locks. It turns Unix sockets off. Repeatable." },
    { "write", "PATH", "The same, and the server may change it. Repeatable." },
    { "publish", "PORT", "Lead this port of the host's 127.0.0.1 to the server, as for an OAuth callback. Repeatable." },
    { "allow-host", "HOST", "Turn on web mode for this host: name or *.name. Repeatable." },
    { "allow-private", "HOST:PORT", "Let it reach one private service. Repeatable." },
    { "allow-request", "'METHOD HOST/PATH'", "Turn on web mode for such requests to that host, and no others. Repeatable." },
    { "secret", "NAME@HOST[,HOST]", "Turn on web mode for those hosts, and send them the value of NAME. The server has only a placeholder. Repeatable." },
    { "web-ports", "PORTS", "The ports that it may reach on allowed hosts, instead of 80,443." },
    { "env", "NAME", "Pass this variable of cubby's own. If it is missing, nothing starts. Repeatable." },
    { "env-file", "FILE", "Pass the variables in a file of NAME=VALUE lines. Repeatable." },
    { "unix-sockets", NULL, "Let a server with a --write or --watch grant use Unix sockets." },
    { "policy", "FILE", "An INI file with `version = 1` and keys named as these flags." },
    { "name", "NAME", "Keep its private home under this name, whatever its command line." },
    { "install", NULL, "Install an npx or uvx server now, and do not run it." },
    { "update", NULL, "Install it afresh, and pin the new version." },
    { "registry", "URL", "Install from this registry instead of npm's or PyPI." },
    { "install-host", "HOST", "A further host that the installer may reach. Repeatable." },
    { "learn", NULL, "Run confined, and propose a policy for what the server tried." },
    { "output", "FILE", "Write that proposal here." },
    { "check", NULL, "Prove the policy, and exit with 1 if it does not hold." },
    { "call", "'TOOL JSON'", "A sample call for --check or --learn. Repeatable." },
    { "record", "FILE", "Check, then write the policy, the proof and the client's configuration "
                        "into a marked section of this README." },
    { "accept", NULL, "Pin the server's present tools, for a policy with `pin-tools = on`." },
    OPTION_JSON,
    { 0 },
};

const struct command commands_wrap[] = {
    { "wrap", "[GRANTS] -- SERVER...",
      "Confine somebody else's stdio MCP server. It gets its own program, a private home, and "
      "nothing else unless these flags or --policy grant it; cubby's settings grant it nothing. "
      "cubby exits with the server's status.",
      wrap_options, 1, OPERANDS_UNLIMITED, .program_at = 1, .run = run_wrap },
    { 0 },
};
/* clang-format on */
