/* The supervisor starts and stops one box, and reads nothing that the guest sends.
 *
 *   front ends ── "orders" ──▶ supervisor ─┬─ box      through the backend
 *                                  ▲       │   ▲
 *                          packets │       │   │ the link
 *                                  ▼       │   ▼
 *   front ends ── "socket" ──▶   worker ◀──┘           confined; see worker.c
 *                                  ▼
 *                             cubby-egress, cubby-intercept    confined; started on first need
 *
 * Its children die with it, though an engine's box only after a while. The box stops on an order
 * or a signal, when the guest or the worker dies, when it is idle or too old, and when the process
 * that owns a temporary sandbox ends. */
#include "keeper/supervisor.h"

#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/loop.h"
#include "keeper/egress/client.h"
#include "keeper/expiry.h"
#include "keeper/intercept/brief.h"
#include "keeper/keeper.h"
#include "keeper/limit_watch.h"
#include "keeper/sockets.h"
#include "keeper/worker.h"
#include "link/protocol.h"
#include "policy/inspection.h"
#include "policy/policy.h"
#include "store/audit.h"
#include "store/losses.h"
#include "store/store.h"

struct log_budget {
    uint64_t paid_until_ms, omitted;
};

/* Zero to begin with. */
struct network_log {
    struct log_budget reached, others;
};

struct loss_log {
    const struct box_spec *spec;
    uint64_t always; /* What any stop of this box loses. */
    int fd;
};

/* A connection costs a sandbox nothing, so a flood of them could push everything else out of the
 * log. After a burst, one is written for each interval and the rest are counted. Those that reached
 * something have a budget of their own, so that refusals cannot hide them. */
#define REACHED_BURST 20000
#define OTHERS_BURST 5000
#define INTERVAL_MS SECOND_MS
#define RECONNECT_FIRST_MS 50
#define RECONNECT_SLOWEST_MS (2 * SECOND_MS)

static bool spend(struct log_budget *budget, uint64_t burst)
{
    uint64_t now_ms = clock_now_ms();
    budget->paid_until_ms = MAX(budget->paid_until_ms, now_ms);
    if (budget->paid_until_ms - now_ms >= burst * INTERVAL_MS) {
        budget->omitted++;
        return false;
    }
    budget->paid_until_ms += INTERVAL_MS;
    return true;
}

static const char *outcome_of(enum verdict verdict)
{
    return verdict <= VERDICT_GRANTED       ? "ok"
           : verdict == VERDICT_UNREACHABLE ? "unavailable"
           : verdict == VERDICT_ABANDONED   ? "cancelled"
                                            : "denied";
}

/* Owns up to any lines that were left out. */
static void network_log_flush(struct network_log *log, const struct record *record)
{
    struct error ignored;
    if (!log->reached.omitted && !log->others.omitted)
        return;
    scoped_json *entry = audit_entry("connections_omitted");
    json_put(entry, "sandbox", json_string(record->id));
    json_put_number(entry, "reached", log->reached.omitted);
    json_put_number(entry, "others", log->others.omitted);
    audit_write(record->audit_log, entry, &ignored);
    log->reached.omitted = log->others.omitted = 0;
}

/* Writes a NET_AUDIT to the sandbox's audit log. */
static void network_log_write(struct network_log *log, const struct record *record,
                              const struct message *event)
{
    struct error ignored;
    const char *host = message_text(event, FIELD_HOST);
    uint16_t port = (uint16_t)message_number(event, FIELD_PORT);
    enum verdict verdict = MIN(message_number(event, FIELD_VERDICT), VERDICT_COUNT);
    bool allowed = verdict <= VERDICT_GRANTED;
    if (!host || strlen(host) > HOST_MAX)
        return;
    if (!(allowed ? spend(&log->reached, REACHED_BURST) : spend(&log->others, OTHERS_BURST)))
        return;
    network_log_flush(log, record);
    scoped_json *entry = audit_entry(port || !*host ? "connection" : "lookup");
    json_put(entry, "sandbox", json_string(record->id));
    json_put(entry, "host", json_text(host));
    if (port)
        json_put_number(entry, "port", port);
    json_put(entry, "outcome", json_string(outcome_of(verdict)));
    json_put(entry, "rule", json_string(verdict_name(verdict)));
    audit_write(record->audit_log, entry, &ignored);
}

