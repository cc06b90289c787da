#include "guest/boxes/in_machine.h"

#include <sys/mount.h>

#include "base/file.h"

struct layout {
    struct {
        const char *path, *value; /* With no value, a folder to make. */
    } steps[7];
    const char *memory, *swap, *pids, *own, *door, *kills;
    bool swap_includes_memory;
};

static const struct layout unified = {
    .steps = { { "cgroup.subtree_control", "+memory +pids" },
               { "cubby" },
               { "cubby/cgroup.subtree_control", "+pids" },
               { "cubby/guest" },
               { "cubby/workloads" } },
    .memory = "cubby/memory.max",
    .swap = "cubby/memory.swap.max",
    .pids = "cubby/workloads/pids.max",
    .own = "cubby/guest/cgroup.procs",
    .door = "cubby/workloads/cgroup.procs",
    .kills = "cubby/memory.events",
};

static const struct layout legacy = {
    .steps = { { "memory/cubby" }, { "pids/cubby" } },
    .memory = "memory/cubby/memory.limit_in_bytes",
    .swap = "memory/cubby/memory.memsw.limit_in_bytes",
    .swap_includes_memory = true,
    .pids = "pids/cubby/pids.max",
    .own = "memory/cubby/cgroup.procs",
    .door = "pids/cubby/cgroup.procs",
    .kills = "memory/cubby/memory.oom_control",
};

static int put_number(int root_fd, const char *path, uint64_t value)
{
    scoped_free char *text = xformat("%ju", (uintmax_t)value);
    return file_put(root_fd, path, text);
}

int in_machine_enter_cgroup(const struct in_machine_limits *limits, struct in_machine_cgroup *out,
                            struct error *err)
{
    const uint64_t memory_bytes = limits->memory_bytes;
    scoped_fd root_fd = folder_open(AT_FDCWD, "/sys/fs/cgroup");
    const struct layout *layout =
        faccessat(root_fd, "cgroup.controllers", F_OK, 0) == 0 ? &unified : &legacy;
    for (size_t i = 0; layout->steps[i].path; i++) {
        const char *path = layout->steps[i].path, *value = layout->steps[i].value;
        if (value ? file_put(root_fd, path, value) < 0
                  : mkdirat(root_fd, path, 0755) < 0 && errno != EEXIST)
            return fail(err, errno,
                        "cannot set up /sys/fs/cgroup/%s (%m); the machine needs the memory and "
                        "pids controllers",
                        path);
    }
    if (put_number(root_fd, layout->memory, memory_bytes) < 0 ||
        (put_number(root_fd, layout->swap, layout->swap_includes_memory ? memory_bytes : 0) < 0 &&
         errno != ENOENT) ||
        put_number(root_fd, layout->pids, limits->pids) < 0 ||
        file_put(root_fd, layout->own, "0") < 0 ||
        (out->oom_fd = openat(root_fd, layout->kills, O_RDONLY | O_CLOEXEC)) < 0 ||
        (out->entry_fd = openat(root_fd, layout->door, O_PATH | O_CLOEXEC)) < 0)
        return fail(err, errno, "cannot limit memory and processes: %m");
    return 0;
}

int in_machine_protect_kernel(struct error *err)
{
    /* Root needs no capability to write to these. */
    static const char *const paths[] = { "/proc/sys", "/proc/sysrq-trigger",
                                         "/proc/irq", "/proc/bus",
                                         "/proc/fs",  "/proc/acpi" };
    const unsigned long sealed = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (access(paths[i], F_OK) == 0 &&
            (mount(paths[i], paths[i], NULL, MS_BIND, NULL) < 0 ||
             mount(NULL, paths[i], NULL, MS_REMOUNT | MS_BIND | sealed, NULL) < 0))
            return fail(err, errno, "cannot make %s read-only: %m", paths[i]);
    return 0;
}
