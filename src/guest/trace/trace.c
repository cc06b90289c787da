#include "guest/trace/trace.h"

#include <arpa/inet.h>
#include <limits.h>
#include <linux/filter.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/modes.h"
#include "guest/notify.h"
#include "link/message.h"

struct trace_reporter {
    void (*path)(void *user, enum trace_use use, const char *path);
    void (*network)(void *user);
    void (*port)(void *user, uint8_t type, const char *address, unsigned port);
    void *user;
};

/* The system calls that name a path, and what each means to do with it. */

enum purpose {
    LOOK,
    OPEN /* The flags follow the path. */,
    CHANGE,
    ENTRY,
    MAKE_FOLDER,
    WATCH,
    SOCKET,
    BIND,
    CONNECT

};

/* A call with two paths has two rows. With `at`, a folder's descriptor comes before the path. */
static const struct call {
    int number;
    enum purpose purpose;
    int path;
    bool at;
} calls[] = {
    { SYS_openat, OPEN, 1, true },
    { SYS_newfstatat, LOOK, 1, true },
    { SYS_statx, LOOK, 1, true },
    { SYS_faccessat, LOOK, 1, true },
    { SYS_faccessat2, LOOK, 1, true },
    { SYS_readlinkat, LOOK, 1, true },
    { SYS_execve, LOOK, 0 },
    { SYS_chdir, LOOK, 0 },
    { SYS_truncate, CHANGE, 0 },
    { SYS_fchmodat, CHANGE, 1, true },
    { SYS_mkdirat, MAKE_FOLDER, 1, true },
    { SYS_unlinkat, ENTRY, 1, true },
    { SYS_symlinkat, ENTRY, 2, true },
    { SYS_linkat, ENTRY, 3, true },
    { SYS_renameat2, ENTRY, 1, true },
    { SYS_renameat2, ENTRY, 3, true },
    { SYS_inotify_add_watch, WATCH, 1 },
    { SYS_socket, SOCKET },
    { SYS_bind, BIND },
    { SYS_connect, CONNECT },
#ifdef SYS_renameat
    { SYS_renameat, ENTRY, 1, true },
    { SYS_renameat, ENTRY, 3, true },
#endif
#ifdef SYS_open
    { SYS_open, OPEN, 0 },
    { SYS_stat, LOOK, 0 },
    { SYS_lstat, LOOK, 0 },
    { SYS_access, LOOK, 0 },
    { SYS_readlink, LOOK, 0 },
    { SYS_creat, ENTRY, 0 },
    { SYS_chmod, CHANGE, 0 },
    { SYS_mkdir, MAKE_FOLDER, 0 },
    { SYS_rmdir, ENTRY, 0 },
    { SYS_unlink, ENTRY, 0 },
    { SYS_symlink, ENTRY, 1 },
    { SYS_link, ENTRY, 1 },
    { SYS_rename, ENTRY, 0 },
    { SYS_rename, ENTRY, 1 },
#endif
};

