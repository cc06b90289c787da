/* The guest in a Fly Machine, where process 1 is Fly's. fly.h lists the commands.
 *
 *   Fly's init ─┬─ `fly serve` ── guest ── workloads     the last two in namespaces of their own,
 *               └─ SSH server ── `fly attach`            with no interface but loopback
 *
 * `serve` holds a lock on NOTICE, which has the guest's pid or the reason why there is none. The
 * Machine ends when `serve` does. */
#include "guest/boxes/fly.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "confine/filter.h"
#include "guest/boxes/machine.h"
#include "guest/boxes/names.h"
#include "guest/keepers.h"
#include "guest/modes.h"
#include "guest/sudo/sudo.h"

#define HOSTS BOX_HOSTS_LOCAL BOX_HOSTS_OWN
#define STAGE FLY_FOLDER "/root"
#define SEALED (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define NOTICE FLY_FOLDER "/notice"
#define NAMESPACES (CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS)
#define SIGNAL_RENEW SIGUSR1
#define NOTICE_PATIENCE_MS (20 * SECOND_MS)
#define NOTICE_POLL_MS 10
#define REFUSAL_SECONDS 60 /* For a keeper to come and read it. */

/* The kernel runs what these name as the real root, outside every namespace. The system call filter
 * closes the remaining way, request_key(). */
static const struct {
    const char *path, *value;
} kernel_helpers[] = {
    { "/proc/sys/kernel/modprobe", "\n" },
    { "/proc/sys/kernel/hotplug", "\n" },
    { "/proc/sys/kernel/core_pattern", "core\n" },
};

/* The second has Fly's init, its SSH server, and a socket that speaks for the whole app. */
static const char *const hidden[] = { FLY_FOLDER, "/.fly" };

/* A mount hides only what a link leads to, and a workload could then point the link elsewhere. */
static int refuse_link(const char *path, struct error *err)
{
    struct stat found;
    if (lstat(path, &found) == 0 && S_ISLNK(found.st_mode))
        return fail(err, ELOOP, "%s is a symbolic link; use an image in which it is not", path);
    return 0;
}

/* Once, in the main process: checks that what is to be hidden can be, and stops the kernel from
 * running programs from the root disk. */
static int fly_cell_prepare(struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(hidden); i++)
        if (refuse_link(hidden[i], err) < 0)
            return error_result(err);
    if (refuse_link(FLY_GUEST, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT_OF(kernel_helpers); i++)
        if (file_put(AT_FDCWD, kernel_helpers[i].path, kernel_helpers[i].value) < 0 &&
            errno != ENOENT)
            return fail(err, errno, "cannot write %s: %m", kernel_helpers[i].path);
    return 0;
}

/* Files */

/* The root disk alone, with none of what Fly has mounted on it. */
static int enter_root(struct error *err)
{
    mkdir(STAGE, 0700);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("/", STAGE, NULL, MS_BIND, NULL) < 0 ||
        mount(NULL, STAGE, NULL, MS_REMOUNT | MS_BIND | MS_NODEV, NULL) < 0 || chdir(STAGE) < 0 ||
        mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return fail(err, errno, "cannot give the sandbox a root of its own: %m");
    return 0;
}

/* A mount point cannot be renamed or removed either. */
static int seal(struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(hidden); i++)
        if (mount("tmpfs", hidden[i], "tmpfs", SEALED, "mode=755,size=4k") < 0)
            return fail(err, errno, "cannot hide %s: %m", hidden[i]);
    sudo_install();
    if (mount(NULL, "/dev", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL) < 0)
        return fail(err, errno, "cannot make /dev read-only: %m");
    return in_machine_protect_kernel(err);
}

/* Fly's own version has the Machine's private addresses. */
static void name_host(void)
{
    scoped_buffer hosts = { 0 };
    struct stat found;
    if (lstat("/etc/hosts", &found) == 0 && S_ISREG(found.st_mode) &&
        file_read(AT_FDCWD, "/etc/hosts", MIB, &hosts) == 0 &&
        text_starts(buffer_text(&hosts), HOSTS))
        return;
    unlink("/etc/hosts");
    file_write(AT_FDCWD, "/etc/hosts", HOSTS, strlen(HOSTS), 0644);
}

/* Privileges */

static int give_up_privileges(struct error *err)
{
    if (box_drop_privileges(err) < 0)
        return error_result(err);
    /* With a user namespace a workload could get at the hidden folders, and vsock, on which Fly's
     * init takes orders, belongs to no network namespace. */
    return filter_install(&filter_box, err);
}

