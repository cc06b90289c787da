#include "keeper/keeper.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "keeper/egress/client.h"
#include "keeper/expiry.h"
#include "keeper/intercept/brief.h"
#include "keeper/sockets.h"
#include "keeper/supervisor.h"
#include "policy/inspection.h"

#define STOP_PATIENCE_MS MINUTE_MS
#define NAMED " (cubby-" /* How /proc/PID/stat names a keeper's processes, and no front end. */

/* Where programs and their settings are. A supervisor ends with a sweep of any backend's garbage:
 * without an engine's credentials that fails and is left for the next sweep, but without these it
 * could ask the wrong engine, and take the box for gone. */
static const char supervisor_variables[] = EGRESS_VARIABLES
    " "
    "PATH HOME USER LOGNAME TMPDIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR "
    "DBUS_SESSION_BUS_ADDRESS SSL_CERT_FILE SSL_CERT_DIR CONTAINERS_CONF CONTAINERS_CONF_OVERRIDE "
    "CONTAINERS_STORAGE_CONF";

static bool supervisor_needs(const struct backend *backend, const char *item)
{
    return variable_is_listed(supervisor_variables, item) ||
           (backend && variable_is_listed(backend->variables, item));
}

/* Adds NAME=VALUE items, from our own environment. */
static void environment_for_supervisor(const struct backend *backend, struct strings *env)
{
    for (char **item = environ; *item; item++)
        if (supervisor_needs(backend, *item) && !strings_contain(env, *item))
            strings_add(env, *item);
}

static void add_backends_of(int parent_fd, struct strings *backends)
{
    scoped_strings names = { 0 };
    folder_list(parent_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_record record = { 0 };
        scoped_fd fd = folder_open(parent_fd, names.items[i]);
        if (fd >= 0 && record_load(&record, fd, &(struct error){ 0 }) == 0 &&
            !strings_contain(backends, record.backend))
            strings_add(backends, record.backend);
    }
}

/* It drives each backend that the state directory has a sign of. */
static void environment_for_sweeper(const struct store *store, struct strings *env)
{
    scoped_strings backends = { 0 };
    folder_list(store->fd, &backends); /* What a backend's sandboxes share is under its name. */
    add_backends_of(store->sandboxes_fd, &backends);
    add_backends_of(store->trash_fd, &backends); /* Last, since a sandbox may be on its way here. */
    environment_for_supervisor(NULL, env);
    for (size_t i = 0; i < backends.count; i++) {
        const struct backend *backend = backend_find(backends.items[i], &(struct error){ 0 });
        if (backend)
            environment_for_supervisor(backend, env);
    }
}

/* After a fork, erases every other variable where it lies. unsetenv() would leave it in memory and
 * in /proc/PID/environ. */
static void reduce(bool to_worker, const struct backend *backend)
{
    char **kept = environ;
    for (char **item = environ; *item; item++)
        if (to_worker ? variable_is_listed(RUNTIME_VARIABLES, *item)
                      : supervisor_needs(backend, *item))
            *kept++ = *item;
        else
            explicit_bzero(*item, strlen(*item));
    *kept = NULL;
}

void environment_reduce_to_worker(void)
{
    reduce(true, NULL);
}

int keeper_connect(int dir_fd)
{
    return socket_connect(dir_fd, SOCKET_REQUESTS);
}

/* The keeper's processes that a signal has stopped, or 0: the worker, which listens at the other
 * end of `fd`, and its supervisor. */
static void find_suspended(int fd, pid_t suspended[2])
{
    struct ucred peer = { 0 };
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
    suspended[0] = suspended[1] = 0;
    for (pid_t pid = peer.pid, i = 0; i < 2 && pid > 0; i++) {
        scoped_buffer stat = { 0 };
        scoped_free char *path = xformat("/proc/%d/stat", pid);
        const char *rest =
            file_read(AT_FDCWD, path, 4 * KIB, &stat) < 0 ? NULL : strrchr(buffer_text(&stat), ')');
        if (!rest || strlen(rest) < 5 || !strstr(buffer_text(&stat), NAMED))
            return;
        suspended[i] = rest[2] == 'T' ? pid : 0;
        pid = (pid_t)strtol(rest + 4, NULL, 10);
    }
}

static int refuse_suspended(pid_t pid, struct error *err)
{
    return fail(err, EBUSY,
                "the sandbox's keeper (process %d) has been suspended; restart the sandbox", pid);
}

int keeper_check_supervised(int fd, struct error *err)
{
    pid_t suspended[2];
    find_suspended(fd, suspended);
    return suspended[1] ? refuse_suspended(suspended[1], err) : 0;
}

int keeper_check_awake(int fd, struct error *err)
{
    pid_t suspended[2];
    find_suspended(fd, suspended);
    pid_t pid = MAX(suspended[0], suspended[1]);
    return pid ? refuse_suspended(pid, err) : 0;
}

/* A suspended keeper would never take an order. */
static void resume(int dir_fd)
{
    pid_t suspended[2];
    scoped_fd fd = keeper_connect(dir_fd);
    find_suspended(fd, suspended);
    for (size_t i = 0; i < COUNT_OF(suspended); i++)
        if (suspended[i])
            kill(suspended[i], SIGCONT);
}

