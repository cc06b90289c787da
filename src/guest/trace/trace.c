#include "guest/trace/trace.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "guest/modes.h"
#include "guest/notify.h"
#include "link/message.h"

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

#define REMEMBERED 4096
#define NETWORK_NEWS_MS 200
#define LAST_BLOCKS_MAX 32

struct tracer {
    struct buffer message;
    uint64_t seen[REMEMBERED]; /* Hashes of recent reports. */
    uint64_t network_ms;
};

static void send_message(const struct tracer *tracer)
{
    fd_write_all(STDERR_FILENO, tracer->message.data, tracer->message.length);
}

static void report_path(void *user, enum trace_use use, const char *path)
{
    struct tracer *tracer = user;
    uint64_t hash = 0xcbf29ce484222325U + use; /* FNV-1a */
    for (const char *at = path; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3U;
    if (tracer->seen[hash % REMEMBERED] == hash)
        return;
    tracer->seen[hash % REMEMBERED] = hash;
    message_begin(&tracer->message, TRACE_PATH);
    message_add_number(&tracer->message, FIELD_TRACE_USE, use);
    message_add_text(&tracer->message, FIELD_PATH, path);
    send_message(tracer);
}

static void report_network(void *user)
{
    struct tracer *tracer = user;
    if (clock_now_ms() - tracer->network_ms < NETWORK_NEWS_MS)
        return;
    tracer->network_ms = clock_now_ms();
    message_begin(&tracer->message, TRACE_NETWORK);
    send_message(tracer);
}

static void report_dead_end(void *user, const char *address, unsigned port)
{
    struct tracer *tracer = user;
    message_begin(&tracer->message, TRACE_CONNECT);
    message_add_text(&tracer->message, FIELD_HOST, address);
    message_add_number(&tracer->message, FIELD_PORT, port);
    send_message(tracer);
}

static void report_text(struct tracer *tracer, const char *data, size_t size)
{
    message_begin(&tracer->message, TRACE_STDERR);
    message_add_bytes(&tracer->message, FIELD_DATA, data, size);
    send_message(tracer);
}

static bool pass_errors(struct tracer *tracer, int fd)
{
    static char block[64 * KIB];
    ssize_t got = read(fd, block, sizeof block);
    if (got > 0)
        report_text(tracer, block, (size_t)got);
    return got > 0;
}

static int examine(const struct seccomp_notif *call, void *tracer)
{
    trace_examine(call,
                  &(struct trace_reporter){ report_path, report_network, report_dead_end, tracer });
    return 0;
}

/* It shares our descriptors until it has made the listener, whose number it then tells us. */
static _Noreturn void become_program(char **argv, int errors_fd, int news_fd)
{
    sigset_t none;
    int listener = trace_listen(), why = errno;
    if (unshare(CLONE_FILES) < 0 || dup2(errors_fd, STDERR_FILENO) < 0)
        listener = -1;
    fd_write_all(news_fd, &listener, sizeof listener);
    if (listener < 0)
        dprintf(errors_fd, "cubby: refused paths cannot be reported here: %s\n", strerror(why));
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(argv[0], argv);
    why = errno;
    dprintf(errors_fd, "cubby: cannot run '%.300s': %s\n", argv[0], strerror(why));
    _exit(why == ENOENT ? 127 : 126);
}

static int watch(struct tracer *tracer, pid_t program, int children_fd, int errors_fd, int listener)
{
    struct pollfd fds[] = { { listener, POLLIN }, { errors_fd, POLLIN }, { children_fd, POLLIN } };
    struct signalfd_siginfo info;
    int status;
    do {
        while (poll(fds, COUNT_OF(fds), -1) < 0)
            continue;
        if (fds[0].revents & POLLIN)
            notify_serve(listener, examine, tracer);
        else if (fds[0].revents)
            fds[0].fd = -1;
        if (fds[1].revents && !pass_errors(tracer, errors_fd))
            fds[1].fd = -1;
    } while (!fds[2].revents || read(children_fd, &info, sizeof info) < 0 ||
             waitpid(program, &status, WNOHANG) != program);
    for (int i = 0; i < LAST_BLOCKS_MAX && fd_wait(errors_fd, POLLIN, 0) > 0; i++)
        if (!pass_errors(tracer, errors_fd))
            break;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* `argv` is the program. Returns its exit status, or 128 and its signal. */
int mode_trace(int argc, char **argv)
{
    static struct tracer tracer;
    int errors[2], news[2], listener = -1;
    sigset_t signals;
    sigfillset(&signals); /* A signal to the job reaches the program too. */
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int children_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (argc < 1 || children_fd < 0 || pipe2(errors, O_CLOEXEC) < 0 || pipe2(news, O_CLOEXEC) < 0)
        return 125;
    pid_t program = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (program == 0)
        become_program(argv, errors[1], news[1]);
    if (program < 0 || fd_read_all(news[0], &listener, sizeof listener) < 0)
        return 125;
    close(errors[1]);
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    /* From Linux 6.6 this hands the CPU straight over, both ways. */
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
    return watch(&tracer, program, children_fd, errors[0], listener);
}