/* In process 1 of new namespaces: enters the cgroups and the sandbox's view of the files, and gives
 * up privileges. Returns the descriptor that counts kills for memory. */
static int fly_cell_enter(const struct in_machine_limits *limits, struct error *err)
{
    struct in_machine_cgroup cgroup;
    if (sethostname(BOX_HOSTNAME, strlen(BOX_HOSTNAME)) < 0)
        return fail(err, errno, "cannot name the sandbox: %m");
    if (in_machine_enter_cgroup(limits, &cgroup, err) < 0)
        return error_result(err);
    scoped_fd entry_fd = cgroup.entry_fd, oom_fd = cgroup.oom_fd;
    umask(0);
    if (enter_root(err) < 0 || machine_furnish_root(limits->memory_bytes, entry_fd, err) < 0 ||
        seal(err) < 0)
        return error_result(err);
    box_furnish();
    name_host();
    return give_up_privileges(err) < 0 ? error_result(err) : fd_move(&oom_fd);
}

struct notice {
    pid_t guest; /* 0 with a refusal. */
    struct error refusal;
};

/* The guest */

static int ready_fd = -1;

static int begin(struct guest *guest, struct error *err)
{
    if (keepers_listen(guest, err) < 0)
        return error_result(err);
    scoped_fd null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    fd_write_all(ready_fd, &(struct error){ 0 }, sizeof(struct error));
    fd_drop(&ready_fd);
    return 0;
}

/* Commands get the image's variables, but not what Fly says about the app and its network. */
static void forget_fly_variables(void)
{
    size_t kept = 0;
    for (size_t i = 0; environ[i]; i++)
        if (!text_starts(environ[i], "FLY_") && !text_starts(environ[i], "PRIMARY_REGION="))
            environ[kept++] = environ[i];
    environ[kept] = NULL;
}

static int become_guest(const struct in_machine_limits *limits, struct guest_expiry expiry)
{
    struct error err;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    fd_close_others(&ready_fd, 1);
    forget_fly_variables();
    int oom_fd = fly_cell_enter(limits, &err);
    if (oom_fd < 0) {
        fd_write_all(ready_fd, &err, sizeof err);
        return EXIT_FAILURE;
    }
    return guest_serve(&(struct serving){ .link_fd = -1,
                                          .oom_fd = oom_fd,
                                          .cgroup = MACHINE_CGROUP_ENTRY,
                                          .expiry = expiry,
                                          .begin = begin });
}

/* The main process */

/* Returns the guest's pid once it takes keepers. */
static pid_t start_guest(const struct in_machine_limits *limits, struct guest_expiry expiry,
                         struct error *err)
{
    scoped_fd reader = -1;
    pid_t guest = -1;
    if (fd_pipe(&reader, &ready_fd) < 0 ||
        (guest = (pid_t)syscall(SYS_clone, NAMESPACES | SIGCHLD, 0, 0, 0, 0)) < 0)
        return fail(err, errno, "cannot make namespaces, and so cannot close the network: %m");
    if (guest == 0)
        _exit(become_guest(limits, expiry));
    fd_drop(&ready_fd);
    if (fd_read_all(reader, err, sizeof *err) != sizeof *err)
        return fail(err, EIO, "the guest ended as it started; see `fly logs`");
    return err->code ? error_result(err) : guest;
}

/* Returns the signal that ended the guest, or SIGCHLD if it ended by itself. */
static int attend(pid_t guest, const sigset_t *signals, int *status)
{
    int received;
    while ((received = sigwaitinfo(signals, NULL)) < 0 || received == SIGCHLD)
        if (waitpid(guest, status, WNOHANG) == guest)
            return SIGCHLD;
    kill(guest, SIGKILL);
    /* The kernel lets it end only after every workload. */
    (void)TEMP_FAILURE_RETRY(waitpid(guest, NULL, 0));
    return received;
}

static int refuse(int notice_fd, struct notice *notice, sigset_t *signals)
{
    int code = box_give_up(&notice->refusal);
    notice->guest = 0;
    sigdelset(signals, SIGCHLD);
    if (pwrite(notice_fd, notice, sizeof *notice, 0) > 0)
        sigtimedwait(signals, NULL, &(struct timespec){ REFUSAL_SECONDS });
    return code;
}

