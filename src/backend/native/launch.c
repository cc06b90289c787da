/*   supervisor                     box
 *   clone ───────────────────────▶ joins its cgroups, makes its network namespace
 *   writes the id maps
 *   finds the image's layers ────▶ opens host paths as cubby's user, becomes the sandbox's root,
 *   starts the worker              mounts, drops capabilities, installs the filter
 *   reads to the end ◀──────────── exec, or a struct error
 *
 * The guest starts with /dev/null as 0 to 2, the link as 3, the memory kill counter as 4, and
 * ASK_FD. */
#include "backend/native/launch.h"

#include <linux/sched.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/capability.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "confine/filter.h"
#include "confine/mounts.h"
#include "guest/boxes/names.h"
#include "link/ask.h"

enum { STATUS_FD = ASK_FD + 1, GUEST_FD };

#define LAYER_NAMES_MAX (64 * KIB)

static int isolate_network(struct error *err)
{
    /* The slowest namespace to make, so it is made here while the supervisor gets on.
     * The cgroup namespace comes after joining, so that the box's cgroup is its root. */
    if (unshare(CLONE_NEWNET | CLONE_NEWCGROUP) < 0)
        return fail_as(err, REASON_NETWORK_NAMESPACE, errno, "cannot make a network namespace: %m");
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
    scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return fail(err, errno, "cannot bring up the loopback interface: %m");
    if (sethostname(BOX_HOSTNAME, strlen(BOX_HOSTNAME)) < 0 || setdomainname("", 0) < 0)
        return fail_as(err, REASON_HOST_NAME, errno, "cannot set the host name: %m");
    return 0;
}

/* Through a read-only mount, or a workload that ran /proc/self/exe could alter the host's file. */
static int open_guest(const char *path, struct error *err)
{
    scoped_fd fd = sys_open_tree(AT_FDCWD, path, OPEN_TREE_CLONE);
    if (fd < 0 ||
        sys_mount_setattr(fd, 0, &(struct mount_attr){ .attr_set = MOUNT_ATTR_RDONLY }) < 0)
        return fail_as(err, REASON_FILE_ACCESS, errno, "cannot open %s: %m", path);
    return fd_move(&fd);
}

static int pin_cpus(unsigned count, struct error *err)
{
    cpu_set_t allowed, chosen;
    unsigned start;
    random_bytes(&start, sizeof start); /* So that boxes do not all crowd onto the first CPUs. */
    CPU_ZERO(&chosen);
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return fail(err, errno, "cannot limit the CPUs: %m");
    unsigned available = (unsigned)CPU_COUNT(&allowed), rank = start % available;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && rank++ % available < count)
            CPU_SET(cpu, &chosen);
    if (sched_setaffinity(0, sizeof chosen, &chosen) < 0)
        return fail(err, errno, "cannot limit the CPUs: %m");
    return 0;
}

static int drop_privileges(const struct launch *launch, struct error *err)
{
    capability_forbid_core_dumps();
    if (capability_bound(CAPS_WORKLOAD | CAPS_GUEST_ONLY) < 0)
        return fail(err, errno, "cannot drop capabilities: %m");
    if (launch->pinned_cpus && filter_install(&filter_ignore_affinity, err) < 0)
        return error_result(err);
    const struct wrapping *wrap = &launch->record->wrap;
    if ((wrap->write.count && filter_install(&filter_no_set_id, err) < 0) ||
        ((wrap->write.count || wrap->watch.count) && !wrap->unix_sockets &&
         filter_install(&filter_no_unix_sockets, err) < 0))
        return error_result(err);
    return filter_install(&filter_box, err);
}

static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static void receive_layers(int status_fd, struct strings *layers)
{
    scoped_buffer names = { 0 };
    if (buffer_read(&names, status_fd, LAYER_NAMES_MAX + 1) <= 0)
        _exit(1);
    strings_split(layers, buffer_text(&names), "\n");
}