/* Gives the box NAT if `record` says so, and otherwise takes it away. */
static int supervisor_match_nat(const struct backend *backend, struct box *box,
                                const struct record *record, struct error *err)
{
    if (backend->nat)
        return backend->nat(box, record->network.mode == NETWORK_NAT, err);
    return backend_check_network(backend, record->network.mode, err);
}

static void report_stop(int dir_fd, uint64_t set, const char *reason)
{
    static const struct {
        enum live kind;
        const char *name;
    } kinds[] = {
        { LIVE_JOBS, "running jobs" },
        { LIVE_PROCESSES, "background processes" },
        { LIVE_VARIABLES, "interpreter variables" },
        { LIVE_FILES, "all files" },
        { LIVE_SYSTEM_FILES, "files outside /workspace and the home directory" },
    };
    scoped_strings names = { 0 };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (set & kinds[i].kind)
            strings_add(&names, kinds[i].name);
    if (!names.count)
        return;
    scoped_free char *list = strings_join(&names, ", ");
    scoped_free char *sentence = xformat("Lost since the last call: %s. Cause: %s.", list, reason);
    losses_add(dir_fd, sentence);
}

/* Takes a CONTROL_LIVE or a CONTROL_KILLED. */
static void loss_log_follow(struct loss_log *loss_log, const struct message *news)
{
    if (!loss_log->spec)
        return;
    if (news->type != CONTROL_KILLED) {
        losses_note_living(loss_log->spec->dir_fd, &loss_log->fd,
                           (struct living){ message_number(news, FIELD_GUEST),
                                            message_number(news, FIELD_LIVE) | loss_log->always });
        return;
    }
    uint64_t limit = message_number(news, FIELD_LIMIT);
    const char *name = limit == LIMIT_MEMORY ? "memory" : limit == LIMIT_DISK ? "disk" : "process";
    scoped_free char *sentence = xformat("A background process was killed at the %s limit.", name);
    losses_add(loss_log->spec->dir_fd, sentence);
}

/* With the worker's CONTROL_READY. It first reports what a box that had no keeper has lost. */
static void loss_log_begin(struct loss_log *loss_log, const struct box_spec *spec,
                           const struct backend *backend, const struct message *ready)
{
    *loss_log = (struct loss_log){ .spec = spec, .fd = -1 };
    if (spec->record->files_in_memory)
        loss_log->always = LIVE_FILES;
    else if (backend->traits.keeps_only_work && !spec->record->temporary)
        loss_log->always = LIVE_SYSTEM_FILES;
    struct living before = losses_take_living(spec->dir_fd);
    if (before.guest != message_number(ready, FIELD_GUEST))
        report_stop(spec->dir_fd, before.set,
                    "the sandbox stopped unattended, as when its keeper is killed or the machine "
                    "restarts");
    loss_log_follow(loss_log, ready);
}

/* The box has stopped. */
static void loss_log_end(const struct loss_log *loss_log, const char *reason)
{
    if (loss_log->spec)
        report_stop(loss_log->spec->dir_fd, losses_take_living(loss_log->spec->dir_fd).set, reason);
}

struct supervisor {
    struct store store;
    struct record record;
    struct box_spec spec;
    const struct backend *backend;
    struct box *box;
    struct loop *loop;
    struct limit_watch *limits;
    struct timer *lifetime, *reconnect;
    uint64_t dropped_ms; /* Since when there has been no stream to the guest, or 0. */
    struct network_log network_log;
    struct loss_log loss_log;
    pid_t worker;
    int worker_fd, orders_fd, queue_fds[2];
    bool ready, reported; /* The guest has answered; the front end has been told. */
    /* Why the loop ended. */
    enum ending ending;
    unsigned limit;
    const char *reason; /* For the calls that this cuts short. NULL if there can be none. */
    struct error cause; /* Storage for `reason`. */
    bool discarded, leaving, resting;
};

