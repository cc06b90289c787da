#include "guest/sudo/sudo.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <unistd.h>

#include "base/strings.h"

struct options {
    const char *user, *group, *shell, *command, *directory;
    bool login, via_shell, keeps_home, only_checks, lists, direct;
    char **rest;
};

/* clang-format off */
static const struct option sudo_options[] = {
    { "user", 1, NULL, 'u' }, { "group", 1, NULL, 'g' }, { "chdir", 1, NULL, 'D' },
    { "prompt", 1, NULL, 'p' }, { "login", 0, NULL, 'i' }, { "shell", 0, NULL, 's' },
    { "preserve-env", 2, NULL, 'E' }, { "set-home", 0, NULL, 'H' }, { "stdin", 0, NULL, 'S' },
    { "non-interactive", 0, NULL, 'n' }, { "validate", 0, NULL, 'v' }, { "list", 0, NULL, 'l' },
    { "background", 0, NULL, 'b' }, { "askpass", 0, NULL, 'A' }, { "version", 0, NULL, 'V' },
    { "reset-timestamp", 0, NULL, 'k' }, { "remove-timestamp", 0, NULL, 'K' },
    { "preserve-groups", 0, NULL, 'P' }, { 0 },
};
static const struct option su_options[] = {
    { "command", 1, NULL, 'c' }, { "session-command", 1, NULL, 'c' }, { "shell", 1, NULL, 's' },
    { "user", 1, NULL, 'u' }, { "group", 1, NULL, 'g' }, { "login", 0, NULL, 'l' },
    { "preserve-environment", 0, NULL, 'm' }, { "whitelist-environment", 1, NULL, 'w' },
    { "pty", 0, NULL, 'P' }, { 0 },
};
/* clang-format on */

static int read_sudo(int argc, char **argv, struct options *options, struct sudo_plan *plan,
                     struct error *err)
{
    bool sets_home = false;
    for (int letter;
         (letter = getopt_long(argc, argv, "+u:g:D:p:isEHSnvlbAVkKP", sudo_options, NULL)) >= 0;) {
        if (letter == '?')
            return fail(err, EINVAL,
                        "usage: sudo [-u USER] [-g GROUP] [-D DIR] [-bEHins] [NAME=VALUE] COMMAND");
        options->user = letter == 'u' ? optarg : options->user;
        options->group = letter == 'g' ? optarg : options->group;
        options->directory = letter == 'D' ? optarg : options->directory;
        options->login |= letter == 'i';
        options->via_shell |= letter == 'i' || letter == 's';
        options->keeps_home |= letter == 'E' && !optarg;
        options->only_checks |= strchr("vkK", letter) != NULL;
        options->lists |= letter == 'l' || letter == 'V';
        plan->background |= letter == 'b';
        sets_home |= letter == 'H' || letter == 'i';
    }
    options->keeps_home &= !sets_home;
    options->direct = !options->via_shell;
    options->shell = options->login ? NULL : getenv("SHELL");
    options->rest = argv + optind;
    return 0;
}

static int read_su(int argc, char **argv, struct options *options, struct error *err)
{
    for (int letter; (letter = getopt_long(argc, argv, "c:s:u:g:w:lmpP", su_options, NULL)) >= 0;) {
        if (letter == '?')
            return fail(
                err, EINVAL,
                "usage: su [-] [-s SHELL] [-c COMMAND] [USER], or runuser -u USER -- COMMAND");
        options->user = letter == 'u' ? optarg : options->user;
        options->group = letter == 'g' ? optarg : options->group;
        options->command = letter == 'c' ? optarg : options->command;
        options->shell = letter == 's' ? optarg : options->shell;
        options->login |= letter == 'l';
        options->keeps_home |= letter == 'm' || letter == 'p';
    }
    options->rest = argv + optind;
    options->direct = options->user != NULL;
    if (!options->direct && *options->rest && text_equal(*options->rest, "-")) {
        options->login = true;
        options->rest++;
    }
    if (!options->direct && *options->rest)
        options->user = *options->rest++;
    return 0;
}