int trace_listen(void)
{
    /* No check of the architecture: the box's own filter refuses every other one. */
    enum { COUNT = COUNT_OF(calls) };
    struct sock_filter rules[COUNT + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [COUNT + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        [COUNT + 2] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    for (unsigned i = 0; i < COUNT; i++)
        rules[i + 1] = (struct sock_filter)BPF_JUMP(
            BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)calls[i].number, (uint8_t)(COUNT - i), 0);
    return notify_listen(&(struct sock_fprog){ COUNT_OF(rules), rules });
}

/* NULL if it is empty, or the caller's memory is closed to us. */
static char *read_path(const struct seccomp_notif *call, const struct call *row)
{
    char path[PATH_MAX];
    pid_t pid = (pid_t)call->pid;
    if (!notify_read_path(pid, call->data.args[row->path], path))
        return NULL;
    if (*path == '/')
        return xstrdup(path);
    int dir_fd = row->at ? (int)call->data.args[row->path - 1] : AT_FDCWD;
    scoped_free char *link =
        dir_fd == AT_FDCWD ? xformat("/proc/%d/cwd", pid) : xformat("/proc/%d/fd/%d", pid, dir_fd);
    scoped_free char *folder = file_read_link(AT_FDCWD, link);
    return folder && *folder == '/' ? xformat("%s/%s", folder, path) : NULL;
}

/* 0 if there is nothing to say. */
static enum trace_use use_of(enum purpose purpose, int flags, const char *path)
{
    struct stat found;
    bool exists = stat(path, &found) == 0;
    if (purpose == OPEN && !exists && flags & O_CREAT)
        return TRACE_ENTRY;
    if (purpose == CHANGE || (purpose == OPEN && (flags & O_ACCMODE) != O_RDONLY))
        return TRACE_CHANGE;
    if (purpose == ENTRY || (purpose == MAKE_FOLDER && !exists))
        return TRACE_ENTRY;
    if (!exists)
        return TRACE_MISSING;
    if (purpose == WATCH)
        return TRACE_WATCH;
    bool hollow = S_ISDIR(found.st_mode) || (S_ISREG(found.st_mode) && !found.st_size) ||
                  (S_ISCHR(found.st_mode) && !found.st_rdev); /* What covers a credential. */
    return purpose == OPEN && !(flags & O_PATH) && hollow ? TRACE_HOLLOW : 0;
}

static void examine_path(const struct seccomp_notif *call, const struct call *row,
                         const struct trace_reporter *reporter)
{
    scoped_free char *path = read_path(call, row);
    if (!path || text_starts(path, "/proc/") || text_starts(path, "/dev/"))
        return;
    enum trace_use use = use_of(row->purpose, (int)call->data.args[row->path + 1], path);
    if (use)
        reporter->path(reporter->user, use, path);
}

/* The start of an IPv6 address has its family and port in the same places. */
static bool read_address(const struct seccomp_notif *call, struct sockaddr_in *address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is the caller's address. */
    const struct iovec theirs = { (void *)(uintptr_t)call->data.args[1], sizeof *address };
    return process_vm_readv((pid_t)call->pid, &(struct iovec){ address, sizeof *address }, 1,
                            &theirs, 1, 0) == sizeof *address &&
           (address->sin_family == AF_INET || address->sin_family == AF_INET6) && address->sin_port;
}

static void examine_bind(const struct seccomp_notif *call, const struct trace_reporter *reporter)
{
    struct sockaddr_in at;
    if (read_address(call, &at))
        reporter->port(reporter->user, TRACE_LISTEN, NULL, ntohs(at.sin_port));
}

/* The keeper never hears of a connection to an address with no route, or to a port of the box's own
 * loopback on which nothing listens. Neither test here sends anything. */
static void examine_connect(const struct seccomp_notif *call, const struct trace_reporter *reporter)
{
    struct sockaddr_in to;
    if (!read_address(call, &to) || to.sin_family != AF_INET)
        return;
    bool own = to.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
    scoped_fd fd = socket(AF_INET, (own ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (own ? bind(fd, (struct sockaddr *)&to, sizeof to) == 0
            : connect(fd, (struct sockaddr *)&to, sizeof to) < 0 && errno == ENETUNREACH)
        reporter->port(reporter->user, TRACE_CONNECT, inet_ntoa(to.sin_addr), ntohs(to.sin_port));
}

static void trace_examine(const struct seccomp_notif *call, const struct trace_reporter *reporter)
{
    int family = (int)call->data.args[0];
    for (const struct call *row = calls; row < calls + COUNT_OF(calls); row++) {
        if (row->number != call->data.nr)
            continue;
        if (row->purpose == CONNECT)
            examine_connect(call, reporter);
        else if (row->purpose == BIND)
            examine_bind(call, reporter);
        else if (row->purpose != SOCKET)
            examine_path(call, row, reporter);
        else if (family == AF_INET || family == AF_INET6)
            reporter->network(reporter->user);
    }
}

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
    /* Each write is news, since the call that it serves may have to be told. */
    if (tracer->seen[hash % REMEMBERED] == hash && use != TRACE_CHANGE && use != TRACE_ENTRY)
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

static void report_port(void *user, uint8_t type, const char *address, unsigned port)
{
    struct tracer *tracer = user;
    message_begin(&tracer->message, type);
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
                  &(struct trace_reporter){ report_path, report_network, report_port, tracer });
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
