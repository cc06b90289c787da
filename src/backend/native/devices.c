#include "backend/native/devices.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include "base/file.h"
#include "confine/mounts.h"

#define CPU_FACTS "/sys/devices/system/cpu"

static const char *const devices[] = { "null", "zero", "full", "random", "urandom", "tty" };

static const struct {
    const char *name, *target;
} links[] = {
    { "fd", "/proc/self/fd" },       { "stdin", "/proc/self/fd/0" },
    { "stdout", "/proc/self/fd/1" }, { "stderr", "/proc/self/fd/2" },
    { "ptmx", "pts/ptmx" },
};

/* The user's key names, and boot options that can hold tokens. */
static const char *const blanked_in_proc[] = { "keys", "cmdline" };

static int mount_inside(int dir_fd, const char *name, const char *type, const char *const *options,
                        unsigned attributes, struct error *err)
{
    /* Not through a link, which an image or an earlier run could have put there. */
    mkdirat(dir_fd, name, 0755);
    scoped_fd target_fd = folder_open(dir_fd, name);
    int fd =
        target_fd < 0 ? -1 : mount_new(target_fd, type, options, attributes | MOUNT_ATTR_NOSUID);
    return fd < 0 ? fail_as(err, text_equal(type, "proc") ? REASON_MOUNT_PROC : REASON_NONE, errno,
                            "cannot mount %s on %s: %m", type, name)
                  : fd;
}

static int bind_device(const char *device, int dir_fd, const char *name)
{
    scoped_free char *path = xformat("/dev/%s", device);
    scoped_fd source_fd = open(path, O_PATH | O_CLOEXEC);
    scoped_fd target_fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return source_fd < 0 || target_fd < 0 ? -1 : mount_bind_read_only(source_fd, target_fd);
}

/* One that the host lacks is left out: a plain file in its place would pass for it. */
static int provide_device(int dev_fd, const char *name)
{
    if (mknodat(dev_fd, name, S_IFREG, 0) == 0 && bind_device(name, dev_fd, name) == 0)
        return 0;
    return errno == ENOENT ? unlinkat(dev_fd, name, 0) : -1;
}

static int mount_dev(int root_fd, const struct limits *limits, struct error *err)
{
    scoped_fd dev =
        mount_inside(root_fd, "dev", "tmpfs",
                     (const char *[]){ "mode", "755", "size", "2m", "nr_inodes", "256", NULL },
                     MOUNT_ATTR_NODEV, err);
    if (dev < 0)
        return dev;
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (provide_device(dev, devices[i]) < 0)
            return fail(err, errno, "cannot provide /dev/%s: %m", devices[i]);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlinkat(links[i].target, dev, links[i].name) < 0)
            return fail(err, errno, "cannot provide /dev/%s: %m", links[i].name);
    /* Shared memory belongs to no process, so no kill frees it: leave room for the programs. */
    scoped_free char *size = xformat("%ju", (uintmax_t)(limits->memory_bytes / 2));
    scoped_free char *inodes = xformat("%ju", (uintmax_t)(limits->memory_bytes / (16 * KIB)));
    scoped_fd shm =
        mount_inside(dev, "shm", "tmpfs",
                     (const char *[]){ "mode", "1777", "size", size, "nr_inodes", inodes, NULL },
                     MOUNT_ATTR_NODEV, err);
    if (shm < 0)
        return shm;
    scoped_fd pts =
        mount_inside(dev, "pts", "devpts",
                     (const char *[]){ "ptmxmode", "666", "mode", "620", "max", "256", NULL },
                     MOUNT_ATTR_NOEXEC, err);
    return MIN(pts, 0);
}