/* As sudo does it: the shell expands variables, and nothing else. */
static char *quote_for_shell(char **words)
{
    scoped_buffer line = { 0 };
    for (; *words; words++) {
        for (const char *at = *words; *at; at++)
            buffer_printf(&line, isalnum((unsigned char)*at) || strchr("_-$", *at) ? "%c" : "\\%c",
                          *at);
        buffer_append_text(&line, words[1] ? " " : "");
    }
    return xstrdup(buffer_text(&line));
}

static void name_caller(void)
{
    scoped_free char *number = xformat("#%u", getuid()), *group = xformat("%u", getgid());
    scoped_free char *shell = NULL;
    struct user caller;
    setenv("SUDO_USER", user_find(number, &caller, &shell) ? caller.account.name : number, 1);
    setenv("SUDO_UID", number + 1, 1);
    setenv("SUDO_GID", group, 1);
}

static int find_target(const struct options *options, struct user *user, char **shell,
                       struct error *err)
{
    const char *name = options->user ? options->user : "root", *own = getenv("USER");
    gid_t gid;
    if (!user_find(name, user, shell)) {
        /* A profile calls root by its own account's name. */
        if (getuid() || !own || !text_equal(name, own))
            return fail(err, ENOENT, "unknown user %.200s", name);
        snprintf(user->account.name, sizeof user->account.name, "%s", name);
    }
    if (options->group && !user_find_group(options->group, &gid))
        return fail(err, ENOENT, "unknown group %.200s", options->group);
    if (options->group)
        user->account.gid = gid;
    return 0;
}

static void add_shell(const struct options *options, const char *shell, struct strings *argv)
{
    strings_add(argv, shell);
    if (options->login)
        strings_add(argv, "-l");
    if (options->via_shell && *options->rest) {
        strings_add(argv, "-c");
        strings_adopt(argv, quote_for_shell(options->rest));
    } else if (options->command) {
        words_add(argv, WORDS("-c", options->command));
    }
}

int sudo_read_arguments(char **argv, struct sudo_plan *plan, struct error *err)
{
    struct options options = { 0 };
    scoped_free char *own_shell = NULL;
    const struct account *who = &plan->user.account;
    bool is_sudo = text_equal(basename(argv[0]), "sudo");
    int argc = 0;
    while (argv[argc])
        argc++;
    if ((is_sudo ? read_sudo(argc, argv, &options, plan, err)
                 : read_su(argc, argv, &options, err)) < 0 ||
        find_target(&options, &plan->user, &own_shell, err) < 0)
        return error_result(err);
    if (options.lists)
        puts("This is cubby's sudo. It runs any command as any user, with no password.");
    if (options.lists || (options.only_checks && !*options.rest))
        return 0;
    /* Nobody logs in to a sandbox, so an account that forbids it still gets a shell. */
    bool barred = strstr(own_shell, "nologin") || text_equal(basename(own_shell), "false");
    scoped_free char *shell = xstrdup(options.shell ? options.shell
                                      : barred      ? "/bin/sh"
                                                    : own_shell);
    if (is_sudo)
        name_caller();
    if (!options.keeps_home && *who->home)
        setenv("HOME", who->home, 1);
    setenv("USER", who->name, 1);
    setenv("LOGNAME", who->name, 1);
    setenv("SHELL", shell, 1);
    while (is_sudo && *options.rest && strchr(*options.rest, '='))
        putenv(*options.rest++);
    plan->directory = text_copy(options.login && !options.directory &&
                                        (plan->user.ours || access(who->home, F_OK) == 0)
                                    ? who->home
                                    : options.directory);
    if (!options.direct)
        add_shell(&options, shell, &plan->argv);
    if (!options.via_shell)
        words_add(&plan->argv, (const char *const *)options.rest);
    return plan->argv.count ? 0 : fail(err, EINVAL, "give a command, or -i for a shell");
}
