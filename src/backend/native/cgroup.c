#include "backend/native/cgroup.h"

#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"

#define NOTE "cgroups"
#define PREFIX "cubby-"
/* The workloads' own limit is an rlimit. The cgroup backs it up and leaves the guest this many. */
#define PIDS_RESERVE 256
#define CPU_PERIOD_US 100000
#define LEAF "cubby.self"
#define SCOPE_PATIENCE_MS (5 * SECOND_MS)
#define SETTLE_TRIES 5

/* This process's cgroup folder for a version 1 controller, or with NULL for version 2. NULL if the
 * host has no such hierarchy. The caller frees it. */
static char *cgroup_own_folder(const char *controller)
{
    struct statfs root;
    scoped_buffer text = { 0 };
    scoped_strings lines = { 0 };
    if (!controller && (statfs(CGROUP_ROOT, &root) < 0 || root.f_type != CGROUP2_SUPER_MAGIC))
        return NULL;
    file_read(AT_FDCWD, "/proc/self/cgroup", 64 * KIB, &text);
    strings_split(&lines, buffer_text(&text), "\n");
    for (size_t i = 0; i < lines.count; i++) {
        char *names = strchr(lines.items[i], ':'), *path = names ? strchr(++names, ':') : NULL;
        if (!path || text_starts(path, ":/..")) /* Outside our cgroup namespace. */
            continue;
        *path++ = '\0';
        scoped_strings controllers = { 0 };
        strings_split(&controllers, names, ",");
        if (controller ? strings_contain(&controllers, controller) : !*names)
            return xformat(CGROUP_ROOT "%s%s%s", *names ? "/" : "", names,
                           text_equal(path, "/") ? "" : path);
    }
    return NULL;
}

static char *last_name(char *folder)
{
    return strrchr(folder, '/') + 1;
}

static bool file_has(const char *folder, const char *name, const char *word)
{
    scoped_free char *path = xformat("%s/%s", folder, name);
    scoped_buffer text = { 0 };
    return file_read(AT_FDCWD, path, KIB, &text) == 0 && strstr(buffer_text(&text), word);
}

/* Where boxes' cgroups go, or NULL if there is no such place. The caller frees it. */
static char *cgroup_delegated_folder(void)
{
    scoped_free char *folder = cgroup_own_folder(NULL);
    if (!folder)
        return NULL;
    if (text_equal(last_name(folder), LEAF))
        last_name(folder)[-1] = '\0';
    else if (!file_has(folder, "cgroup.subtree_control", "memory")) /* Only the top one can. */
        return NULL;
    return access(folder, W_OK) == 0 ? take(folder) : NULL;
}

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
    scoped_free char *unified = child_path(cgroup_delegated_folder(), name, &note);
    scoped_free char *memory = child_path(cgroup_own_folder("memory"), name, &note);
    scoped_free char *pids = child_path(cgroup_own_folder("pids"), name, &note);
    scoped_free char *cpu =
        child_path(limits->cpu_millis ? cgroup_own_folder("cpu") : NULL, name, &note);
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

/* A version 2 cgroup hands controllers down only if it has no processes of its own. So cubby needs
 * one to itself, steps into a leaf of it, and makes the boxes beside that leaf:
 *
 *   OURS/cubby.self     the front end and its keepers
 *   OURS/cubby-XXXX     a box
 *
 * OURS is the cgroup that cubby was started in, or else a scope that it asks systemd for. systemd
 * removes a scope when its last process ends, so a keeper can outlive the front end. */

static bool is_cubby_or_ending(const char *pid_text)
{
    pid_t pid = (pid_t)strtol(pid_text, NULL, 10);
    /* 0 stands for a process outside our PID namespace. /proc may hide another user's. */
    if (pid <= 0 || (kill(pid, 0) < 0 && errno == EPERM))
        return false;
    scoped_free char *path = xformat("/proc/%d/exe", pid);
    scoped_free char *program = file_read_link(AT_FDCWD, path);
    return program ? program_is_ours(program) : errno == ENOENT || errno == ESRCH;
}

/* False if any is not cubby's. A front end may already have started a sweeper, say. */
static bool list_own_processes(int folder_fd, struct strings *pids)
{
    scoped_buffer text = { 0 };
    if (file_read(folder_fd, "cgroup.procs", 64 * KIB, &text) < 0)
        return false;
    strings_split(pids, buffer_text(&text), "\n");
    for (size_t i = 0; i < pids->count; i++)
        if (!is_cubby_or_ending(pids->items[i]))
            return false;
    return true;
}

/* Steps into the leaf and hands down whichever controllers this cgroup was given. */
static bool settle_in(const char *folder)
{
    static const char *const controllers[] = { "+memory", "+pids", "+cpu" };
    scoped_fd fd = folder_open(AT_FDCWD, folder);
    for (int tries = 0; tries < SETTLE_TRIES; tries++) {
        scoped_strings pids = { 0 };
        if (!list_own_processes(fd, &pids))
            return false;
        if (!pids.count)
            break;
        if (mkdirat(fd, LEAF, 0755) < 0 && errno != EEXIST)
            return false;
        for (size_t i = 0; i < pids.count; i++)
            file_put(fd, LEAF "/cgroup.procs", pids.items[i]);
    }
    /* Memory first: the kernel refuses it while a process remains. It would accept the others,
     * and then let no process into a box's cgroup. */
    for (size_t i = 0; i < COUNT_OF(controllers); i++)
        if (file_put(fd, "cgroup.subtree_control", controllers[i]) < 0 && errno != ENOENT)
            return false;
    return true;
}

