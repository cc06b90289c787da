#include "backend/native/asks.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "backend/native/packages.h"
#include "base/clock.h"
#include "base/file.h"
#include "confine/mounts.h"
#include "link/ask.h"
#include "link/project.h"

static int open_namespace(pid_t pid, const char *kind)
{
    scoped_free char *path = xformat("/proc/%d/ns/%s", pid, kind);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* In a child. Returns the new namespace. */
static int nest_user(const struct asks *asks, const struct ask *ask, struct error *err)
{
    scoped_fd box = open_namespace(asks->guest, "user");
    scoped_free char *users = xformat("%u 0 1", ask->uid), *groups = xformat("%u 0 1", ask->gid);
    struct rlimit most;
    if (getrlimit(RLIMIT_NPROC, &most) < 0 || setns(box, CLONE_NEWUSER) < 0)
        return fail(err, errno, "cannot enter the sandbox's user namespace: %m");
    if (idmap_become_root(err) < 0)
        return error_result(err);
    /* The box's processes are counted against the limit of whoever made the namespace. */
    most.rlim_cur = MIN(most.rlim_max, asks->spec->record->limits.pids);
    if (setrlimit(RLIMIT_NPROC, &most) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0 ||
        unshare(CLONE_NEWUSER) < 0 || file_put(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
        file_put(AT_FDCWD, "/proc/self/uid_map", users) < 0 ||
        file_put(AT_FDCWD, "/proc/self/gid_map", groups) < 0)
        return fail(err, errno, "cannot make a user namespace inside the sandbox's: %m");
    return open_namespace(getpid(), "user");
}

static int find_user(struct asks *asks, const struct ask *ask, struct error *err)
{
    for (size_t i = 0; i < asks->user_count; i++)
        if (asks->users[i].uid == ask->uid && asks->users[i].gid == ask->gid)
            return asks->users[i].fd;
    if (asks->user_count == ASKS_USERS_MAX)
        return fail(err, EUSERS, "a sandbox can run as %d users; restart it", ASKS_USERS_MAX);
    scoped_fd ours = -1, theirs = -1;
    pid_t child = fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 ? -1 : fork();
    if (child < 0)
        return fail(err, errno, "cannot start a process: %m");
    *err = (struct error){ EIO, "cannot make a user namespace inside the sandbox's" };
    int fd = child ? -1 : nest_user(asks, ask, err);
    if (!child)
        _exit(fd_send(theirs, (struct bytes){ (char *)err, sizeof *err }, &(int){ MAX(fd, -1) },
                      1) < 0);
    fd_drop(&theirs);
    fd_receive(ours, err, sizeof *err, &fd, 1);
    waitpid(child, NULL, 0);
    if (fd < 0)
        return error_result(err);
    asks->users[asks->user_count++] = (struct nested_user){ ask->uid, ask->gid, fd };
    return fd;
}

void asks_hold_live_folders(struct asks *asks, int workspace_fd, const struct strings *folders)
{
    struct stat workspace, folder;
    asks->live_fds = xrealloc(NULL, folders->count, sizeof(int));
    for (size_t i = 0; i < folders->count; i++) {
        scoped_fd fd = project_open(workspace_fd, folders->items[i], O_PATH | O_DIRECTORY);
        if (fstat(workspace_fd, &workspace) == 0 && fstat(fd, &folder) == 0 &&
            folder.st_dev != workspace.st_dev)
            asks->live_fds[asks->live_count++] = fd_move(&fd);
    }
}

void asks_release(struct asks *asks)
{
    while (asks->live_count)
        close(asks->live_fds[--asks->live_count]);
    free(take(asks->live_fds));
}

/* What that uncovers is the sandbox's own. */
static void unmount_live_folder(const struct asks *asks, uint64_t device)
{
    for (size_t i = 0; i < asks->live_count; i++) {
        struct stat folder;
        pid_t child =
            fstat(asks->live_fds[i], &folder) == 0 && folder.st_dev == device ? fork() : -1;
        if (child > 0)
            waitpid(child, NULL, 0);
        if (child)
            continue;
        int user = open_namespace(asks->guest, "user"), mounts = open_namespace(asks->guest, "mnt");
        _exit(setns(user, CLONE_NEWUSER) < 0 || setns(mounts, CLONE_NEWNS) < 0 ||
              idmap_become_root(&(struct error){ 0 }) < 0 || fchdir(asks->live_fds[i]) < 0 ||
              umount2(".", MNT_DETACH) < 0);
    }
}

static void reply(int fd, const struct ask_answer *answer, int passed_fd)
{
    fd_send(fd, (struct bytes){ (const char *)answer, sizeof *answer }, &passed_fd, 1);
}

static void end_mounter(struct asks *asks)
{
    if (asks->mounter > 0) {
        kill(asks->mounter, SIGKILL);
        waitpid(asks->mounter, NULL, 0);
    }
    asks->mounter = 0;
}

/* In a child, which answers also for a mounter that dies. */
static _Noreturn void mount_and_reply(const struct asks *asks, pid_t supervisor, int reply_fd,
                                      struct ask_answer *answer)
{
    struct error *err = &answer->failure;
    const struct packages_plan plan = { asks->spec, asks->image,
                                        open_namespace(asks->guest, "user"),
                                        open_namespace(asks->guest, "mnt") };
    int reader, writer;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != supervisor ||
        fd_pipe(&reader, &writer) < 0)
        _exit(1);
    if (fork() == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && packages_mount(&plan, err) == 0)
            *err = (struct error){ 0 };
        _exit(fd_write_all(writer, err, sizeof *err) < 0);
    }
    close(writer);
    if (fd_read_all(reader, err, sizeof *err) != sizeof *err)
        error_set(err, EIO, "a helper process died before it finished");
    wait(NULL);
    reply(reply_fd, answer, -1);
    _exit(0);
}

