#include "guest/spawn.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/capability.h"
#include "base/fd.h"
#include "guest/allocate.h"
#include "guest/renames/renames.h"
#include "guest/workload.h"

enum { REPORT_FD = SPAWN_FDS };

static _Noreturn void give_up(int exit_code, const char *action, const char *subject)
{
    char text[512];
    int length = snprintf(text, sizeof text, "cubby: cannot %s '%.300s': %m\n", action, subject);
    fd_write_all(STDERR_FILENO, text, MIN((size_t)length, sizeof text - 1));
    _exit(exit_code);
}

/* Runs in the reaper's memory, until the exec. */
static _Noreturn void become_command(const struct spawn *spawn, const struct guest_config *config)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (setsid() < 0 || (spawn->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) ||
        workload_enter(config) < 0 || restrict_self() < 0)
        give_up(125, "confine", spawn->argv[0]);
    if (chdir(spawn->directory) < 0)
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

static pid_t start_command(const struct spawn *spawn, const struct guest_config *config)
{
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork):
     * this saves a second copy of the page tables, and the child allocates nothing. */
    pid_t command = vfork();
    if (command == 0)
        become_command(spawn, config);
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    return command;
}

/* Returns -1 once no child is left, or else 0 when `flags` has WNOHANG. */
static pid_t reap(pid_t command, int flags)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, __WALL | flags)) > 0) {
        if (pid != command)
            continue;
        fd_write_all(REPORT_FD, &status, sizeof status);
        sched_yield(); /* The guest often wakes on this CPU, and would wait for our exit. */
    }
    return pid;
}

/* Out of the way of the descriptors that the command gets. */
static int move_up(int fd)
{
    scoped_fd low = fd;
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, REPORT_FD + 1);
}

struct service {
    int listener;
    uint64_t disk_bytes;
};

static int serve_call(const struct seccomp_notif *call, void *user)
{
    const struct service *service = user;
    if (call->data.nr == SYS_fallocate)
        return allocate_in_steps(service->listener, call, service->disk_bytes);
    renames_look_at(call);
    return 0;
}

static void reap_and_serve(pid_t command, int children_fd, struct service service)
{
    struct pollfd watched[] = { { children_fd, POLLIN }, { service.listener, POLLIN } };
    /* From here on we act for the workload, so with no more than its rights. */
    if (capability_use_only(CAPS_WORKLOAD) < 0)
        return;
    for (;;) {
        struct signalfd_siginfo info;
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[1].revents & POLLIN)
            notify_serve(service.listener, serve_call, &service);
        if (watched[0].revents && read(children_fd, &info, sizeof info) > 0 &&
            reap(command, WNOHANG) < 0)
            return;
    }
}

static bool is_tracer(const struct spawn *spawn)
{
    return !spawn->shell && text_equal(spawn->argv[0], "/proc/self/exe") && spawn->argv[1] &&
           text_equal(spawn->argv[1], "trace");
}

static _Noreturn void run_reaper(const struct spawn *spawn, const struct guest_config *config,
                                 int report_fd)
{
    int fds[] = { spawn->fds[0], spawn->fds[1], spawn->fds[2], spawn->fds[3], report_fd };
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL); /* `kill $PPID` and `kill -1` are not for us. */
    if (fd_arrange(fds, COUNT_OF(fds)) < 0 || fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        _exit(1);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    /* A process can have only one listener, and the tracer of `cubby wrap` needs its own. */
    bool paces = config->disk_watched && !is_tracer(spawn);
    int children_fd = config->layered || paces ? move_up(signalfd(-1, &children, SFD_CLOEXEC)) : -1;
    int listener = children_fd < 0 ? -1 : move_up(notify_listen_to_job(config->layered, paces));
    environ = spawn->env;
    pid_t command = start_command(spawn, config);
    if (command < 0)
        give_up(1, "start", spawn->argv[0]);
    close_range(0, REPORT_FD - 1, 0);
    if (listener >= 0)
        reap_and_serve(command, children_fd, (struct service){ listener, config->disk_bytes });
    fd_drop(&listener);
    reap(command, 0);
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
        run_reaper(spawn, config, writer);
    if (reaper < 0)
        return fail(err, errno, "cannot start the command: %m; stop a job or restart the sandbox");
    *report_fd = fd_move(&reader);
    return reaper;
}