static void finish(struct supervisor *self, enum ending ending, const char *reason)
{
    self->ending = ending;
    self->reason = reason;
    loop_quit(self->loop);
}

/* For a box that has died or never answered, of which the backend may know more. */
static void finish_failed(struct supervisor *self, const char *what)
{
    if (what)
        error_set(&self->cause, ENOTSUP, "%s", what);
    if (self->backend->explain)
        self->backend->explain(self->box, &self->cause);
    finish(self, ENDING_NONE, self->cause.text);
}

/* Lets the box run on, if the backend's boxes can do without a keeper. */
static void finish_leaving(struct supervisor *self, const char *reason)
{
    self->leaving = self->backend->shared && self->ready;
    finish(self, ENDING_NONE, reason);
}

static int connect_worker(struct supervisor *self, struct error *err)
{
    scoped_fd link_fd = self->backend->connect(self->box, err);
    if (link_fd < 0)
        return link_fd;
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_READY);
    message_add_number(&message, FIELD_LAYERED, self->box->report.layered);
    message_add_number(&message, FIELD_LIVE_FOLDERS, self->box->report.live_folders);
    message_add_number(&message, FIELD_DISK_WATCHED, self->box->report.disk == ENFORCED_WATCH);
    message_add_number(&message, FIELD_REPORTS_SPACE, self->box->report.reports_space);
    if (packet_send(self->worker_fd, &message, link_fd) < 0)
        return fail(err, EPIPE, "the keeper's worker could not confine itself or died");
    return 0;
}

static void reconnect_later(struct supervisor *self)
{
    uint64_t now_ms = clock_now_ms();
    self->dropped_ms = self->dropped_ms ? self->dropped_ms : now_ms;
    timer_start(self->reconnect,
                MIN(RECONNECT_FIRST_MS + (now_ms - self->dropped_ms) / 2, RECONNECT_SLOWEST_MS));
}

static void on_reconnect(void *user)
{
    struct supervisor *self = user;
    bool too_long = self->ready && self->dropped_ms &&
                    clock_now_ms() - self->dropped_ms > self->record.boot_timeout_ms;
    int result = too_long ? 0 : connect_worker(self, &self->cause);
    if (too_long)
        finish_leaving(self, "the sandbox could not be reached again within --boot-timeout");
    else if (result == -EAGAIN)
        reconnect_later(self);
    else if (result < 0)
        finish_failed(self, NULL);
}

static void report_readiness(struct supervisor *self, const struct error *err)
{
    struct readiness readiness = { 0 };
    if (err)
        readiness.error = *err;
    else
        readiness.report = self->box->report;
    if (!self->reported) {
        fd_write_all(READY_FD, &readiness, sizeof readiness);
        close(READY_FD);
    }
    self->reported = true;
}

static void on_lifetime(void *user)
{
    struct supervisor *self = user;
    uint64_t end_ms = self->record.created_ms + self->record.lifetime_ms, now_ms = clock_wall_ms();
    if (!self->ready)
        finish_failed(self, "the sandbox was not ready within --boot-timeout");
    else if (self->record.temporary && now_ms >= end_ms)
        finish(self, ENDING_LIFETIME, "the sandbox reached its maximum lifetime");
    else if (self->record.temporary) /* In steps, since timers stand still during a suspend. */
        timer_start(self->lifetime, MIN(end_ms - now_ms, 10 * MINUTE_MS));
}

/* The record decides, not the worker. Without a record there is no NAT. */
static void switch_nat(struct supervisor *self)
{
    scoped_record record = { 0 };
    scoped_buffer reply = { 0 };
    struct error err;
    if (record_load(&record, self->spec.dir_fd, &err) < 0)
        record.network.mode = NETWORK_NONE;
    if (supervisor_match_nat(self->backend, self->box, &record, &err) < 0)
        message_from_error(&reply, &err);
    else
        message_begin(&reply, MESSAGE_OK);
    packet_send(self->worker_fd, &reply, -1);
}

