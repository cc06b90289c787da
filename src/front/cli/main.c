#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "config.h"
#include "front/cli/command.h"
#include "front/http/server.h"
#include "front/mcp/revision.h"
#include "front/profiles/profile.h"
#include "front/tools/slow_start.h"
#include "front/wording.h"
#include "keeper/keeper.h"
#include "sandbox/copy.h"
#include "storage/image/catalog.h"
#include "storage/layers/delta.h"
#include "storage/layers/layers.h"
#include "storage/layers/usage.h"
#include "storage/project/scanner.h"
#include "store/audit.h"

/* Sets `*words` to how many arguments name the command. */
static const struct command *find_command(int argc, char **argv, int *words)
{
    scoped_free char *two = argc > 1 ? xformat("%s %s", argv[0], argv[1]) : NULL;
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        *words = strchr(command->name, ' ') ? 2 : 1;
        if (*words <= argc && text_equal(command->name, *words == 2 ? two : argv[0]))
            break;
    }
    return command;
}

static int open_debug_log(const char *path, struct error *err)
{
    struct stat file;
    scoped_fd fd =
        open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0 || fstat(fd, &file) < 0)
        return fail(err, errno, "cannot open --debug-log %.600s: %m", path);
    if (!S_ISREG(file.st_mode)) /* A keeper would hold a pipe or a terminal open. */
        return fail(err, EINVAL, "--debug-log %.600s is not a regular file; name one", path);
    error_log_to(fd_move(&fd));
    return 0;
}

static int run_logged(struct invocation *invocation, struct error *err)
{
    if (invocation->settings.debug_log && open_debug_log(invocation->settings.debug_log, err) < 0)
        return error_result(err);
    const struct command *command = invocation->command;
    uint64_t began_ms = clock_now_ms();
    scoped_json *entry = invocation->audit = audit_entry("command");
    json_put(entry, "tool", json_format("cubby %s", command->name));
    if (!command->unlogged && audit_begin(&invocation->settings, entry, err) < 0)
        return error_result(err);
    int result = command->run(invocation, err);
    if (result >= 0 && fflush(stdout) != 0)
        result = errno == EPIPE ? 128 + SIGPIPE : fail(err, errno, "cannot write the output: %m");
    if (!command->unlogged)
        audit_end(&invocation->settings, entry, audit_outcome(result < 0 ? err : NULL), began_ms);
    return result;
}

/* A profile keeps the other server's exit codes for a bad start. */
static int refuse_start(int exit_code, const struct error *err)
{
    if (exit_code)
        print_notice("%s", err->text);
    return exit_code ? exit_code : error_result(err);
}

static int run_profile(const struct profile *profile, struct invocation *invocation,
                       struct error *err)
{
    if (profile_load_settings(profile, &invocation->settings, &invocation->options, err) < 0)
        return refuse_start(profile->setting_exit, err);
    if (profile->bad_settings && profile->bad_settings->code)
        print_notice("%s", profile->bad_settings->text);
    revision_name_server(profile->server_name);
    invocation->context.outlived = profile->outlived;
    return run_logged(invocation, err);
}

/* Every user of the host can read a command line, and a server's lasts for hours. */
static void erase_env_values(char **argv)
{
    for (int i = 0; argv[i] && !text_equal(argv[i], "--"); i++) {
        bool follows_flag = i && text_equal(argv[i - 1], "--env");
        char *variable = text_starts(argv[i], "--env=") ? argv[i] + strlen("--env=")
                         : follows_flag                 ? argv[i]
                                                        : NULL;
        char *equals = variable ? strchr(variable, '=') : NULL;
        if (equals)
            memset(equals + 1, '*', strlen(equals + 1));
    }
}