static int become_guest(const struct launch *launch, const char *guest_path, int *status_fd,
                        struct error *err)
{
    scoped_strings layers = { 0 };
    reset_signals();
    umask(0);
    if (isolate_network(err) < 0)
        return error_result(err);
    receive_layers(*status_fd, &layers);
    int guest_fd = open_guest(guest_path, err);
    if (guest_fd < 0 || rootfs_open_sources(launch->rootfs, &layers, err) < 0 ||
        idmap_become_root(err) < 0)
        return error_result(err);
    /* Only now, since a change of user clears it. If the supervisor is already gone, its end of
     * the socket shows that. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fd_wait(*status_fd, POLLIN, 0) != 0)
        _exit(1);
    if ((launch->pinned_cpus && pin_cpus(launch->pinned_cpus, err) < 0) ||
        rootfs_enter(launch->rootfs, launch->ask_fd, err) < 0)
        return error_result(err);

    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    int fds[] = { null_fd,        null_fd,    null_fd, launch->link_fd, launch->cgroup->oom_fd,
                  launch->ask_fd, *status_fd, guest_fd };
    if (null_fd < 0 || setsid() < 0 || fd_arrange(fds, COUNT_OF(fds)) < 0)
        return fail(err, errno, "cannot close inherited descriptors: %m");
    *status_fd = STATUS_FD;
    fcntl(STATUS_FD, F_SETFD, FD_CLOEXEC);
    fcntl(GUEST_FD, F_SETFD, FD_CLOEXEC);
    if (drop_privileges(launch, err) < 0)
        return error_result(err);
    syscall(SYS_execveat, GUEST_FD, "", (char *[]){ "cubby-guest", NULL }, (char *[]){ NULL },
            AT_EMPTY_PATH);
    return fail_as(err, REASON_FILE_ACCESS, errno,
                   "cannot run %s, which every user must be able to execute: %m", guest_path);
}

static pid_t clone_box(const struct cgroup *cgroup, int *pid_fd, bool *in_cgroup)
{
    const unsigned long flags =
        CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_PIDFD;
    struct clone_args args = { .flags = flags | CLONE_INTO_CGROUP,
                               .pidfd = (uintptr_t)pid_fd,
                               .exit_signal = SIGCHLD,
                               .cgroup = (uint64_t)cgroup->unified_fd };
    /* Being born in a cgroup is much quicker than moving there, but the filters of container
     * engines and of systemd often refuse clone3. */
    *in_cgroup = cgroup->unified_fd >= 0;
    pid_t pid = *in_cgroup ? (pid_t)syscall(SYS_clone3, &args, sizeof args) : -1;
    if (pid >= 0)
        return pid;
    *in_cgroup = false;
    return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, pid_fd, NULL, NULL);
}

int launch_begin(const struct launch *launch, struct launched *box, struct error *err)
{
    scoped_free char *guest_path = program_path("cubby-guest", err);
    scoped_fd theirs = -1;
    if (!guest_path)
        return error_result(err);
    if (fd_socket_pair(SOCK_SEQPACKET, &box->status_fd, &theirs) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    bool in_cgroup;
    if ((box->pid = clone_box(launch->cgroup, &box->pid_fd, &in_cgroup)) < 0)
        return fail_as(err, REASON_USER_NAMESPACE, errno, "cannot make a user namespace: %m");
    if (box->pid == 0) {
        close(box->status_fd);
        if (in_cgroup || cgroup_join(launch->cgroup, err) == 0)
            become_guest(launch, guest_path, &theirs, err);
        fd_write_all(theirs, err, sizeof *err);
        _exit(1);
    }
    return idmap_apply(&launch->record->ids, box->pid, err);
}

int launch_proceed(const struct launched *box, const struct strings *layers, struct error *err)
{
    scoped_free char *names = strings_join(layers, "\n");
    if (strlen(names) > LAYER_NAMES_MAX)
        return fail(err, E2BIG, "the image has too many layers");
    /* A box that has gone has a failure to report. */
    if (send(box->status_fd, names, strlen(names), MSG_NOSIGNAL) < 0 && errno != EPIPE)
        return fail(err, errno, "cannot tell the sandbox of its image: %m");
    return 0;
}

int launch_await(struct launched *box, uint64_t timeout_ms, struct error *err)
{
    scoped_fd status_fd = fd_move(&box->status_fd);
    struct error reported;
    if (fd_wait(status_fd, POLLIN, (int)timeout_ms) <= 0)
        return fail(err, ETIMEDOUT, "the sandbox was not ready within --boot-timeout");
    ssize_t got = fd_read_all(status_fd, &reported, sizeof reported);
    /* A box that ended with our packet unread has that reported ahead of its own. */
    if (got < 0 && errno == ECONNRESET)
        got = fd_read_all(status_fd, &reported, sizeof reported);
    return got == sizeof reported
               ? fail_as(err, reported.reason, reported.code, "%s", reported.text)
               : 0;
}
