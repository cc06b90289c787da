/* Process 1 of a QEMU machine. link/machine.h has its conversation with the host.
 *
 *   init ── guest ── workloads
 *
 * Init stays in the initramfs with every capability, to set up a network card and to put the disk
 * in order at the end. The guest is process 1 of a namespace of its own, so that it and its
 * workloads see what they would in any other box. */
#include "guest/boxes/machine.h"

#include <arpa/inet.h>
#include <linux/random.h>
#include <net/if.h>
#include <net/route.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>

#include "base/clock.h"
#include "base/disk.h"
#include "base/file.h"
#include "guest/boxes/names.h"
#include "guest/modes.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
/* Freed blocks go back to the host, and the tables that are holes in its file stay so. */
#define DISK_OPTIONS "discard,noinit_itable,commit=1"
#define CARD "eth0"
#define DEVICE_PATIENCE_MS (20 * SECOND_MS)
#define DEVICE_POLL_MS 5
#define FILES_MAX (512 * KIB)

/* Not the disk, the ports or the console. */
static const struct {
    const char *path;
    unsigned major, minor;
} devices[] = {
    { "/dev/null", 1, 3 },   { "/dev/zero", 1, 5 },    { "/dev/full", 1, 7 },
    { "/dev/random", 1, 8 }, { "/dev/urandom", 1, 9 }, { "/dev/tty", 5, 0 },
};

static const struct {
    const char *path, *target;
} links[] = {
    { "/dev/fd", "/proc/self/fd" },       { "/dev/stdin", "/proc/self/fd/0" },
    { "/dev/stdout", "/proc/self/fd/1" }, { "/dev/stderr", "/proc/self/fd/2" },
    { "/dev/ptmx", "pts/ptmx" },
};

static int mount_on(const char *path, const char *type, unsigned long flags, const char *options,
                    struct error *err)
{
    mkdir(path, 0755);
    if (mount(type, path, type, flags, options) < 0)
        return fail(err, errno, "cannot mount %s on %s: %m", type, path);
    return 0;
}

/* Init's own view, which stays in the initramfs. */
static int machine_mount_kernel(struct error *err)
{
    if (mount_on("/dev", "devtmpfs", 0, NULL, err) < 0 ||
        mount_on("/proc", "proc", INERT, NULL, err) < 0 ||
        mount_on("/sys", "sysfs", INERT, NULL, err) < 0)
        return error_result(err);
    /* Every command moves to a cgroup, which is quick with this option, from Linux 6.0. */
    if (mount_on("/cgroup", "cgroup2", INERT, "favordynmods", err) < 0)
        return mount_on("/cgroup", "cgroup2", INERT, NULL, err);
    return 0;
}

/* At MACHINE_ROOT. */
static int machine_mount_disk(const struct machine_plan *plan, struct error *err)
{
    scoped_free char *withheld = xformat("%ju", (uintmax_t)plan->withheld_blocks);
    /* Allocating at once slows large writes, but keeps a small limit exact. */
    scoped_free char *options =
        xformat(DISK_OPTIONS "%s", plan->disk_bytes < DISK_LARGE_BYTES ? ",nodelalloc" : "");
    scoped_free char *since_5_13 = xformat("no_prefetch_block_bitmaps,%s", options);
    if (mount(MACHINE_DISK, MACHINE_ROOT, "ext4", MS_NODEV, since_5_13) < 0 &&
        mount(MACHINE_DISK, MACHINE_ROOT, "ext4", MS_NODEV, options) < 0)
        return fail(err, errno, "cannot mount the machine's disk: %m");
    /* Unlike the usual reserved blocks, these are kept from root too. */
    if (file_put(AT_FDCWD, "/sys/fs/ext4/vda/reserved_clusters", withheld) < 0)
        return fail(err, errno, "cannot limit the disk: %m");
    return 0;
}