static int serve(struct guest_expiry expiry, const struct in_machine_limits *limits)
{
    const uint64_t end_ms = clock_now_ms() + expiry.lifetime_ms;
    struct notice notice = { 0 };
    int status = 0;
    sigset_t signals;
    sigemptyset(&signals);
    for (const int *one = (const int[]){ SIGCHLD, SIGINT, SIGTERM, SIGNAL_RENEW, 0 }; *one; one++)
        sigaddset(&signals, *one);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    scoped_fd fd = open(NOTICE, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0) {
        error_set(&notice.refusal, errno, "cannot take " NOTICE ": %m");
        return box_give_up(&notice.refusal);
    }
    if (fly_cell_prepare(&notice.refusal) < 0)
        return refuse(fd, &notice, &signals);
    do {
        if (expiry.lifetime_ms)
            expiry.lifetime_ms = end_ms - MIN(end_ms - 1, clock_now_ms());
        if ((notice.guest = start_guest(limits, expiry, &notice.refusal)) < 0)
            return refuse(fd, &notice, &signals);
        /* If the disk is full, the notice's block is ours already. */
        if (pwrite(fd, &notice, sizeof notice, 0) < 0)
            kill(notice.guest, SIGKILL);
    } while (attend(notice.guest, &signals, &status) == SIGNAL_RENEW);
    syncfs(fd);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Its visitors */

/* Waits for a notice of any guest but `other_than`, and returns the main process's pid. */
static pid_t read_notice(struct notice *notice, pid_t other_than, struct error *err)
{
    for (uint64_t end_ms = clock_now_ms() + NOTICE_PATIENCE_MS; clock_now_ms() < end_ms;
         clock_sleep_ms(NOTICE_POLL_MS)) {
        struct flock lock = { .l_type = F_RDLCK };
        scoped_fd fd = open(NOTICE, O_RDONLY | O_CLOEXEC);
        if (fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && lock.l_pid > 0 &&
            fd_read_all(fd, notice, sizeof *notice) == sizeof *notice &&
            notice->guest != other_than)
            return lock.l_pid;
    }
    return fail(err, ETIMEDOUT, "the Machine's main process is not running");
}

/* The guest can follow the links in /proc of every process that it sees, and opens paths that
 * workloads control. So none of those processes may keep the Machine's own root or descriptors. */
static int join(pid_t guest)
{
    scoped_free char *root = xformat("/proc/%d/root", guest);
    if (fd_close_others(NULL, 0) < 0)
        return -1;
    scoped_fd guest_fd = (int)syscall(SYS_pidfd_open, guest, 0);
    if (guest_fd < 0 || chdir(root) < 0 || chroot(".") < 0 ||
        setns(guest_fd, CLONE_NEWPID | CLONE_NEWNET) < 0)
        return -1;
    return prctl(PR_SET_DUMPABLE, 0);
}

/* As an engine's `exec` would, this starts `cubby-guest attach` inside, from a parent outside. */
static int attach(struct error *err)
{
    struct notice notice;
    if (read_notice(&notice, -1, err) < 0)
        return error_result(err);
    if (!notice.guest)
        return dprintf(STDOUT_FILENO, "\n" FLY_REFUSED "%s\n", notice.refusal.text) < 0;
    pid_t child = -1;
    if (join(notice.guest) < 0 || dprintf(STDOUT_FILENO, "\n" FLY_ATTACHED "\n") < 0 ||
        (child = fork()) < 0)
        return fail(err, errno, "cannot reach the guest: %m");
    if (child == 0)
        _exit(mode_attach(0, NULL));
    (void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return 0;
}

static int renew(struct error *err)
{
    struct notice old, new;
    pid_t main_process = read_notice(&old, -1, err);
    if (main_process < 0)
        return error_result(err);
    if (!old.guest || kill(main_process, SIGNAL_RENEW) < 0)
        return fail(err, ESRCH, "there is no guest");
    if (read_notice(&new, old.guest, err) < 0)
        return error_result(err);
    return new.guest ? puts(FLY_RENEWED) < 0 : fail(err, EIO, "%s", new.refusal.text);
}

int mode_fly(int argc, char **argv)
{
    struct error err = { EINVAL, "this mode is for a Fly Machine that cubby made" };
    int result = -1;
    /* Anywhere else, it would change the kernel settings of somebody's own computer. */
    if (access("/.fly", F_OK) < 0 || access(FLY_GUEST, X_OK) < 0)
        return box_give_up(&err);
    if (argc == 4 && text_equal(argv[0], "serve"))
        return serve(box_parse_expiry(argv[1]),
                     &(struct in_machine_limits){ strtoull(argv[2], NULL, 10),
                                                  strtoull(argv[3], NULL, 10) });
    if (argc == 1 && text_equal(argv[0], "attach"))
        result = attach(&err);
    if (argc == 1 && text_equal(argv[0], "renew"))
        result = renew(&err);
    return result < 0 ? box_give_up(&err) : result;
}
