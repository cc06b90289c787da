/* The guest in a VM that has booted its own system, speaking over the first serial port.
 *
 *   starter ╌╌ monitor ── guest ── workloads
 *
 * The starter is what VMware Tools runs; it ends once the guest has reported on a pipe. The guest
 * is process 1 of a namespace of its own. The monitor stays outside, keeps the disks up to date,
 * and powers the VM off when the guest ends, as that does when it has had no keeper for a while. */
#include "guest/boxes/serial.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/boxes/in_machine.h"
#include "guest/boxes/machine.h"
#include "guest/boxes/names.h"
#include "guest/keepers.h"

#define PORT "/dev/ttyS0"
#define ORPHAN_MS (2 * MINUTE_MS)

struct plan {
    struct in_machine_limits limits;
    bool online;
};

static int port_fd = -1, report_fd = -1;

static int open_port(struct error *err)
{
    struct termios modes;
    port_fd = open(PORT, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (port_fd < 0 || tcgetattr(port_fd, &modes) < 0)
        return fail(err, errno, "cannot open " PORT ": %m");
    cfmakeraw(&modes);
    cfsetspeed(&modes, B115200);
    /* Keepers come and go, and neither that nor any byte may hang the line up or pause it. */
    modes.c_cflag = (modes.c_cflag | CLOCAL | CREAD) & ~(tcflag_t)(CRTSCTS | HUPCL);
    modes.c_iflag &= ~(tcflag_t)IXOFF;
    if (tcsetattr(port_fd, TCSANOW, &modes) < 0 || ioctl(port_fd, TIOCEXCL) < 0)
        return fail(err, errno, "cannot set up " PORT ": %m");
    return 0;
}

/* Returns the counter of kills for memory. */
static int set_apart(const struct plan *plan, struct error *err)
{
    struct in_machine_cgroup cgroup;
    if (unshare(CLONE_NEWNS | CLONE_NEWUTS | (plan->online ? 0 : CLONE_NEWNET)) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        sethostname(BOX_HOSTNAME, strlen(BOX_HOSTNAME)) < 0)
        return fail(err, errno, "cannot make namespaces: %m");
    if (in_machine_enter_cgroup(&plan->limits, &cgroup, err) < 0)
        return error_result(err);
    scoped_fd entry_fd = cgroup.entry_fd;
    box_furnish();
    /* The kernel does not mount a file system straight over itself. */
    if (mount("tmpfs", "/sys", "tmpfs", 0, "size=4k") < 0)
        return fail(err, errno, "cannot cover /sys: %m");
    if (machine_furnish_root(plan->limits.memory_bytes, entry_fd, err) < 0 ||
        in_machine_protect_kernel(err) < 0 || box_drop_privileges(err) < 0)
        return error_result(err);
    clearenv();
    return cgroup.oom_fd;
}

static void report(const struct error *err)
{
    fd_write_all(report_fd, err, sizeof *err);
    fd_drop(&report_fd);
}

static int begin(struct guest *guest, struct error *err)
{
    (void)err;
    keepers_take_framer(guest, port_fd, port_fd, -1, true);
    report(&(struct error){ 0 });
    return 0;
}

static _Noreturn void become_guest(const struct plan *plan)
{
    struct error err;
    int oom_fd = set_apart(plan, &err);
    if (oom_fd < 0) {
        report(&err);
        _exit(EXIT_FAILURE);
    }
    guest_serve(&(struct serving){ .link_fd = -1,
                                   .oom_fd = oom_fd,
                                   .cgroup = MACHINE_CGROUP_ENTRY,
                                   .expiry = { .orphan_ms = ORPHAN_MS },
                                   .begin = begin });
    _exit(report_fd < 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void sync_disks(void)
{
    scoped_buffer table = { 0 };
    scoped_strings lines = { 0 };
    file_read(AT_FDCWD, "/proc/self/mounts", MIB, &table);
    strings_split(&lines, buffer_text(&table), "\n");
    for (size_t i = 0; i < lines.count; i++) {
        scoped_strings words = { 0 };
        strings_split(&words, lines.items[i], " ");
        if (words.count < 2 ||
            (!text_equal(words.items[1], "/") && !text_starts(words.items[0], "/dev/")))
            continue;
        scoped_fd fd = folder_open(AT_FDCWD, words.items[1]);
        syncfs(fd);
    }
}

static void watch_over(pid_t guest, const sigset_t *signals)
{
    const struct timespec pause = { SERIAL_SYNC_MS / 1000 };
    int status = 0;
    bool shutting_down = false;
    while (waitpid(guest, &status, WNOHANG) == 0) {
        if (sigtimedwait(signals, NULL, &pause) == SIGTERM) {
            shutting_down = true;
            kill(guest, SIGKILL); /* Or the system would wait for it. */
        }
        sync_disks();
    }
    sync_disks();
    /* After a failed start the VM stays on, for the reason to be fetched. */
    if (!shutting_down && !(WIFEXITED(status) && WEXITSTATUS(status)))
        reboot(RB_POWER_OFF);
}

static _Noreturn void become_monitor(const struct plan *plan)
{
    struct error err;
    sigset_t signals;
    pid_t guest;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    if (sigprocmask(SIG_SETMASK, &signals, NULL) < 0 || setsid() < 0 || chdir("/") < 0 ||
        fd_close_others((int[]){ port_fd, report_fd }, 2) < 0 || unshare(CLONE_NEWPID) < 0 ||
        (guest = fork()) < 0) {
        error_set(&err, errno, "cannot make a process namespace: %m");
        report(&err);
        _exit(EXIT_FAILURE);
    }
    if (guest == 0)
        become_guest(plan);
    fd_drop(&report_fd);
    fd_drop(&port_fd);
    watch_over(guest, &signals);
    _exit(EXIT_SUCCESS);
}

static int start(const struct plan *plan, struct error *err)
{
    scoped_fd reader = -1;
    pid_t monitor;
    if (open_port(err) < 0)
        return error_result(err);
    signal(SIGCHLD, SIG_DFL);
    if (fd_pipe(&reader, &report_fd) < 0 || (monitor = fork()) < 0)
        return fail(err, errno, "cannot start: %m");
    if (monitor == 0)
        become_monitor(plan);
    fd_drop(&report_fd);
    if (fd_read_all(reader, err, sizeof *err) != sizeof *err)
        return fail(err, EIO, "it ended while starting");
    return err->code ? error_result(err) : 0;
}

int mode_serial(int argc, char **argv)
{
    struct error err;
    scoped_free char *self = file_read_link(AT_FDCWD, "/proc/self/exe");
    if (argc != 3 || !self || !text_equal(self, SERIAL_GUEST))
        return box_give_up(&(struct error){ EINVAL, "this mode is for a VM that cubby made" });
    const struct plan plan = { { strtoull(argv[0], NULL, 10), strtoull(argv[1], NULL, 10) },
                               text_equal(argv[2], SERIAL_ONLINE) };
    return start(&plan, &err) < 0 ? box_give_up(&err) : 0;
}