/* Beneath a unit that it has not delegated, systemd takes controllers away again when it reloads,
 * and stops the whole unit when one process is killed for memory. */
static bool may_divide(const char *folder)
{
    char mark;
    struct stat own, parent;
    scoped_free char *above = xformat("%s/..", folder);
    if (access(folder, W_OK) < 0)
        return false;
    if (access("/run/systemd/system", F_OK) < 0 ||
        getxattr(folder, "user.delegate", &mark, 1) == 1 ||
        getxattr(folder, "trusted.delegate", &mark, 1) == 1)
        return true;
    /* Before version 251, the only sign for an ordinary user is that the folder was handed over. */
    return stat(folder, &own) == 0 && stat(above, &parent) == 0 && own.st_uid != parent.st_uid;
}

/* Whether moving beneath `destination` would shed a limit that somebody put on cubby as a whole. */
static bool would_shed_limit(const char *own, const char *destination)
{
    scoped_free char *folder = xstrdup(own);
    for (; !path_beneath(destination, folder); last_name(folder)[-1] = '\0') {
        static const char *const limits[] = { "memory.max", "memory.high", "cpu.max" };
        for (size_t i = 0; i < COUNT_OF(limits); i++)
            if (file_has(folder, limits[i], "\n") && !file_has(folder, limits[i], "max"))
                return true;
    }
    return false;
}

/* A bus that was mounted into a container would take our pid for some other process's. */
static bool bus_shares_our_pids(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    struct ucred peer;
    socklen_t size = sizeof peer;
    memcpy(address.sun_path, path, MIN(strlen(path), sizeof address.sun_path - 1));
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0;
}

/* Each box has its own process limit. One on the scope would let a box starve the others.
 * With busctl, since linking sd-bus adds 0.6 ms to every start, whether or not it needs a scope. */
static bool request_scope(const char *bus, const char *name, bool with_oom_policy,
                          uint64_t deadline_ms)
{
    scoped_free char *line =
        xformat("busctl --address=unix:path=%s --allow-interactive-authorization=no call "
                "org.freedesktop.systemd1 /org/freedesktop/systemd1 "
                "org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) %s fail "
                "%d PIDs au 1 %d Description s cubby Delegate b true TasksMax t %ju "
                "CollectMode s inactive-or-failed %s 0",
                bus, name, 5 + with_oom_policy, getpid(), (uintmax_t)UINT64_MAX,
                with_oom_policy ? "OOMPolicy s continue" : "");
    scoped_strings argv = { 0 };
    strings_split(&argv, line, " ");
    const struct program_call call = { &argv,
                                       .timeout_ms = deadline_ms - MIN(deadline_ms, clock_now_ms()),
                                       .system = true, .only_env = "" };
    return call.timeout_ms && program_run(&call, NULL, &(struct error){ 0 }) == 0;
}

/* The reply only says that the job is queued. */
static char *await_move(const char *name, uint64_t deadline_ms)
{
    for (;; clock_sleep_ms(1)) {
        scoped_free char *folder = cgroup_own_folder(NULL);
        if (folder && text_equal(last_name(folder), name))
            return take(folder);
        if (clock_now_ms() >= deadline_ms)
            return NULL;
    }
}

/* The buses are looked for where systemd puts them, since MCP clients strip the variables. */
static char *enter_scope(const char *own)
{
    uid_t uid = geteuid();
    uint64_t deadline_ms = clock_now_ms() + SCOPE_PATIENCE_MS;
    scoped_free char *bus =
        uid ? xformat("/run/user/%u/bus", uid) : xstrdup("/run/dbus/system_bus_socket");
    scoped_free char *destination =
        uid ? xformat(CGROUP_ROOT "/user.slice/user-%u.slice/user@%u.service/app.slice", uid, uid)
            : xstrdup(CGROUP_ROOT "/system.slice");
    scoped_free char *stem = random_name("cubby-", 12), *name = xformat("%s.scope", stem);
    if (would_shed_limit(own, destination) || !bus_shares_our_pids(bus))
        return NULL;
    /* A systemd that refuses OOMPolicy for a scope is too old to stop one over a kill. */
    if (!request_scope(bus, name, true, deadline_ms) &&
        !request_scope(bus, name, false, deadline_ms))
        return NULL;
    return await_move(name, deadline_ms);
}

void cgroup_delegate(void)
{
    scoped_free char *own = cgroup_own_folder(NULL);
    if (!own)
        return;
    scoped_free char *ready = cgroup_delegated_folder();
    if (ready || (may_divide(own) && settle_in(own)))
        return;
    scoped_free char *scope = enter_scope(own);
    if (scope)
        settle_in(scope);
}
