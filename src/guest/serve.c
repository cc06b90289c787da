/* The guest's life, whatever its mode. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "guest/activity.h"
#include "guest/allocate.h"
#include "guest/job.h"
#include "guest/keepers.h"
#include "guest/net/net.h"
#include "guest/pressure.h"
#include "guest/workload.h"

struct children {
    struct guest *guest;
    int signal_fd;
};

static void on_children(void *user, unsigned events)
{
    (void)events;
    const struct children *children = user;
    struct signalfd_siginfo info;
    while (read(children->signal_fd, &info, sizeof info) > 0)
        continue;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (WIFSTOPPED(status))
            kill(pid, SIGCONT); /* A workload stopped its reaper. */
        else
            job_child_ended(children->guest, pid, status);
    }
}

int guest_serve(const struct serving *serving)
{
    /* No handlers: the kernel then drops every signal that workloads send to process 1. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    struct error err;
    struct guest guest = { .loop = loop_new() };
    struct children children = { &guest, signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK) };
    if (children.signal_fd < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || allocate_prepare() < 0 ||
        workload_prepare(serving->cgroup) < 0) {
        error_set(&err, errno, "cannot set itself apart from workloads: %m");
        return box_give_up(&err);
    }
    prctl(PR_SET_NAME, "cubby-guest");
    umask(022);

    TAILQ_INIT(&guest.jobs);
    guest.pressure = pressure_new(&guest, serving->oom_fd);
    guest.activity = activity_new(&guest);
    guest.net = net_new(&guest);
    if (serving->link_fd >= 0)
        keepers_take_direct(&guest, serving->link_fd);
    else
        keepers_set_expiry(&guest, serving->expiry);
    if (serving->begin && serving->begin(&guest, &err) < 0)
        return box_give_up(&err);
    watch_new(guest.loop, children.signal_fd, WATCH_READ, on_children, &children);
    task_sweep();
    loop_run(guest.loop);
    return 0;
}
