#include "guest/sudo/sudo.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/file.h"
#include "link/message.h"

#define TYPED_AHEAD_MAX 4096
#define TABLE_MAX (16 * MIB)

struct session {
    int fd, signals_fd;
    /* A terminal belongs to one session, so the command gets another, which we relay. Or -1. */
    int terminal_fd;
    struct termios saved;
    struct buffer typed;
};

static bool agrees(int fd)
{
    char byte;
    return fd_read_all(fd, &byte, 1) == 1;
}

static int dial(pid_t reaper)
{
    struct sockaddr_un address;
    struct ucred peer;
    socklen_t size = sudo_address(reaper, &address);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&address, size) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return -1;
    return peer.pid == reaper && agrees(fd) ? fd_move(&fd) : -1;
}

/* /proc hides it from us, so ask each. The one before our session's leader is nearly always it. */
static int find_reaper(struct error *err)
{
    scoped_buffer table = { 0 };
    int fd = dial(getsid(0) - 1);
    if (fd < 0)
        file_read(AT_FDCWD, "/proc/net/unix", TABLE_MAX, &table);
    for (const char *at = buffer_text(&table); fd < 0 && (at = strstr(at, "@" SUDO_SOCKET));)
        fd = dial((pid_t)strtol(at += strlen("@" SUDO_SOCKET), NULL, 10));
    return fd >= 0 ? fd
                   : fail(err, EPERM,
                          "this command may not change its user, or the sandbox is at its process "
                          "limit");
}

static int send_request(int fd, const int *streams, const struct buffer *request, struct error *err)
{
    scoped_fd folder = open("/proc/self/cwd", O_PATH | O_CLOEXEC);
    if (fd_send(fd, bytes_of("."), streams, 2) < 0 ||
        fd_send(fd, bytes_of("."), (int[]){ streams[2], folder }, 2) < 0 ||
        fd_write_all(fd, request->data, request->length) < 0)
        return fail(err, errno, "cannot pass the command on: %m");
    return 0;
}

static void copy_size(const struct session *session)
{
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(session->terminal_fd, TIOCSWINSZ, &size);
}

