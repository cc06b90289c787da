#include "guest/spawn.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/capability.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "guest/asks.h"
#include "guest/calls.h"
#include "guest/sudo/sudo.h"
#include "guest/workload.h"
#include "link/restrict.h"

enum { REPORT_FD = SPAWN_FDS };
_Static_assert(ASK_FD == REPORT_FD + 1, "a reaper's descriptors have no gap");

struct reaper {
    const struct spawn *spawn;
    const struct guest_config *config;
    struct user user;
    struct calls calls;
    pid_t command;
    bool reported;
};

static _Noreturn void give_up(int exit_code, const char *action, const char *subject)
{
    char text[512];
    int length = snprintf(text, sizeof text, "cubby: cannot %s '%.300s': %m\n", action, subject);
    fd_write_all(STDERR_FILENO, text, MIN((size_t)length, sizeof text - 1));
    _exit(exit_code);
}

/* Or somebody with an id of their own could not open /dev/stdout, or a long script. */
static int hand_over_streams(const struct reaper *self)
{
    const struct account *who = &self->user.account;
    struct stat found;
    for (int fd = 0; fd < SPAWN_FDS && who->uid && self->user.namespace_fd < 0; fd++)
        if (!self->spawn->for_sudo && fstat(fd, &found) == 0 &&
            (!S_ISCHR(found.st_mode) || isatty(fd)) && fchown(fd, who->uid, who->gid) < 0 &&
            errno != EPERM)
            return -1;
    return 0;
}

static bool is_tracer(const struct spawn *spawn)
{
    return !spawn->shell && text_equal(spawn->argv[0], "/proc/self/exe") && spawn->argv[1] &&
           text_equal(spawn->argv[1], "trace");
}

/* Runs in the reaper's memory and with its descriptors, until the exec. It allocates nothing. */
static int become_command(void *reaper)
{
    struct reaper *self = reaper;
    const struct spawn *spawn = self->spawn;
    struct error ignored;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (setsid() < 0 || (spawn->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) ||
        capability_use_only(UINT64_MAX) < 0 || workload_enter(self->config) < 0)
        give_up(125, "confine", spawn->argv[0]);
    if (hand_over_streams(self) < 0 || user_enter(&self->user) < 0)
        give_up(125, "become", self->user.account.name);
    /* A process can have only one listener, and the tracer of `cubby wrap` needs its own. */
    if (!is_tracer(spawn))
        calls_listen(&self->calls);
    if ((self->config->one_id && self->calls.listener < 0 &&
         filter_install(&filter_ignore_chown, &ignored) < 0) ||
        restrict_self() < 0)
        give_up(125, "confine", spawn->argv[0]);
    if (spawn->directory && chdir(spawn->directory) < 0)
        give_up(125, "enter", spawn->directory);
    if (spawn->shell) {
        spawn->argv[0] = "bash";
        execvp(spawn->argv[0], spawn->argv);
        if (errno == ENOENT)
            spawn->argv[0] = "sh";
    }
    execvp(spawn->argv[0], spawn->argv);
    give_up(errno == ENOENT ? 127 : 126, "run", spawn->argv[0]);
}

static pid_t start_command(struct reaper *self)
{
    /* For a script, execvp() copies the pointers to the arguments there. */
    static _Alignas(16) char stack[4 * MIB];
    return clone(become_command, stack + sizeof stack,
                 CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, self);
}

/* Returns -1 once no child is left, or else 0 when `flags` has WNOHANG. */
static pid_t reap(struct reaper *self, int flags)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, __WALL | flags)) > 0) {
        if (pid != self->command || self->reported)
            continue;
        self->reported = true;
        fd_write_all(REPORT_FD, &status, sizeof status);
        sched_yield(); /* The guest often wakes on this CPU, and would wait for our exit. */
    }
    return pid;
}

/* Out of the way of the descriptors that the command gets, and of our own. */
static int move_up(int fd)
{
    scoped_fd low = fd;
    return fd < 0 || fd > ASK_FD ? fd_move(&low) : fcntl(fd, F_DUPFD_CLOEXEC, ASK_FD + 1);
}