static void on_idle(struct supervisor *self, const struct message *news)
{
    bool expires = self->record.temporary && !self->record.outlasts_idle;
    self->resting = self->record.outlasts_idle;
    if (self->backend->shared && message_number(news, FIELD_KEEPERS) > 1)
        finish_leaving(self, NULL);
    else
        finish(self, expires ? ENDING_IDLE : ENDING_NONE, "the sandbox was idle");
}

static void on_worker(void *user, unsigned events)
{
    (void)events;
    struct supervisor *self = user;
    scoped_buffer storage = { 0 };
    struct message message;
    if (packet_receive(self->worker_fd, &storage, &message, NULL) < 0) {
        /* The worker leaves when the link does, which may be just before the box's own end. */
        if (errno != EAGAIN && fd_wait(self->box->ended_fd, POLLIN, 100) >= 0)
            finish_failed(self, "the sandbox's guest program died or stopped answering");
    } else if (message.type == CONTROL_READY) {
        self->ready = true;
        loss_log_begin(&self->loss_log, &self->spec, self->backend, &message);
        report_readiness(self, NULL);
        on_lifetime(self);
        /* A call that made the sandbox may have been cancelled before we listened for orders. */
        self->discarded = !store_holds(&self->store, self->record.id, self->spec.dir_fd);
        if (self->discarded)
            finish(self, ENDING_NONE, NULL);
    } else if (message.type == CONTROL_DROPPED) {
        reconnect_later(self);
    } else if (message.type == CONTROL_RESTORED) {
        self->dropped_ms = 0;
    } else if (message.type == CONTROL_DISMISSED) {
        finish_leaving(self,
                       "the sandbox was restarted, or its network was changed, from elsewhere");
    } else if (message.type == CONTROL_IDLE) {
        on_idle(self, &message);
    } else if (message.type == CONTROL_LIVE || message.type == CONTROL_KILLED) {
        loss_log_follow(&self->loss_log, &message);
    } else if (message.type == CONTROL_OVERDUE) {
        self->limit = LIMIT_TIME;
        finish(self, ENDING_NONE, "a command would not end at its time limit");
    } else if (message.type == CONTROL_ACTIVE) {
        limit_watch_wake(self->limits);
    } else if (message.type == CONTROL_MEASURE) {
        limit_watch_measure(self->limits, &message);
    } else if (message.type == CONTROL_SPACE) {
        limit_watch_note_space(self->limits, &message);
    } else if (message.type == NET_AUDIT) {
        network_log_write(&self->network_log, &self->record, &message);
    } else if (message.type == NET_SWITCH_NAT) {
        switch_nat(self);
    }
}

static void on_order(void *user, unsigned events)
{
    (void)events;
    struct supervisor *self = user;
    scoped_fd fd = accept4(self->orders_fd, NULL, NULL, SOCK_CLOEXEC);
    char order;
    if (fd < 0 || fd_wait(fd, POLLIN, 1000) <= 0 || read(fd, &order, 1) != 1)
        return;
    self->discarded = order == KEEPER_STOP_FOR_GOOD;
    finish(self, ENDING_NONE,
           self->discarded ? NULL : "another call restarted, reset or stopped the sandbox");
}

static void on_box_ended(void *user, unsigned events)
{
    (void)events;
    finish_failed(user, "the sandbox's guest program died");
}

static void on_ask(void *user, unsigned events)
{
    struct supervisor *self = user;
    if (!self->backend->answer(self->box) && fd_wait(self->box->ended_fd, POLLIN, 100) >= 0)
        on_box_ended(self, events);
}

static void on_creator_ended(void *user, unsigned events)
{
    (void)events;
    finish(user, ENDING_CREATOR, NULL);
}

static void on_signal(void *user, unsigned events)
{
    (void)events;
    struct supervisor *self = user;
    finish_leaving(self, "the sandbox's keeper was told to end");
    self->leaving &= !self->record.creator;
}

static void on_runaway(void *user, unsigned limit)
{
    ((struct supervisor *)user)->limit = limit;
    finish(user, ENDING_NONE, "the sandbox kept growing past its limit");
}