/* The command's own arguments begin at argv[first]. */
static int parse_and_run(struct invocation *invocation, char **argv, int first, struct error *err)
{
    scoped_strings args = { 0 };
    words_add(&args, (const char *const *)argv + first);
    const struct profile *profile =
        text_equal(invocation->command->name, "mcp") ? profile_named_in(&args) : NULL;
    int result = profile && profile->take_flags ? profile->take_flags(&args, err) : 0;
    if (result == 0)
        result = invocation_parse(invocation, (int)args.count, args.items, err);
    if (result < 0)
        return refuse_start(profile ? profile->usage_exit : 0, err);
    if (result > 0) {
        help_command(invocation->command);
        return 0;
    }
    if ((text_index(WORDS("dashboard", "e2b"), invocation->command->name) >= 0 ||
         invocation_option(invocation, "http") ||
         (profile && profile->serves_http && profile->serves_http())) &&
        http_enter_program(argv, err) < 0)
        return error_result(err);
    erase_env_values(argv + first);
    if (profile)
        return run_profile(profile, invocation, err);
    if (invocation->command->before_settings &&
        invocation->command->before_settings(invocation, err) < 0)
        return error_result(err);
    return settings_load(&invocation->settings, err) < 0 ? error_result(err)
                                                         : run_logged(invocation, err);
}

static int invoke(const struct command *command, char **argv, int first, struct error *err)
{
    struct invocation invocation = { .command = command };
    context_init(&invocation.context, &invocation.settings, &wording_for_commands);
    invocation.context.fork_keepers = true;
    invocation.caller = (struct caller){ .context = &invocation.context, .cancel_fd = -1 };
    int result = parse_and_run(&invocation, argv, first, err);
    slow_start_end_all();
    context_fini(&invocation.context);
    audit_close();
    settings_fini(&invocation.settings);
    strings_fini(&invocation.operands);
    strings_fini(&invocation.options);
    strings_fini(&invocation.flags);
    return result;
}

static int show_help(int argc, char **argv)
{
    int words;
    const struct command *command = find_command(argc, argv, &words);
    if (command)
        help_command(command);
    else if (argc && text_equal(argv[0], "settings"))
        help_settings();
    else if (argc && text_equal(argv[0], "reference"))
        reference_print();
    else
        help_overview();
    return 0;
}

static int refuse_command(const char *name)
{
    scoped_free char *prefix = xformat("%s ", name);
    scoped_strings subcommands = { 0 };
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++)
        if (text_starts(command->name, prefix))
            strings_add(&subcommands, command->name + strlen(prefix));
    scoped_free char *list = strings_join(&subcommands, ", ");
    if (subcommands.count)
        print_notice("`cubby %s` needs one of: %s", name, list);
    else if (*name == '-')
        print_notice("the command comes first, as in `cubby run %s ...`", name);
    else
        print_notice("there is no command '%s'; `cubby help` lists them", name);
    return EXIT_CUBBY_FAILED;
}

int main(int argc, char **argv)
{
    /* If one of these were closed, the next file that we open would be mistaken for it. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return EXIT_CUBBY_FAILED;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    helper_serve(argc, argv,
                 HELPER_JOBS(&helper_job_remove, &helper_job_count, &helper_job_merge,
                             &helper_job_delta, &helper_job_skeleton, &helper_job_scan,
                             &helper_job_copy_out));
    const char *first = argc > 1 ? argv[1] : "help";
    if (text_equal(first, "keeper"))
        return keeper_main(argc - 2, argv + 2);
    if (text_equal(first, "--version") || text_equal(first, "version"))
        return puts("cubby " CUBBY_VERSION) < 0 ? EXIT_CUBBY_FAILED : 0;
    if (text_equal(first, "help") || text_equal(first, "--help") || text_equal(first, "-h"))
        return show_help(MAX(argc - 2, 0), argv + 2);
    int words;
    const struct command *command = find_command(argc - 1, argv + 1, &words);
    if (!command)
        return refuse_command(first);
    struct error err;
    int result = invoke(command, argv, 1 + words, &err);
    if (result < 0)
        print_notice("%s", err.text);
    return result < 0 ? EXIT_CUBBY_FAILED : result;
}