/* False once sudo has gone, which ends the command as it would have ended in sudo's group. */
static bool pass_signal(const struct reaper *self)
{
    unsigned char number = SIGKILL;
    bool alive = read(REPORT_FD, &number, 1) == 1;
    if (!self->reported)
        kill(-self->command, number);
    return alive;
}

static void reap_and_serve(struct reaper *self, int sudo_fd)
{
    enum { CHILDREN, CALLS, SUDO, SIGNALS };
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    struct pollfd watched[] = { { signalfd(-1, &children, SFD_CLOEXEC), POLLIN },
                                { self->calls.listener, POLLIN },
                                { sudo_fd, POLLIN },
                                { self->spawn->for_sudo ? REPORT_FD : -1, POLLIN } };
    while (watched[CHILDREN].fd >= 0) {
        struct signalfd_siginfo info;
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[CHILDREN].revents && read(watched[CHILDREN].fd, &info, sizeof info) > 0 &&
            reap(self, WNOHANG) < 0)
            return;
        if (watched[CALLS].revents & POLLIN)
            calls_serve(&self->calls);
        else if (watched[CALLS].revents) /* Only what sudo started is left. */
            watched[CALLS].fd = -1;
        if (watched[SUDO].revents)
            sudo_accept(sudo_fd, self->config);
        if (watched[SIGNALS].revents && !pass_signal(self))
            watched[SIGNALS].fd = -1;
    }
}

static bool may_use_sudo(const struct reaper *self)
{
    /* What sudo started is still beneath the job's own reaper. */
    return !self->spawn->for_sudo && !self->config->no_sudo && !getenv(RESTRICT_CAPS) &&
           !getenv(RESTRICT_WRITES);
}

void spawn_become_reaper(const struct spawn *spawn, const struct guest_config *config,
                         int report_fd)
{
    struct reaper self = { spawn, config, { config->user, .ours = true } };
    struct error err;
    int fds[] = {
        spawn->fds[0], spawn->fds[1], spawn->fds[2], spawn->fds[3], report_fd, asks_fd()
    };
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL); /* `kill $PPID` and `kill -1` are not for us. */
    /* We act for the workload, so with no more than its rights. */
    if (fd_arrange(fds, COUNT_OF(fds)) < 0 || fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        (asks_fd() >= 0 && fcntl(ASK_FD, F_SETFD, FD_CLOEXEC) < 0) ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || capability_use_only(CAPS_WORKLOAD) < 0)
        _exit(1);
    environ = spawn->env;
    if (spawn->user)
        self.user = *spawn->user;
    self.calls = (struct calls){ config, &self.user.account, -1 };
    user_furnish(&self.user, config);
    if (user_prepare(&self.user, config, &err) < 0) {
        dprintf(STDERR_FILENO, "cubby: cannot become '%s': %s\n", self.user.account.name, err.text);
        fd_write_all(REPORT_FD, &(int){ W_EXITCODE(125, 0) }, sizeof(int));
        _exit(0);
    }
    self.user.namespace_fd = move_up(self.user.namespace_fd);
    int sudo_fd = may_use_sudo(&self) ? move_up(sudo_listen()) : -1;
    if ((self.command = start_command(&self)) < 0)
        give_up(1, "start", spawn->argv[0]);
    if (spawn->tells_pid)
        fd_write_all(REPORT_FD, &(int){ -self.command }, sizeof(int));
    self.calls.listener = move_up(self.calls.listener);

    close_range(0, REPORT_FD - 1, 0);
    reap_and_serve(&self, sudo_fd);
    fd_drop(&self.calls.listener);
    reap(&self, 0);
    _exit(0);
}

pid_t spawn_start(const struct spawn *spawn, const struct guest_config *config, int *report_fd,
                  struct error *err)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail(err, errno, "cannot start the command: %m");
    scoped_fd reader = report[0];
    scoped_fd writer = report[1];
    pid_t reaper = fork();
    if (reaper == 0)
        spawn_become_reaper(spawn, config, writer);
    if (reaper < 0)
        return fail(err, errno, "cannot start the command: %m; stop a job or restart the sandbox");
    *report_fd = fd_move(&reader);
    return reaper;
}