static int furnish_dev(uint64_t memory_bytes, struct error *err)
{
    /* Shared memory belongs to no process, so no kill frees it: leave room for the programs. */
    scoped_free char *shared =
        xformat("mode=1777,size=%ju,nr_inodes=%ju", (uintmax_t)(memory_bytes / 2),
                (uintmax_t)(memory_bytes / (16 * KIB)));
    if (mount_on("/dev", "tmpfs", MS_NOSUID, "mode=755,size=2m,nr_inodes=256", err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (mknod(devices[i].path, S_IFCHR | 0666, makedev(devices[i].major, devices[i].minor)) < 0)
            return fail(err, errno, "cannot make %s: %m", devices[i].path);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i].target, links[i].path) < 0)
            return fail(err, errno, "cannot make %s: %m", links[i].path);
    if (mount_on("/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, shared, err) < 0)
        return error_result(err);
    return mount_on("/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620,max=256",
                    err);
}

static int show_cgroup_entry(int entry_fd, struct error *err)
{
    if (mount_on("/sys/fs/cgroup", "tmpfs", INERT, "mode=755,size=4k", err) < 0)
        return error_result(err);
    if (mknod(MACHINE_CGROUP_ENTRY, S_IFREG, 0) < 0 ||
        mount(fd_path(entry_fd, NULL).text, MACHINE_CGROUP_ENTRY, NULL, MS_BIND, NULL) < 0)
        return fail(err, errno, "cannot show the workloads' cgroup: %m");
    return 0;
}

/* In the guest, which has its own processes and mounts: makes the disk the root. */
static int machine_enter_disk(const struct machine_plan *plan, struct error *err)
{
    scoped_fd entry_fd = open(MACHINE_CGROUP "/workloads/cgroup.procs", O_PATH | O_CLOEXEC);
    umask(0);
    if (chdir(MACHINE_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return fail(err, errno, "cannot switch to the machine's disk: %m");
    return machine_furnish_root(plan->memory_bytes, entry_fd, err);
}

int machine_furnish_root(uint64_t memory_bytes, int entry_fd, struct error *err)
{
    if (mount_on("/proc", "proc", INERT, "hidepid=ptraceable", err) < 0 ||
        mount_on("/sys", "sysfs", INERT | MS_RDONLY, NULL, err) < 0 ||
        show_cgroup_entry(entry_fd, err) < 0)
        return error_result(err);
    return furnish_dev(memory_bytes, err);
}

static const struct {
    const char *path, *value; /* With no value, a folder to make. */
} kernel_settings[] = {
    { "/cgroup/cgroup.subtree_control", "+memory +pids" },
    { MACHINE_CGROUP },
    { MACHINE_CGROUP "/cgroup.subtree_control", "+pids" },
    { MACHINE_CGROUP "/guest" },
    { MACHINE_CGROUP "/workloads" },
    /* Little is then lost with a killed QEMU, and a stop has little to write. */
    { "/proc/sys/vm/dirty_expire_centisecs", "100" },
    { "/proc/sys/vm/dirty_writeback_centisecs", "100" },
    { "/proc/sys/vm/dirty_bytes", "134217728" },
    { "/proc/sys/vm/dirty_background_bytes", "33554432" },
    /* Or a program could not reserve more than the machine has, as it can on a large host. */
    { "/proc/sys/vm/overcommit_memory", "1" },
    { "/proc/sys/kernel/hostname", BOX_HOSTNAME },
    { "/proc/sys/kernel/threads-max", "1048576" }, /* Or a small machine's is under --pids. */
};

struct init {
    int orders_fd, link_fd;
    pid_t guest;
    int guest_ended_fd;
};

static int load_modules(struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd folder = folder_open(AT_FDCWD, "/" MACHINE_MODULES);
    folder_list(folder, &names);
    strings_sort(&names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_fd fd = openat(folder, names.items[i], O_RDONLY | O_CLOEXEC);
        if (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST)
            return fail(err, errno, "cannot load the module %s (%m); it may be for another kernel",
                        names.items[i] + strcspn(names.items[i], "-") + 1);
        unlinkat(folder, names.items[i], 0);
    }
    return 0;
}

/* Drivers find their devices in the background. `look` returns a descriptor, or -1. */
static int await_device(int (*look)(int which), int which)
{
    uint64_t deadline_ms = clock_now_ms() + DEVICE_PATIENCE_MS;
    int fd;
    while ((fd = look(which)) < 0 && clock_now_ms() < deadline_ms)
        clock_sleep_ms(DEVICE_POLL_MS);
    return fd;
}

/* Its name also has the number of its device. It hangs up until it knows that the host is there. */
static int look_for_port(int number)
{
    for (int device = 0; device < 4; device++) {
        scoped_free char *path = xformat("/dev/vport%dp%d", device, number);
        scoped_fd fd = open(path, O_RDWR | O_CLOEXEC);
        struct pollfd state = { fd, POLLOUT };
        if (fd >= 0 && poll(&state, 1, 0) > 0 && !(state.revents & POLLHUP))
            return fd_move(&fd);
    }
    return -1;
}

/* Brings it up, and returns a socket with which to set it up further. */
static int look_for_interface(int is_card)
{
    struct ifreq request = { .ifr_flags = IFF_UP };
    snprintf(request.ifr_name, sizeof request.ifr_name, is_card ? CARD : "lo");
    scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return ioctl(fd, SIOCSIFFLAGS, &request) < 0 ? -1 : fd_move(&fd);
}

/* All that is the same for every sandbox. */
static int boot(struct init *init, struct error *err)
{
    if (machine_mount_kernel(err) < 0 || load_modules(err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT_OF(kernel_settings); i++) {
        const char *path = kernel_settings[i].path, *value = kernel_settings[i].value;
        if ((value ? file_put(AT_FDCWD, path, value) : mkdir(path, 0755)) < 0)
            return fail(err, errno, "cannot set up %s: %m", path);
    }
    scoped_fd loopback = look_for_interface(false);
    if (loopback < 0 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){ KIB, FILES_MAX }) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) < 0)
        return fail(err, errno, "cannot set up the loopback interface and limits: %m");
    if ((init->orders_fd = await_device(look_for_port, MACHINE_PORT_ORDERS)) < 0 ||
        (init->link_fd = await_device(look_for_port, MACHINE_PORT_LINK)) < 0)
        return fail(err, ENODEV, "the kernel found no virtio serial port; set --qemu-modules");
    return 0;
}

/* Copies of a saved machine start with the same random state, and the time when it was saved. */
static int become_unique(const struct machine_plan *plan, struct error *err)
{
    struct {
        int bits, size;
        uint8_t seed[sizeof plan->seed];
    } entropy = { 8 * sizeof plan->seed, sizeof plan->seed };
    memcpy(entropy.seed, plan->seed, sizeof plan->seed);
    const struct timespec now = { (time_t)(plan->wall_ms / 1000),
                                  (long)(plan->wall_ms % 1000) * 1000000 };
    scoped_fd fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0 ||
        clock_settime(CLOCK_REALTIME, &now) < 0)
        return fail(err, errno, "cannot set the time and the random seed: %m");
    return 0;
}

