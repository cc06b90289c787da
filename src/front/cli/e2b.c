/* `cubby e2b`: the server, for as long as a program runs or until a signal. */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/random.h"
#include "base/sha256.h"
#include "front/cli/command.h"
#include "front/e2b/serve.h"
#include "front/mcp/stdio.h"
#include "front/wording.h"

struct launch {
    struct invocation *invocation;
    char *key;
    int stop_fd;
    struct program program;
    struct error failure;
};

static volatile sig_atomic_t program_pid;

static void pass_signal(int number)
{
    int saved = errno;
    if (number == SIGTERM || number == SIGHUP) /* The terminal sends it the others. */
        kill(program_pid, number);
    errno = saved;
}

static void start_program(struct launch *launch, struct strings *env)
{
    static const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO };
    const struct strings *argv = &launch->invocation->operands;
    words_add(env, WORDS("E2B_DEBUG", "E2B_DOMAIN", "E2B_ACCESS_TOKEN"));
    const struct program_call call = { argv, env, .interactive = true };
    bool started =
        program_start(&call, fds, COUNT_OF(fds), &launch->program, &launch->failure) == 0;
    epoll_ctl(launch->stop_fd, EPOLL_CTL_ADD,
              started ? launch->program.pid_fd : eventfd(1, EFD_CLOEXEC),
              &(struct epoll_event){ EPOLLIN });
    if (!started)
        return;
    program_pid = launch->program.pid;
    static const int signals[] = { SIGTERM, SIGHUP, SIGINT, SIGQUIT };
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i],
                  &(struct sigaction){ .sa_handler = pass_signal, .sa_flags = SA_RESTART }, NULL);
}

static void on_listening(void *user, const char *url)
{
    struct launch *launch = user;
    scoped_strings env = { 0 };
    strings_adopt(&env, xformat("E2B_API_URL=%s", url));
    strings_adopt(&env, xformat("E2B_SANDBOX_URL=%s", url));
    if (launch->key)
        strings_adopt(&env, xformat("E2B_API_KEY=%s", launch->key));
    if (launch->invocation->operands.count) {
        start_program(launch, &env);
        return;
    }
    print_notice("serving E2B's API until you press Ctrl-C. Give programs these variables%s",
                 launch->key ? "" : ", and a token as E2B_API_KEY");
    for (size_t i = 0; i < env.count; i++)
        printf("export %s\n", env.items[i]);
    fflush(stdout);
}

/* Some versions of the SDKs take no other shape. */
static char *new_key(void)
{
    scoped_free char *seed = random_name("", 32);
    return xformat("e2b_%.40s", sha256_of(bytes_of(seed)).text);
}

static int serve(struct invocation *invocation, struct error *err)
{
    const struct http_settings *http = &invocation->settings.http;
    const char *address = invocation_option(invocation, "http");
    bool runs = invocation->operands.count;
    if (!backend_find(invocation->settings.backend, err))
        return error_result(err);
    if (strings_lookup(&invocation->flags, "project"))
        return fail(err, EINVAL,
                    "E2B's sandboxes have no project; upload the files, or show them with --read");
    scoped_free char *key =
        runs || !(http->token || http->token_file || http->no_token) ? new_key() : NULL;
    struct launch launch = { invocation, key,
                             runs ? epoll_create1(EPOLL_CLOEXEC) : process_catch_stop(err),
                             PROGRAM_NONE };
    if (launch.stop_fd < 0)
        return runs ? fail(err, errno, "cannot watch the program: %m") : error_result(err);
    invocation->context.from_tool = true;
    invocation->context.wording = &wording_for_programs;
    invocation->context.fork_keepers = false;
    sandbox_sweep_later(&invocation->context);
    int result =
        e2b_serve(&(struct e2b_plan){ &invocation->context, address ? address : "127.0.0.1:0", key,
                                      launch.stop_fd, on_listening, &launch },
                  err);
    if (result < 0)
        return result;
    int status = launch.program.pid > 0 ? program_wait(&launch.program) : 0;
    if (result > 0)
        _exit(status);
    *err = launch.failure;
    return err->code ? error_result(err) : status;
}

const struct command commands_e2b[] = {
    { "e2b", "[OPTIONS] [-- PROGRAM [ARG...]]",
      "Serve E2B's API, so that its SDKs run on cubby. A program gets the three variables that "
      "they "
      "need; without one, they are printed. The settings are the ceiling for what it can ask.",
      (const struct option_row[]){
          { "http", "ADDR:PORT", "Listen there, instead of on a free port of 127.0.0.1." }, { 0 } },
      0, OPERANDS_UNLIMITED, .program_at = 1, .unlogged = true, .run = serve },
    { 0 },
};