/* It can take seconds, in which the limits must still be watched. */
static int start_mounter(struct asks *asks, int reply_fd, struct ask_answer *answer)
{
    const unsigned exit_ms = 20;
    pid_t supervisor = getpid();
    /* One that was cut short would leave its draft behind. */
    for (unsigned waited_ms = 0; asks->mounter > 0 && waitpid(asks->mounter, NULL, WNOHANG) == 0;
         waited_ms++) {
        if (waited_ms == exit_ms)
            return fail(&answer->failure, EBUSY,
                        "an earlier command is still setting that up; try again");
        clock_sleep_ms(1);
    }
    if ((asks->mounter = fork()) == 0)
        mount_and_reply(asks, supervisor, reply_fd, answer);
    return asks->mounter < 0 ? fail(&answer->failure, errno, "cannot start a process: %m") : 0;
}

bool asks_answer(struct asks *asks)
{
    struct ask ask;
    struct ask_answer answer;
    ssize_t got = recv(asks->fd, &ask, sizeof ask, 0);
    if (got != sizeof ask)
        return got > 0 || (got < 0 && errno == EAGAIN);
    memset(&answer, 0, sizeof answer);
    answer.serial = ask.serial;
    answer.used_bytes = asks->disk_bytes;
    struct error err;
    int result = 0;
    if (ask.kind == ASK_ALLOCATED)
        asks->allocated_bytes += MIN(ask.number, asks->spec->record->limits.disk_bytes);
    else if (ask.kind != ASK_DISK && asks->spec->record->wrap.server)
        result = fail(&err, EPERM, "a wrapped server may not do that");
    else if (ask.kind == ASK_USER)
        result = find_user(asks, &ask, &err);
    else if (ask.kind == ASK_UNMOUNT)
        unmount_live_folder(asks, ask.number);
    else if (ask.kind == ASK_PACKAGES && start_mounter(asks, asks->fd, &answer) == 0)
        return true;
    if (result < 0)
        error_set(&answer.failure, err.code, "%s", err.text);
    reply(asks->fd, &answer, ask.kind == ASK_USER ? MAX(result, -1) : -1);
    return true;
}

int asks_restore_packages(struct asks *asks, struct error *err)
{
    struct ask_answer answer = { 0 };
    scoped_fd ours = -1, theirs = -1;
    if (!packages_were_installed(asks->spec))
        return 0;
    if (fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    bool started = start_mounter(asks, theirs, &answer) == 0;
    fd_drop(&theirs);
    if (started && read(ours, &answer, sizeof answer) != sizeof answer)
        return fail(err, EIO, "a helper process died before it finished");
    return answer.failure.code ? fail(err, answer.failure.code, "%s", answer.failure.text) : 0;
}

void asks_fini(struct asks *asks)
{
    end_mounter(asks);
    while (asks->user_count)
        close(asks->users[--asks->user_count].fd);
    fd_drop(&asks->fd);
}