static int set_limit(const char *path, uint64_t value, struct error *err)
{
    scoped_free char *text = xformat("%ju", (uintmax_t)value);
    return file_put(AT_FDCWD, path, text) < 0 ? fail(err, errno, "cannot write %s: %m", path) : 0;
}

static int become_guest(const struct init *init, const struct machine_plan *plan, struct error *err)
{
    const int stat_fd = open(MACHINE_CGROUP "/memory.stat", O_RDONLY | O_CLOEXEC);
    const struct serving serving = {
        .memory_stat_fd = &stat_fd,
        .link_fd = init->link_fd,
        .oom_fd = open(MACHINE_CGROUP "/memory.events", O_RDONLY | O_CLOEXEC),
        .cgroup = MACHINE_CGROUP_ENTRY,
    };
    scoped_fd null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (serving.oom_fd < 0 || file_put(AT_FDCWD, MACHINE_CGROUP "/guest/cgroup.procs", "0") < 0)
        return fail(err, errno, "cannot enter the sandbox's cgroup: %m");
    if (machine_enter_disk(plan, err) < 0)
        return error_result(err);
    if (box_drop_privileges(err) < 0)
        return error_result(err);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    fd_drop(&null_fd);
    clearenv();
    if (write(init->orders_fd, &(char){ MACHINE_STARTED }, 1) != 1 || close(init->orders_fd) < 0)
        return fail(err, errno, "cannot answer the host: %m");
    _exit(guest_serve(&serving));
}

static void say_last_words(const char *text)
{
    dprintf(STDERR_FILENO, "\n" MACHINE_LAST_WORDS "%s\n", text);
    tcdrain(STDERR_FILENO);
}