bool keeper_order(int dir_fd, enum keeper_order order)
{
    scoped_fd fd = socket_connect(dir_fd, SOCKET_ORDERS);
    return fd >= 0 && send(fd, &(char){ (char)order }, 1, MSG_NOSIGNAL) == 1;
}

static int halt_unattended(int dir_fd, struct error *err)
{
    scoped_record record = { 0 };
    const struct backend *backend;
    if (record_load(&record, dir_fd, err) < 0 || !(backend = backend_find(record.backend, err)))
        return 0;
    return backend->halt ? backend->halt(&record, err) : 0;
}

int keeper_stop(int dir_fd, int cancel_fd, struct error *err)
{
    if (!fd_is_readable(cancel_fd) && !store_is_running(dir_fd))
        return halt_unattended(dir_fd, err);
    /* A keeper whose front end was killed may still be starting, and not listen yet. */
    for (uint64_t waited_ms = 0; waited_ms < STOP_PATIENCE_MS; waited_ms += 100) {
        if (fd_is_readable(cancel_fd))
            return fail_cancelled(err);
        keeper_order(dir_fd, KEEPER_STOP);
        if (store_await_stopped(dir_fd, 100))
            return 0;
        resume(dir_fd);
    }
    return fail(err, EBUSY, "the sandbox's processes will not end; one may be stuck on a disk");
}

/* Runs `cubby keeper`, which forks and returns at once so that we have no child to look after. */
static int spawn_keeper(const char *state, const char *id, const struct strings *env,
                        const int fds[KEEPER_FDS], struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_program keeper = PROGRAM_NONE;
    words_add(&argv, WORDS("cubby", "keeper", state, id));
    const struct program_call call = { &argv, env, .path = own_file, .only_env = "",
                                       .detached = true };
    if (program_start(&call, fds, KEEPER_FDS, &keeper, err) < 0)
        return error_result(err);
    program_wait(&keeper);
    return 0;
}

static int fork_keeper(const struct box_spec *spec, const struct backend *backend,
                       int fds[KEEPER_FDS], struct error *err)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? fail(err, errno, "cannot start the keeper: %m") : 0;
    reduce(false, backend);
    fds[0] = fds[1] = open("/dev/null", O_RDWR | O_CLOEXEC);
    fds[2] = fds[2] < 0 ? fds[0] : fds[2];
    if (fds[0] >= 0 && fd_arrange(fds, KEEPER_FDS) == 0)
        supervisor_run(&(struct supervision){ spec->store->path, spec->record->id, spec->record });
    _exit(0);
}

int keeper_start(const struct box_spec *spec, enum keeper_birth birth, struct box_report *report,
                 struct error *err)
{
    scoped_strings env = { 0 };
    const struct backend *backend = backend_find(spec->record->backend, err);
    if (!backend)
        return error_result(err);
    if (birth == KEEPER_SPAWN)
        environment_for_supervisor(backend, &env);
    /* Taken here and handed over, so that no second keeper can start if we are killed now. */
    scoped_fd running = store_claim_running(spec->dir_fd, err);
    scoped_fd reader = -1, writer = -1;
    if (running < 0)
        return running;
    if (fd_pipe(&reader, &writer) < 0)
        return fail(err, errno, "cannot start the keeper: %m");
    bool inspects = policy_may_inspect(&spec->record->network);
    scoped_fd brief = inspects ? brief_write(&spec->record->network, err) : -1;
    if (inspects && brief < 0)
        return brief;
    int fds[KEEPER_FDS] = {
        -1, -1, error_log_fd(), [READY_FD] = writer, [RUNNING_FD] = running, [BRIEF_FD] = brief
    };
    if ((birth == KEEPER_SPAWN ? spawn_keeper(spec->store->path, spec->record->id, &env, fds, err)
                               : fork_keeper(spec, backend, fds, err)) < 0)
        return error_result(err);
    fd_drop(&writer);
    fd_drop(&running);

    struct readiness ready;
    uint64_t until_ms = clock_now_ms() + spec->record->boot_timeout_ms + 10 * SECOND_MS;
    int answered = fd_await(reader, POLLIN, until_ms, box_cancel_fd(spec), err);
    if (answered < 0)
        return answered;
    if (!answered || fd_read_all(reader, &ready, sizeof ready) != sizeof ready)
        return fail(err, ENOTSUP, "the sandbox's keeper ended or hung while starting; try again");
    if (ready.error.code)
        return fail(err, ENOTSUP, "%s", ready.error.text);
    *report = ready.report;
    return 0;
}

void keeper_sweep_later(const struct store *store)
{
    scoped_strings env = { 0 };
    environment_for_sweeper(store, &env);
    spawn_keeper(store->path, NULL, &env, (const int[]){ -1, -1, error_log_fd(), -1, -1, -1 },
                 &(struct error){ 0 });
}

int keeper_main(int argc, char **argv)
{
    if (argc < 1 || fcntl(RUNNING_FD, F_GETFD) < 0)
        return 2;
    prctl(PR_SET_NAME, "cubby-keeper"); /* Or it would show as "exe" until it gets a turn. */
    if (fork() != 0)
        _exit(0);
    if (argc > 1) {
        supervisor_run(&(struct supervision){ argv[0], argv[1] });
    } else {
        scoped_store store = STORE_CLOSED;
        struct error ignored;
        supervisor_detach();
        if (store_open(&store, argv[0], &ignored) == 0)
            expiry_sweep(&store);
    }
    _exit(0);
}
