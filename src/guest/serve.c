/* The guest's life, whatever its mode. */
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "guest/allocate.h"
#include "guest/control.h"
#include "guest/desktop/desktop.h"
#include "guest/guest.h"
#include "guest/job.h"
#include "guest/keepers.h"
#include "guest/net/net.h"
#include "guest/pause.h"
#include "guest/pressure.h"
#include "guest/sudo/sudo.h"
#include "guest/workload.h"

static const struct {
    uint8_t first, last;
    request_handler *handle;
} handlers[] = {
    { GUEST_CONTROL, GUEST_CONTROL, control_open },
    { GUEST_JOB_START, GUEST_JOB_START, job_call_start },
    { GUEST_JOB_CHECK, GUEST_JOB_CHECK, job_call_check },
    { GUEST_JOB_STOP, GUEST_JOB_STOP, job_call_stop },
    { GUEST_JOB_START_AS, GUEST_JOB_START_AS, job_call_start },
    { GUEST_JOB_INPUT, GUEST_JOB_INPUT, job_call_input },
    { GUEST_HOLD, GUEST_RESUME, pause_request },
    { GUEST_STATUS, GUEST_STATUS, status_report },
    { GUEST_FILE_WRITE, GUEST_PROJECT, task_start },
    { GUEST_FILE_STREAM, GUEST_FILE_WATCH, task_start },
    { MESSAGE_NET_FIRST, MESSAGE_NET_LAST, net_request },
    { MESSAGE_DESKTOP_FIRST, MESSAGE_DESKTOP_LAST, desktop_request },
};

struct arrival {
    struct guest *guest;
    struct channel *channel;
    struct timer *retry; /* For a request that a hold has put off. */
};

#define RETRY_MS 5

static bool only_looks(uint8_t type)
{
    return type == GUEST_CONTROL || type == GUEST_JOB_CHECK || type == GUEST_STATUS ||
           (type >= GUEST_HOLD && type <= GUEST_RESUME) || type == NET_CONFIGURE ||
           type == NET_IS_LISTENING;
}

static int dispatch(struct arrival arrival, const struct message *request, struct error *err)
{
    desktop_offer(arrival.guest, request);
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (request->type >= handlers[i].first && request->type <= handlers[i].last)
            return handlers[i].handle(arrival.guest, arrival.channel, request, err);
    return fail(err, ENOTSUP,
                "this sandbox was started by an older cubby that lacks request %u; restart it",
                request->type);
}

static void on_input(void *user)
{
    struct arrival arrival = *(struct arrival *)user;
    struct message request;
    struct error err;
    struct bytes input = channel_input(arrival.channel);
    if (input.size && !only_looks((uint8_t)*input.data) && !channel_ended(arrival.channel) &&
        pause_defers(arrival.guest->pause)) {
        timer_start(arrival.retry, RETRY_MS);
        return;
    }
    int received = channel_receive(arrival.channel, MESSAGE_MAX, &request);
    if (received == 0 && !channel_ended(arrival.channel))
        return;
    timer_free(arrival.retry);
    free(user);
    channel_bind(arrival.channel, NULL, NULL);
    if (received <= 0)
        channel_close(arrival.channel);
    else if (dispatch(arrival, &request, &err) < 0)
        channel_fail(arrival.channel, &err);
}

void request_accept(void *guest, struct channel *channel)
{
    struct arrival *arrival = xalloc(sizeof *arrival);
    *arrival = (struct arrival){ guest, channel,
                                 timer_new(((struct guest *)guest)->loop, on_input, arrival) };
    channel_bind(channel, on_input, arrival);
}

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
        if (!WIFSTOPPED(status))
            job_child_ended(children->guest, pid, status);
        else if (!pause_has_stopped(children->guest->pause, pid))
            kill(pid, SIGCONT); /* A workload stopped its reaper. */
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
    sudo_install();

    TAILQ_INIT(&guest.jobs);
    guest.pressure = pressure_new(&guest, serving->oom_fd,
                                  serving->memory_stat_fd ? *serving->memory_stat_fd : -1);
    guest.pause = pause_new(&guest);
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
