#include "backend/native/delegation.h"

#include <linux/magic.h>
#include <pthread.h>
#include <signal.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "backend/native/scope.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"

#define LEAF "cubby.self"
#define SCOPE_PATIENCE_MS (5 * SECOND_MS)
#define VACATE_TRIES 5

char *delegation_own_folder(const char *controller)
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

char *delegation_folder(void)
{
    scoped_free char *folder = delegation_own_folder(NULL);
    if (!folder)
        return NULL;
    if (text_equal(last_name(folder), LEAF))
        last_name(folder)[-1] = '\0';
    else if (!file_has(folder, "cgroup.subtree_control", "memory")) /* Only the top one can. */
        return NULL;
    return access(folder, W_OK) == 0 ? take(folder) : NULL;
}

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
static bool list_own_processes(int folder_fd, bool all_ours, struct strings *pids)
{
    scoped_buffer text = { 0 };
    if (file_read(folder_fd, "cgroup.procs", 64 * KIB, &text) < 0)
        return false;
    strings_split(pids, buffer_text(&text), "\n");
    for (size_t i = 0; !all_ours && i < pids->count; i++)
        if (!is_cubby_or_ending(pids->items[i]))
            return false;
    return true;
}

/* Moves into the leaf the processes that are there, and those that they start meanwhile. */
static int vacate(int folder_fd, bool all_ours)
{
    for (int tries = 0; tries < VACATE_TRIES; tries++) {
        scoped_strings pids = { 0 };
        if (!list_own_processes(folder_fd, all_ours, &pids))
            return -EPERM;
        if (!pids.count)
            break;
        if (mkdirat(folder_fd, LEAF, 0755) < 0 && errno != EEXIST)
            return -errno;
        for (size_t i = 0; i < pids.count; i++)
            file_put(folder_fd, LEAF "/cgroup.procs", pids.items[i]);
    }
    return 0;
}

/* Steps into the leaf and hands down whichever controllers this cgroup was given. -EBUSY while a
 * process remains, as one that is ending does, since it cannot be moved. */
static int settle_in(const char *folder, bool all_ours)
{
    /* Memory first: the kernel refuses it while a process remains. It would accept the others,
     * and then let no process into a box's cgroup. */
    static const char *const controllers[] = { "+memory", "+pids", "+cpu" };
    scoped_fd fd = folder_open(AT_FDCWD, folder);
    int result = vacate(fd, all_ours);
    for (size_t i = 0; i < COUNT_OF(controllers) && result == 0; i++)
        if (file_put(fd, "cgroup.subtree_control", controllers[i]) < 0 && errno != ENOENT)
            result = -errno;
    return result;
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

/* The reply only says that the job is queued. */
static char *await_move(const char *name, uint64_t deadline_ms)
{
    for (;; clock_sleep_ms(1)) {
        scoped_free char *folder = delegation_own_folder(NULL);
        if (folder && text_equal(last_name(folder), name))
            return take(folder);
        if (clock_now_ms() >= deadline_ms)
            return NULL;
    }
}

/* Whatever this process starts meanwhile lands in the scope too, which nobody else can enter. */
static void *enter_scope(void *unused)
{
    uint64_t deadline_ms = clock_now_ms() + SCOPE_PATIENCE_MS;
    scoped_free char *name = scope_request(deadline_ms);
    scoped_free char *scope = name ? await_move(name, deadline_ms) : NULL;
    while (scope && settle_in(scope, true) == -EBUSY && clock_now_ms() < deadline_ms)
        clock_sleep_ms(1);
    return unused;
}

static bool needs_scope(void)
{
    scoped_free char *own = delegation_own_folder(NULL);
    if (!own)
        return false;
    scoped_free char *ready = delegation_folder();
    if (ready || (may_divide(own) && settle_in(own, false) == 0))
        return false;
    scoped_free char *slice = scope_slice(), *destination = path_join(CGROUP_ROOT, slice);
    return !would_shed_limit(own, destination);
}

static struct {
    pthread_mutex_t lock;
    bool begun, asking;
    pthread_t asker;
} progress = { PTHREAD_MUTEX_INITIALIZER };

void delegation_begin(void)
{
    pthread_mutex_lock(&progress.lock);
    if (!progress.begun && needs_scope()) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        progress.asking = pthread_create(&progress.asker, NULL, enter_scope, NULL) == 0;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    progress.begun = true;
    pthread_mutex_unlock(&progress.lock);
}

void delegation_await(void)
{
    pthread_mutex_lock(&progress.lock);
    if (progress.asking)
        pthread_join(progress.asker, NULL);
    progress.asking = false;
    pthread_mutex_unlock(&progress.lock);
}