static int start_guest(struct init *init, struct error *err)
{
    struct machine_plan plan;
    if (write(init->orders_fd, &(char){ MACHINE_BOOTED }, 1) != 1 ||
        fd_read_all(init->orders_fd, &plan, sizeof plan) != sizeof plan)
        return fail(err, EIO, "the host sent no plan");
    if (become_unique(&plan, err) < 0 || machine_mount_disk(&plan, err) < 0 ||
        set_limit(MACHINE_CGROUP "/memory.max", plan.memory_bytes, err) < 0 ||
        set_limit(MACHINE_CGROUP "/workloads/pids.max", plan.pids, err) < 0)
        return error_result(err);
    if (unshare(CLONE_NEWPID) < 0 || (init->guest = fork()) < 0)
        return fail(err, errno, "cannot start the guest: %m");
    if (init->guest == 0) {
        if (unshare(CLONE_NEWNS) < 0)
            error_set(err, errno, "cannot make a mount namespace: %m");
        else
            become_guest(init, &plan, err);
        say_last_words(err->text);
        _exit(EXIT_FAILURE);
    }
    fd_drop(&init->link_fd);
    init->guest_ended_fd = (int)syscall(SYS_pidfd_open, init->guest, 0);
    return init->guest_ended_fd < 0 ? fail(err, errno, "cannot watch the guest: %m") : 0;
}

static struct sockaddr address(const char *text)
{
    struct sockaddr any;
    memcpy(&any, &(struct sockaddr_in){ AF_INET, .sin_addr = { inet_addr(text) } }, sizeof any);
    return any;
}

static bool set_up_card(void)
{
    scoped_fd fd = await_device(look_for_interface, true);
    struct ifreq own = { .ifr_name = CARD, .ifr_addr = address(MACHINE_ADDRESS) };
    struct ifreq mask = { .ifr_name = CARD, .ifr_netmask = address(MACHINE_NETMASK) };
    struct rtentry route = { .rt_dst = address("0.0.0.0"),
                             .rt_genmask = address("0.0.0.0"),
                             .rt_gateway = address(MACHINE_GATEWAY),
                             .rt_flags = RTF_UP | RTF_GATEWAY };
    return ioctl(fd, SIOCSIFADDR, &own) == 0 && ioctl(fd, SIOCSIFNETMASK, &mask) == 0 &&
           ioctl(fd, SIOCADDRT, &route) == 0;
}

/* Returns when the host says to halt, or is gone, or the guest has ended. */
static void take_orders(const struct init *init)
{
    struct pollfd waits[] = { { init->orders_fd, POLLIN }, { init->guest_ended_fd, POLLIN } };
    char order;
    while (TEMP_FAILURE_RETRY(poll(waits, COUNT_OF(waits), -1)) > 0 && !waits[1].revents &&
           read(init->orders_fd, &order, 1) == 1 && order != MACHINE_HALT)
        if (order == MACHINE_CARD_ADDED && set_up_card())
            fd_write_all(init->orders_fd, &order, 1);
}

static void end_guest(const struct init *init)
{
    int status = 0;
    bool was_dead = fd_wait(init->guest_ended_fd, POLLIN, 0) > 0;
    kill(init->guest, SIGKILL);
    /* The kernel lets it end only after every workload. */
    (void)TEMP_FAILURE_RETRY(waitpid(init->guest, &status, 0));
    /* No workload can signal it. */
    if (was_dead && WIFSIGNALED(status))
        say_last_words(WTERMSIG(status) == SIGKILL ? MACHINE_OUT_OF_MEMORY : "the guest crashed");
}

/* Afterwards QEMU can be killed with nothing lost. */
static void settle_disk(void)
{
    if (mount(NULL, MACHINE_ROOT, NULL, MS_REMOUNT | MS_RDONLY, NULL) < 0)
        sync();
    scoped_fd disk = open(MACHINE_DISK, O_RDONLY | O_CLOEXEC);
    fsync(disk);
}

int mode_machine(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    struct init init = { .orders_fd = -1 };
    struct error err;
    /* Anywhere else, what follows would be a danger to the computer that it ran on. */
    if (getpid() != 1 || access("/" MACHINE_MODULES, F_OK) < 0 || access(MACHINE_ROOT, F_OK) < 0)
        return box_give_up(&(struct error){ EINVAL, "this mode is for a virtual machine's init" });
    if (boot(&init, &err) < 0 || start_guest(&init, &err) < 0) {
        say_last_words(err.text);
    } else {
        take_orders(&init);
        end_guest(&init);
        settle_disk();
        fd_write_all(init.orders_fd, &(char){ MACHINE_HALT }, 1);
    }
    return reboot(RB_AUTOBOOT); /* QEMU ends instead. */
}