/* Returns the command's end, or -1 if we are not in the foreground of a terminal. */
static int open_terminal(struct session *session)
{
    if (!isatty(STDOUT_FILENO) || tcgetpgrp(STDIN_FILENO) != getpgrp() ||
        tcgetattr(STDIN_FILENO, &session->saved) < 0)
        return -1;
    scoped_fd ours = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    int theirs = ioctl(ours, TIOCSPTLCK, &(int){ 0 }) < 0
                     ? -1
                     : ioctl(ours, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (theirs < 0)
        return -1;
    /* What was typed ahead by lines: in raw mode its end of input would become a NUL. */
    for (int lines = 0; lines < TYPED_AHEAD_MAX && fd_is_readable(STDIN_FILENO); lines++)
        if (buffer_read(&session->typed, STDIN_FILENO, 4 * KIB) <= 0)
            buffer_append(&session->typed, &session->saved.c_cc[VEOF], 1);
    struct termios raw = session->saved;
    cfmakeraw(&raw);
    tcsetattr(theirs, TCSANOW, &session->saved);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    session->terminal_fd = fd_move(&ours);
    copy_size(session);
    return theirs;
}

static bool show_output(const struct session *session)
{
    char block[4096];
    ssize_t got = read(session->terminal_fd, block, sizeof block);
    return got > 0 && fd_write_all(STDOUT_FILENO, block, (size_t)got) == 0;
}

static void pass_signal(const struct session *session)
{
    struct signalfd_siginfo info;
    if (read(session->signals_fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGWINCH && session->terminal_fd >= 0)
        copy_size(session);
    else
        send(session->fd, &(char){ (char)info.ssi_signo }, 1, MSG_NOSIGNAL);
}

/* Returns the command's wait status. */
static int attend(struct session *session)
{
    enum { STATUS, SIGNALS, INPUT, TERMINAL };
    struct buffer *typed = &session->typed;
    struct pollfd watched[] = { { session->fd, POLLIN },
                                { session->signals_fd, POLLIN },
                                { session->terminal_fd < 0 ? -1 : STDIN_FILENO, POLLIN },
                                { session->terminal_fd, POLLIN | POLLOUT } };
    while (poll(watched, COUNT_OF(watched), -1) < 0 || !watched[STATUS].revents) {
        if (watched[SIGNALS].revents)
            pass_signal(session);
        if (watched[INPUT].revents && buffer_read(typed, STDIN_FILENO, KIB) <= 0)
            watched[INPUT].fd = -1;
        ssize_t sent = typed->length ? write(session->terminal_fd, typed->data, typed->length) : 0;
        buffer_consume(typed, (size_t)MAX(sent, 0));
        if (watched[TERMINAL].revents & POLLIN)
            show_output(session);
        watched[INPUT].events = typed->length ? 0 : POLLIN;
        watched[TERMINAL].events = POLLIN | (typed->length ? POLLOUT : 0);
    }
    /* What it left in the background may write for ever. */
    for (int blocks = 0; session->terminal_fd >= 0 && blocks < 64 && show_output(session); blocks++)
        continue;
    int status;
    return fd_read_all(session->fd, &status, sizeof status) == sizeof status ? status : SIGKILL;
}

/* Those that the caller ignores, as under nohup, stay ignored. */
static int watch_signals(void)
{
    static const int passed[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH };
    struct sigaction action;
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        if (sigaction(passed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, passed[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

/* Returns the wait status, or fails. */
static int run_through_reaper(const struct sudo_plan *plan, struct error *err)
{
    struct session session = { find_reaper(err), .terminal_fd = -1 };
    if (session.fd < 0)
        return error_result(err);
    session.signals_fd = watch_signals();
    scoped_buffer request = { 0 };
    scoped_fd terminal = open_terminal(&session);
    int streams[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO };
    for (size_t i = 0; i < COUNT_OF(streams) && terminal >= 0; i++)
        streams[i] = isatty(streams[i]) ? terminal : streams[i];
    message_begin(&request, SUDO_RUN);
    message_add_bytes(&request, FIELD_USER, &plan->user, sizeof plan->user);
    message_add_list(&request, FIELD_ARG, &plan->argv);
    for (char **item = environ; *item; item++)
        message_add_text(&request, FIELD_ENV, *item);
    message_add_number(&request, FIELD_MODE, umask(0));
    message_add_number(&request, FIELD_TERMINAL, terminal >= 0);
    int status = send_request(session.fd, streams, &request, err);
    if (status == 0)
        status =
            agrees(session.fd) ? attend(&session) : fail(err, EIO, "the command was not started");
    if (terminal >= 0)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &session.saved);
    buffer_fini(&session.typed);
    return status;
}

static int complain(const char *name, const struct error *err)
{
    dprintf(STDERR_FILENO, "%s: %s\n", name, err->text);
    return 1;
}

static void plan_fini(struct sudo_plan *plan)
{
    strings_fini(&plan->argv);
    free(plan->directory);
}

int sudo_main(char **argv)
{
    const char *name = basename(argv[0]);
    scoped(plan_fini) struct sudo_plan plan = { 0 };
    struct error err;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return 1;
    if (sudo_read_arguments(argv, &plan, &err) < 0)
        return complain(name, &err);
    if (!plan.argv.count || (plan.background && fork() > 0))
        return 0;
    /* With an id of our own we may not be allowed into the other's folder, so the command enters.
     */
    if (plan.directory) {
        struct strings argv_there = { 0 };
        words_add(&argv_there,
                  WORDS("/bin/sh", "-c", "cd -- \"$0\" && exec \"$@\"", plan.directory));
        strings_extend(&argv_there, &plan.argv);
        strings_fini(&plan.argv);
        plan.argv = argv_there;
    }
    if (plan.user.account.uid == geteuid() && plan.user.account.gid == getegid()) {
        execvp(plan.argv.items[0], plan.argv.items);
        int code = errno == ENOENT ? 127 : 126;
        dprintf(STDERR_FILENO, "%s: cannot run '%s': %m\n", name, plan.argv.items[0]);
        return code;
    }
    int status = run_through_reaper(&plan, &err);
    if (status < 0)
        return complain(name, &err);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int sudo_ask_for_packages(int argc, char **argv)
{
    (void)argc, (void)argv;
    struct error err;
    scoped_buffer request = { 0 };
    scoped_fd fd = find_reaper(&err);
    int failed = 1;
    message_begin(&request, SUDO_PACKAGES);
    if (fd < 0 || send_request(fd, (int[]){ STDERR_FILENO, STDERR_FILENO, STDERR_FILENO }, &request,
                               &err) < 0)
        return complain("cubby", &err);
    fd_read_all(fd, &failed, sizeof failed);
    return failed;
}