static int start_worker(struct supervisor *self, struct error *err)
{
    scoped_fd requests = socket_listen(self->spec.dir_fd, SOCKET_REQUESTS);
    scoped_fd theirs = -1, egress = -1, intercept = -1;
    pid_t supervisor = getpid();
    if (requests < 0 || (self->orders_fd = socket_listen(self->spec.dir_fd, SOCKET_ORDERS)) < 0)
        return fail(err, errno, "cannot make a socket in %.600s: %m", self->store.path);
    if (fd_socket_pair(SOCK_SEQPACKET, &self->worker_fd, &theirs) < 0 ||
        fd_socket_pair(SOCK_SEQPACKET, &self->queue_fds[0], &egress) < 0 ||
        (policy_may_inspect(&self->record.network) &&
         fd_socket_pair(SOCK_SEQPACKET, &self->queue_fds[1], &intercept) < 0) ||
        (self->worker = fork()) < 0)
        return fail(err, errno, "cannot start the keeper's worker: %m");
    if (self->worker == 0) {
        environment_reduce_to_worker();
        error_log_to_stderr();
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == supervisor &&
            listen(requests, SOMAXCONN) == 0 && /* Again, so that SO_PEERCRED names the worker. */
            fd_close_others((int[]){ requests, theirs, egress, intercept }, 3 + (intercept >= 0)) ==
                0)
            worker_run(&self->record, self->backend->transport, requests, theirs,
                       (int[]){ egress, intercept });
        _exit(0);
    }
    /* A worker that stops reading must not be able to hold us up. */
    return fd_set_nonblocking(self->worker_fd) < 0 ? fail(err, errno, "%m") : 0;
}

static int start_box(struct supervisor *self, struct error *err)
{
    const struct backend *backend = self->backend;
    /* The worker gets ready while the box is built. It is a copy of this process, so it is forked
     * before start(), which may read a secret, unless the backend has promised not to (await). */
    if (!backend->await && start_worker(self, err) < 0)
        return error_result(err);
    if (backend->start(&self->spec, &self->box, err) < 0)
        return error_result(err);
    if (backend->await && (start_worker(self, err) < 0 || backend->await(self->box, err) < 0))
        return error_result(err);
    if (supervisor_match_nat(backend, self->box, &self->record, err) < 0)
        return error_result(err);
    int result = connect_worker(self, err);
    if (result == -EAGAIN)
        self->dropped_ms = clock_now_ms();
    return result == -EAGAIN ? 0 : result;
}

static int start(struct supervisor *self, const struct supervision *task, struct error *err)
{
    if (task->record)
        self->record = *task->record;
    if (store_open(&self->store, task->state_path, err) < 0 ||
        (self->spec.dir_fd = store_find(&self->store, task->id, err)) < 0 ||
        (!task->record && record_load(&self->record, self->spec.dir_fd, err) < 0) ||
        !(self->backend = backend_find(self->record.backend, err)))
        return error_result(err);
    store_clear_stop_note(self->spec.dir_fd);
    if (start_box(self, err) < 0)
        return error_result(err);
    if (task->record)
        report_readiness(self, NULL);
    return 0;
}

static void serve(struct supervisor *self, const sigset_t *signals)
{
    struct loop *loop = self->loop = loop_new();
    int creator_fd = self->record.creator ? creator_open(self->record.creator) : -1;
    if (self->record.creator && creator_fd < 0) {
        finish(self, ENDING_CREATOR, "the process that made the sandbox has ended");
        return;
    }
    if (creator_fd >= 0)
        watch_new(loop, creator_fd, WATCH_READ, on_creator_ended, self);
    watch_new(loop, signalfd(-1, signals, SFD_CLOEXEC), WATCH_READ, on_signal, self);
    if (self->box->ended_fd >= 0)
        watch_new(loop, self->box->ended_fd, WATCH_READ, on_box_ended, self);
    if (self->backend->answer)
        watch_new(loop, self->box->asks_fd, WATCH_READ, on_ask, self);
    watch_new(loop, self->worker_fd, WATCH_READ, on_worker, self);
    watch_new(loop, self->orders_fd, WATCH_READ, on_order, self);
    egress_launch_on_need(loop, self->queue_fds[0], "cubby-egress", EGRESS_VARIABLES, -1);
    if (policy_may_inspect(&self->record.network))
        egress_launch_on_need(loop, self->queue_fds[1], "cubby-intercept", INTERCEPT_VARIABLES,
                              BRIEF_FD);
    self->limits = limit_watch_new(&(struct limit_watch_plan){
        loop, self->backend, self->box, &self->record.limits, self->worker_fd, on_runaway, self });
    self->lifetime = timer_new(loop, on_lifetime, self);
    timer_start(self->lifetime, self->record.boot_timeout_ms);
    self->reconnect = timer_new(loop, on_reconnect, self);
    if (self->dropped_ms)
        reconnect_later(self);
    loop_run(loop);
}