static int mount_proc(int root_fd, struct error *err)
{
    /* Hiding the guest also keeps workloads from raising its out-of-memory score. */
    scoped_fd proc =
        mount_inside(root_fd, "proc", "proc", (const char *[]){ "hidepid", "ptraceable", NULL },
                     MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC, err);
    if (proc < 0)
        return proc;
    for (size_t i = 0; i < COUNT_OF(blanked_in_proc); i++)
        if (bind_device("null", proc, blanked_in_proc[i]) < 0 && errno != ENOENT)
            return fail(err, errno, "cannot hide /proc/%s: %m", blanked_in_proc[i]);
    return 0;
}

int devices_write_meminfo(int fd, uint64_t limit_bytes, uint64_t used_bytes)
{
    struct sysinfo host;
    scoped_buffer text = { 0 };
    scoped_strings zeros = { 0 };
    if (sysinfo(&host) < 0)
        return -1;
    uintmax_t total = MIN(limit_bytes, (uint64_t)host.totalram * host.mem_unit) / KIB;
    uintmax_t used = MIN(used_bytes / KIB, total);
    /* The length never changes, so a reader gets no mixture of an old text and a new one. */
    buffer_printf(&text,
                  "MemTotal:       %11ju kB\nMemFree:        %11ju kB\nMemAvailable:   %11ju kB\n"
                  "Active:         %11ju kB\nAnonPages:      %11ju kB\n",
                  total, total - used, total - used, used, used);
    strings_split(&zeros,
                  "Buffers: Cached: SwapCached: Inactive: SwapTotal: SwapFree: Dirty: "
                  "Mapped: Shmem: Slab: SReclaimable:",
                  " ");
    for (size_t i = 0; i < zeros.count; i++)
        buffer_printf(&text, "%-16s%11d kB\n", zeros.items[i], 0);
    return pwrite(fd, text.data, text.length, 0) < 0 ? -1 : 0;
}

/* Puts a new, empty file over `path`, read-only there, and returns it open for writing. */
static int cover(const struct devices_plan *plan, const char *path)
{
    scoped_fd fd = openat(plan->scratch_fd, basename(path), O_RDWR | O_CREAT | O_CLOEXEC, 0444);
    scoped_fd target_fd = openat(plan->root_fd, path + 1, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 || target_fd < 0 || mount_bind_read_only(fd, target_fd) < 0 ? -1 : fd_move(&fd);
}

/* The same ones that guest/calls.c leaves in a process's affinity. */
static void show_cpus(const struct devices_plan *plan, unsigned count)
{
    cpu_set_t allowed;
    scoped_buffer list = { 0 };
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE && count; cpu++)
        if (CPU_ISSET(cpu, &allowed)) {
            buffer_printf(&list, "%s%u", list.length ? "," : "", cpu);
            count--;
        }
    buffer_append_text(&list, "\n");
    scoped_fd fd = cover(plan, CPU_FACTS "/online");
    fd_write_all(fd, list.data, list.length);
}

int devices_mount(const struct devices_plan *plan, struct error *err)
{
    /* Numerical libraries read the CPUs' layout here. They manage without, so this may fail. */
    scoped_fd source_fd = open(CPU_FACTS, O_PATH | O_CLOEXEC);
    scoped_fd target_fd = mount_point(plan->root_fd, CPU_FACTS, true);
    if (source_fd >= 0 && target_fd >= 0 && mount_bind_read_only(source_fd, target_fd) == 0 &&
        plan->limits->cpu_millis)
        show_cpus(plan, limits_whole_cpus(plan->limits));
    if (mount_dev(plan->root_fd, plan->limits, err) < 0 || mount_proc(plan->root_fd, err) < 0)
        return error_result(err);
    scoped_fd meminfo = cover(plan, "/proc/meminfo");
    if (meminfo < 0 || devices_write_meminfo(meminfo, plan->limits->memory_bytes, 0) < 0 ||
        fd_send(plan->ask_fd, bytes_of("."), &meminfo, 1) < 0)
        return fail(err, errno, "cannot provide /proc/meminfo: %m");
    return 0;
}
