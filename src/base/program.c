#include "base/program.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "config.h"

#define ERRORS_MAX (64 * KIB)
#define QUOTE_MAX 600
#define STACK_BYTES (128 * KIB)

const char *own_file = "/proc/self/exe";

void program_result_fini(struct program_result *result)
{
    buffer_fini(&result->out);
    buffer_fini(&result->errors);
}

const char *variable_text(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool variable_is_listed(const char *list, const char *assignment)
{
    for (size_t length; list && *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        bool prefix = list[length - 1] == '*';
        if (strncmp(assignment, list, length - prefix) == 0 &&
            (prefix || assignment[length] == '='))
            return true;
    }
    return false;
}

static struct strings withheld;

void program_withhold(const char *name)
{
    strings_add_once(&withheld, name);
}

static void build_environment(const struct program_call *call, struct strings *env)
{
    const struct strings *changes = call->env;
    for (char **item = environ; *item; item++) {
        scoped_free char *name = xstrndup(*item, strcspn(*item, "="));
        if ((call->only_env ? variable_is_listed(call->only_env, *item)
                            : !strings_contain(&withheld, name)) &&
            (!changes || !strings_contain(changes, name)))
            strings_add(env, *item);
    }
    for (size_t i = 0; changes && i < changes->count; i++)
        if (strchr(changes->items[i], '='))
            strings_assign(env, changes->items[i]);
}

/* The last two are NixOS's. */
static char *find_file(const struct program_call *call)
{
    static const char *const folders[] = { "/usr/bin", "/bin", "/run/wrappers/bin",
                                           "/run/current-system/sw/bin" };
    for (size_t i = 0; call->system && i < COUNT_OF(folders); i++) {
        scoped_free char *path = xformat("%s/%s", folders[i], call->argv->items[0]);
        if (access(path, X_OK) == 0 || i + 1 == COUNT_OF(folders))
            return take(path);
    }
    return xstrdup(call->path ? call->path : call->argv->items[0]);
}

struct start {
    const struct program_call *call;
    const char *file;
    char **env;
    int fds[FD_ARRANGE_MAX], count;
    pid_t parent;
    int failure;
};

/* It shares our memory until the exec, so it allocates nothing, and no handler of ours may run. */
__attribute__((no_sanitize_address)) static int become_program(void *user)
{
    static const int handled[] = { SIGINT, SIGTERM, SIGHUP, SIGPIPE };
    struct start *start = user;
    const struct program_call *call = start->call;
    sigset_t none;
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        signal(handled[i], SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if ((call->interactive || setsid() >= 0) &&
        (call->detached || (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == start->parent)) &&
        fd_arrange(start->fds, start->count) == 0)
        execvpe(start->file, call->argv->items, start->env);
    start->failure = errno;
    return 127;
}

int program_start(const struct program_call *call, const int *fds, int count,
                  struct program *program, struct error *err)
{
    const char *name = call->argv->items[0];
    scoped_strings env = { 0 };
    scoped_free char *file = find_file(call), *stack = xrealloc(NULL, STACK_BYTES, 1);
    scoped_fd null = open("/dev/null", O_RDWR | O_CLOEXEC);
    build_environment(call, &env);
    char *no_env[] = { NULL };
    struct start start = { call, file, env.items ? env.items : no_env, .count = MAX(count, 3),
                           .parent = getpid() };
    for (int i = 0; i < start.count; i++)
        start.fds[i] = i < count && fds[i] >= 0 ? fds[i] : null;
    if (call->interactive)
        start.fds[STDERR_FILENO] = STDERR_FILENO;

    /* Unlike fork(), this takes no longer in a large server. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    program->pid =
        null < 0 ? -1
                 : clone(become_program, stack + STACK_BYTES,
                         CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD, &start, &program->pid_fd);
    int refusal = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (program->pid < 0)
        return fail(err, refusal, "cannot start %.200s: %m", name);
    if (!start.failure)
        return 0;
    program_wait(program);
    if (start.failure == ENOENT)
        return fail_as(err, REASON_NO_PROGRAM, ENOTSUP,
                       "there is no %.200s on the PATH; install it", name);
    return fail(err, ENOTSUP, "cannot run %.200s: %s", name, strerror(start.failure));
}

int program_wait(struct program *program)
{
    int status = 0;
    if (program->pid <= 0 || TEMP_FAILURE_RETRY(waitpid(program->pid, &status, 0)) < 0)
        status = SIGKILL;
    program->pid = 0;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* False at the end of the stream, or when nothing more is there. */
static bool collect(int *fd, struct buffer *into)
{
    ssize_t got = *fd < 0 ? 0 : buffer_read(into, *fd, 64 * KIB);
    if (got == 0)
        fd_drop(fd);
    return got > 0 && into->length <= PROGRAM_OUTPUT_MAX;
}

static void feed(int *fd, struct bytes *input)
{
    ssize_t sent = *fd < 0 ? 0 : send(*fd, input->data, input->size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0)
        *input = (struct bytes){ input->data + sent, input->size - (size_t)sent };
    if (!input->size || (sent < 0 && errno != EAGAIN))
        fd_drop(fd);
}

static int converse(const struct program_call *call, int pid_fd, int *ours[3],
                    struct program_result *result, struct error *err)
{
    const char *name = call->argv->items[0];
    struct bytes input = call->input;
    for (uint64_t end_ms = clock_now_ms() + call->timeout_ms;;) {
        struct pollfd watched[] = { { pid_fd, POLLIN },
                                    { call->cancel_fd ? *call->cancel_fd : -1, POLLIN },
                                    { *ours[0], POLLOUT },
                                    { *ours[1], POLLIN },
                                    { *ours[2], POLLIN } };
        uint64_t now_ms = clock_now_ms();
        if (now_ms >= end_ms)
            return fail(err, ETIMEDOUT, "%.200s did not finish within %s", name,
                        units_duration(call->timeout_ms).text);
        poll(watched, COUNT_OF(watched), (int)MIN(end_ms - now_ms, MINUTE_MS));
        if (watched[1].revents)
            return fail_cancelled(err);
        feed(ours[0], &input);
        while (collect(ours[1], &result->out) || collect(ours[2], &result->errors))
            continue;
        if (MAX(result->out.length, result->errors.length) > PROGRAM_OUTPUT_MAX)
            return fail(err, ENOTSUP, "%.200s printed over 64 MiB", name);
        if (watched[0].revents)
            return 0;
    }
}

int program_try(const struct program_call *call, struct program_result *result, struct error *err)
{
    scoped_program child = PROGRAM_NONE;
    scoped_fd in = -1, out = -1, errors = -1, their_in = -1, their_out = -1, their_errors = -1;
    if (fd_socket_pair(SOCK_STREAM, &in, &their_in) < 0 || fd_pipe(&out, &their_out) < 0 ||
        fd_pipe(&errors, &their_errors) < 0 || fd_set_nonblocking(out) < 0 ||
        fd_set_nonblocking(errors) < 0)
        return fail(err, errno, "cannot start %.200s: %m", call->argv->items[0]);
    if (program_start(call, (int[]){ their_in, their_out, their_errors }, 3, &child, err) < 0)
        return error_result(err);
    fd_drop(&their_in);
    fd_drop(&their_out);
    fd_drop(&their_errors);
    if (converse(call, child.pid_fd, (int *[]){ &in, &out, &errors }, result, err) < 0)
        return error_result(err);
    result->status = program_wait(&child);
    return 0;
}

int program_run(const struct program_call *call, struct buffer *out, struct error *err)
{
    scoped_program_result result = { 0 };
    if (program_try(call, &result, err) < 0)
        return error_result(err);
    const struct buffer *said = result.errors.length ? &result.errors : &result.out;
    if (result.status) {
        error_set(err, ENOTSUP, "%.200s failed with status %d", call->argv->items[0],
                  result.status);
        program_quote((struct bytes){ said->data, said->length }, err);
        return error_result(err);
    }
    if (out && result.out.length)
        buffer_append(out, result.out.data, result.out.length);
    return 0;
}

int program_stream(const struct program_call *call, struct program *program, struct error *err)
{
    scoped_fd ours = -1, theirs = -1;
    *program = PROGRAM_NONE;
    if ((program->errors_fd = capture_open(ERRORS_MAX)) < 0 ||
        fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0)
        error_set(err, errno, "cannot start %.200s: %m", call->argv->items[0]);
    else if (program_start(call, (int[]){ theirs, theirs, program->errors_fd }, 3, program, err) ==
             0)
        return fd_move(&ours);
    program_close(program);
    return error_result(err);
}

void program_explain(const struct program *program, struct error *err)
{
    scoped_buffer said = { 0 };
    capture_read(program->errors_fd, &said);
    program_quote((struct bytes){ said.data, said.length }, err);
}

void program_close(struct program *program)
{
    if (program->pid > 0) {
        kill(-program->pid, SIGKILL);
        kill(program->pid, SIGKILL); /* An interactive one has no group of its own. */
        program_wait(program);
    }
    fd_drop(&program->pid_fd);
    fd_drop(&program->errors_fd);
    *program = PROGRAM_NONE;
}

void program_quote(struct bytes said, struct error *err)
{
    char line[QUOTE_MAX];
    size_t length = 0;
    for (size_t i = said.size - MIN(said.size, sizeof line); i < said.size; i++) {
        unsigned char byte = (unsigned char)said.data[i];
        if (byte > ' ' || (length && line[length - 1] != ' '))
            line[length++] = (char)(byte <= ' ' ? ' ' : byte < 0x7f ? byte : '?');
    }
    if (length)
        error_append(err, ": %.*s", (int)length - (line[length - 1] == ' '), line);
}

int capture_open(size_t max_bytes)
{
    scoped_fd fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)max_bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return -1;
    return fd_move(&fd);
}

void capture_read(int fd, struct buffer *out)
{
    struct stat file;
    off_t position = lseek(fd, 0, SEEK_CUR); /* The program shares it, and can move it anywhere. */
    if (position <= 0 || fstat(fd, &file) < 0)
        return;
    size_t size = (size_t)MIN(position, file.st_size);
    ssize_t got = pread(fd, buffer_reserve(out, size), size, 0);
    out->length += (size_t)MAX(got, 0);
}

char *program_self(void)
{
    return file_read_link(AT_FDCWD, "/proc/self/exe");
}

bool program_is_ours(const char *path)
{
    scoped_free char *self = program_self(), *own = file_read_link(AT_FDCWD, own_file);
    return (self && text_equal(path, self)) || (own && text_equal(path, own));
}

char *program_path(const char *name, struct error *err)
{
    static const char *const places[] = { ".", CUBBY_LIBEXEC_FROM_BIN };
    scoped_free char *self = program_self(), *folder = NULL, *own_name = NULL;
    path_split(self ? self : "/", &folder, &own_name);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        scoped_free char *path = xformat("%s/%s/%s", folder, places[i], name);
        if (access(path, X_OK) == 0)
            return take(path);
    }
    error_set(err, ENOTSUP, "%s is missing from %s/" CUBBY_LIBEXEC_FROM_BIN "; reinstall cubby",
              name, folder);
    return NULL;
}