/* The worker has ended, but what it last reported may still be unread. */
static void read_last_reports(struct supervisor *self)
{
    scoped_buffer storage = { 0 };
    struct message message;
    while (packet_receive(self->worker_fd, &storage, &message, NULL) == 0)
        if (message.type == NET_AUDIT)
            network_log_write(&self->network_log, &self->record, &message);
        else if (message.type == CONTROL_LIVE || message.type == CONTROL_KILLED)
            loss_log_follow(&self->loss_log, &message);
    network_log_flush(&self->network_log, &self->record);
}

static void stop(struct supervisor *self)
{
    if (self->worker > 0)
        kill(self->worker, SIGKILL);
    if (self->leaving)
        self->backend->shared->leave(self->box);
    unsigned fatal_limit =
        self->box && !self->leaving ? self->backend->stop(self->box) : LIMIT_NONE;
    if (self->worker > 0) {
        waitpid(self->worker, NULL, 0);
        read_last_reports(self);
    }
    fd_drop(&self->orders_fd);
    if (fatal_limit) {
        self->limit = fatal_limit;
        self->reason = "the sandbox ran out of memory that no process could give back";
    }
    if (self->reason)
        store_write_stop_note(self->spec.dir_fd, self->limit, self->reason);
    if (self->reason && !self->leaving)
        loss_log_end(&self->loss_log, self->reason);
    close(RUNNING_FD);
}

/* Nobody waits for this part. */
static void clean_up(struct supervisor *self)
{
    /* A front end may have started a new keeper, or removed the sandbox, since we let go. */
    if ((self->ending || self->discarded) && flock(self->spec.dir_fd, LOCK_EX) == 0) {
        if (self->ending && store_holds(&self->store, self->record.id, self->spec.dir_fd) &&
            !store_is_running(self->spec.dir_fd))
            expiry_retire(&self->spec, self->ending, clock_wall_ms());
        flock(self->spec.dir_fd, LOCK_UN);
    }
    if (self->box)
        self->backend->release(self->box);
    if (self->ending || self->discarded)
        expiry_sweep_if_due(&self->store);
}

void supervisor_detach(void)
{
    setsid();
    error_log_to_stderr();
    umask(077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_NAME, "cubby-keeper");
    if (chdir("/") < 0)
        _exit(1);
}

void supervisor_run(const struct supervision *task)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    supervisor_detach();
    fcntl(READY_FD, F_SETFD, FD_CLOEXEC);
    fcntl(RUNNING_FD, F_SETFD, FD_CLOEXEC);
    fcntl(BRIEF_FD, F_SETFD, FD_CLOEXEC);

    struct supervisor self = { .store = STORE_CLOSED, .worker_fd = -1, .orders_fd = -1 };
    struct error err;
    self.spec = (struct box_spec){ &self.store, &self.record, -1 };
    if (start(&self, task, &err) == 0) {
        serve(&self, &signals);
        error_set(&err, ENOTSUP, "%s", self.reason ? self.reason : "the sandbox was destroyed");
    }
    stop(&self);
    report_readiness(&self, &err);
    clean_up(&self);
    if (self.resting) {
        sigprocmask(SIG_UNBLOCK, &signals, NULL);
        expiry_await_creator(&self.spec);
    }
}
