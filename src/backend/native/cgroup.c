#include "backend/native/cgroup.h"

#include <stdio.h>

#include "backend/native/delegation.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"

#define NOTE "cgroups"
#define PREFIX "cubby-"
/* The workloads' own limit is an rlimit. The cgroup backs it up and leaves the guest this many. */
#define PIDS_RESERVE 256
#define CPU_PERIOD_US 100000

enum { V1_MEMORY, V1_PIDS, V1_CPU, V1_COUNT };

static bool set_number(int dir_fd, const char *file, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%ju", (uintmax_t)number);
    return file_put(dir_fd, file, text) == 0;
}

static int make_folder(const char *path)
{
    return path && mkdir(path, 0755) == 0 ? folder_open(AT_FDCWD, path) : -1;
}

static uint64_t cpu_quota_us(const struct limits *limits)
{
    return limits->cpu_millis * (CPU_PERIOD_US / 1000);
}

static void create_unified(struct cgroup *cgroup, const struct limits *limits, const char *path)
{
    int fd = cgroup->unified_fd = make_folder(path);
    if (fd < 0)
        return;
    scoped_free char *quota = xformat("%ju %d", (uintmax_t)cpu_quota_us(limits), CPU_PERIOD_US);
    cgroup->memory = set_number(fd, "memory.max", limits->memory_bytes);
    set_number(fd, "memory.swap.max", 0);
    cgroup->pids = set_number(fd, "pids.max", limits->pids + PIDS_RESERVE);
    cgroup->cpu = limits->cpu_millis && file_put(fd, "cpu.max", quota) == 0;
    cgroup->oom_fd = openat(fd, "memory.events", O_RDONLY | O_CLOEXEC);
}

static void create_legacy(struct cgroup *cgroup, const struct limits *limits, char *const *paths)
{
    bool *in_force[V1_COUNT] = { &cgroup->memory, &cgroup->pids, &cgroup->cpu };
    const char *files[V1_COUNT] = { "memory.limit_in_bytes", "pids.max", "cpu.cfs_quota_us" };
    uint64_t values[V1_COUNT] = { limits->memory_bytes, limits->pids + PIDS_RESERVE,
                                  cpu_quota_us(limits) };
    for (int i = 0; i < V1_COUNT; i++) {
        scoped_fd fd = make_folder(paths[i]);
        if (fd < 0 || !set_number(fd, files[i], values[i]))
            continue;
        cgroup->task_fds[i] = openat(fd, "tasks", O_WRONLY | O_CLOEXEC);
        *in_force[i] = cgroup->task_fds[i] >= 0;
        if (i != V1_MEMORY)
            continue;
        if (!set_number(fd, "memory.memsw.limit_in_bytes", values[i]))
            set_number(fd, "memory.swappiness", 0);
        cgroup->oom_fd = openat(fd, "memory.oom_control", O_RDONLY | O_CLOEXEC);
    }
}

static char *child_path(char *parent, const char *name, struct buffer *note)
{
    char *path = parent && access(parent, W_OK) == 0 ? xformat("%s/%s", parent, name) : NULL;
    free(parent);
    if (path)
        buffer_printf(note, "%s\n", path);
    return path;
}

int cgroup_create(struct cgroup *cgroup, const struct limits *limits, int dir_fd, struct error *err)
{
    scoped_free char *name = random_name(PREFIX, 12);
    scoped_buffer note = { 0 };
    scoped_free char *unified = child_path(delegation_folder(), name, &note);
    scoped_free char *memory = child_path(delegation_own_folder("memory"), name, &note);
    scoped_free char *pids = child_path(delegation_own_folder("pids"), name, &note);
    scoped_free char *cpu =
        child_path(limits->cpu_millis ? delegation_own_folder("cpu") : NULL, name, &note);
    *cgroup = CGROUP_NONE;
    if (note.length && file_write(dir_fd, NOTE, note.data, note.length, 0600) < 0)
        return fail(err, errno, "cannot write in the sandbox's folder: %m");
    if (unified)
        create_unified(cgroup, limits, unified);
    else
        create_legacy(cgroup, limits, (char *[]){ memory, pids, cpu });
    return 0;
}

int cgroup_join(const struct cgroup *cgroup, struct error *err)
{
    if (cgroup->unified_fd >= 0 && file_put(cgroup->unified_fd, "cgroup.procs", "0") < 0)
        return fail(err, errno, "cannot enter the sandbox's cgroup: %m");
    /* "0" in `tasks` moves just this thread, which spares a wait of many milliseconds. */
    for (int i = 0; i < V1_COUNT; i++)
        if (cgroup->task_fds[i] >= 0 && write(cgroup->task_fds[i], "0", 1) != 1)
            return fail(err, errno, "cannot enter the sandbox's cgroup: %m");
    return 0;
}

uint64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
    char text[256] = { 0 };
    if (pread(cgroup->oom_fd, text, sizeof text - 1, 0) < 0)
        return 0;
    return text_number_after(text, "oom_kill ", 0);
}

void cgroup_fini(struct cgroup *cgroup)
{
    fd_drop(&cgroup->unified_fd);
    fd_drop(&cgroup->oom_fd);
    for (int i = 0; i < V1_COUNT; i++)
        fd_drop(&cgroup->task_fds[i]);
}

static bool remove_folder(const char *path)
{
    if (!path_beneath(path, CGROUP_ROOT) || !text_starts(strrchr(path, '/') + 1, PREFIX))
        return true;
    for (int tries = 0; tries < 500; tries++) {
        if (rmdir(path) == 0 || errno != EBUSY)
            return true;
        clock_sleep_ms(tries < 10 ? 1 : 10);
    }
    return false;
}

void cgroup_remove(int dir_fd)
{
    scoped_buffer note = { 0 };
    scoped_strings paths = { 0 };
    if (file_read(dir_fd, NOTE, 64 * KIB, &note) < 0)
        return;
    strings_split(&paths, buffer_text(&note), "\n");
    bool removed = true;
    for (size_t i = 0; i < paths.count; i++)
        removed &= remove_folder(paths.items[i]);
    if (removed)
        unlinkat(dir_fd, NOTE, 0);
}
