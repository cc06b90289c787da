#include "guest/calls.h"

#include <linux/audit.h>
#include <linux/magic.h>
#include <sched.h>
#include <stddef.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>

#include "base/capability.h"
#include "base/file.h"
#include "guest/allocate.h"
#include "guest/asks.h"
#include "guest/live_folders.h"
#include "guest/renames/renames.h"

#ifdef __aarch64__
#define OWN_ARCH AUDIT_ARCH_AARCH64
#define SYS_chown (-2)
#define SYS_lchown (-3)
#else
#define OWN_ARCH AUDIT_ARCH_X86_64
#endif
#ifndef SYS_renameat
#define SYS_renameat SYS_renameat2
#endif

#define UNCHANGED UINT32_MAX
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define IF_EQUAL(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)

struct rules {
    struct sock_filter code[96];
    unsigned short count;
};

static void add(struct rules *rules, const struct sock_filter *code, size_t count)
{
    memcpy(rules->code + rules->count, code, count * sizeof *code);
    rules->count += (unsigned short)count;
}

static void hear(struct rules *rules, bool wanted, int call)
{
    const struct sock_filter code[] = { IF_EQUAL((uint32_t)call, 0, 1), RETURN(USER_NOTIF) };
    add(rules, code, wanted ? COUNT_OF(code) : 0);
}

/* The kernel can do it if the ids, from argument `first` on, are the caller's own. */
static void hear_chown(struct rules *rules, const struct account *own, int call, unsigned first)
{
    struct sock_filter code[] = {
        IF_EQUAL((uint32_t)call, 0, 8), LOAD(args),         IF_EQUAL(own->uid, 1, 0),
        IF_EQUAL(UNCHANGED, 0, 3),      LOAD(args),         IF_EQUAL(own->gid, 2, 0),
        IF_EQUAL(UNCHANGED, 1, 0),      RETURN(USER_NOTIF), RETURN(ALLOW),
    };
    code[1].k += first * (unsigned)sizeof(uint64_t);
    code[4].k += (first + 1) * (unsigned)sizeof(uint64_t);
    add(rules, code, COUNT_OF(code));
}

static void hear_chown_to(struct rules *rules, const struct account *user, int call, unsigned first)
{
    struct sock_filter code[] = {
        IF_EQUAL((uint32_t)call, 0, 6),
        LOAD(args),
        IF_EQUAL(user->uid, 2, 0),
        LOAD(args),
        IF_EQUAL(user->gid, 0, 1),
        RETURN(USER_NOTIF),
        RETURN(ALLOW),
    };
    code[1].k += first * (unsigned)sizeof(uint64_t);
    code[3].k += (first + 1) * (unsigned)sizeof(uint64_t);
    add(rules, code, COUNT_OF(code));
}

static void hear_folder_removal(struct rules *rules)
{
    const struct sock_filter code[] = { IF_EQUAL(SYS_unlinkat, 0, 4), LOAD(args[2]),
                                        IF_EQUAL(AT_REMOVEDIR, 0, 1), RETURN(USER_NOTIF),
                                        RETURN(ALLOW) };
    hear(rules, true, NOTIFY_RMDIR);
    add(rules, code, COUNT_OF(code));
}

void calls_listen(struct calls *calls)
{
    const struct guest_config *config = calls->config;
    /* A container may run 32-bit programs, whose calls have other numbers. */
    struct rules rules = { { LOAD(arch), IF_EQUAL(OWN_ARCH, 1, 0), RETURN(ALLOW), LOAD(nr) }, 4 };
    unsigned short opening = rules.count;
    hear(&rules, config->disk_watched, SYS_fallocate);
    hear(&rules, config->layered, SYS_renameat2);
    hear(&rules, config->layered, SYS_renameat);
    hear(&rules, config->layered, NOTIFY_PLAIN_RENAME);
    if (config->live_folders)
        hear_folder_removal(&rules);
    hear(&rules, config->cpus, SYS_sched_getaffinity);
    hear(&rules, asks_fd() >= 0, SYS_sysinfo);
    hear(&rules, asks_fd() >= 0, SYS_statfs);
    hear(&rules, config->one_id && !calls->account->uid, SYS_setgroups);
    static const int chowns[] = { SYS_chown, SYS_lchown, SYS_fchown, SYS_fchownat };
    for (size_t i = 0; i < COUNT_OF(chowns); i++) {
        unsigned first = chowns[i] == SYS_fchownat ? 2 : 1;
        if (config->one_id)
            hear_chown(&rules, calls->account, chowns[i], first);
        else if (asks_fd() >= 0 && config->user.uid && !calls->account->uid)
            hear_chown_to(&rules, &config->user, chowns[i], first);
    }
    if (rules.count == opening)
        return;
    add(&rules, &(struct sock_filter)RETURN(ALLOW), 1);
    calls->listener = notify_listen(&(struct sock_fprog){ rules.count, rules.code });
}

/* In a native box the usual user's files are root's, and it could not write to one with its number.
 */
static int give_to_user(const struct calls *calls, const struct seccomp_notif *call,
                        const char *file, bool follows)
{
    const __u64 *ids = call->data.args + (call->data.nr == SYS_fchownat ? 2 : 1);
    const struct account *user = &calls->config->user;
    scoped_free char *path = xformat("/proc/%u/status", call->pid);
    scoped_buffer status = { 0 };
    file_read(AT_FDCWD, path, 64 * KIB, &status);
    const char *rights = strstr(buffer_text(&status), "\nCapEff:");
    if (!rights || !(strtoull(rights + strlen("\nCapEff:"), NULL, 16) & CAP_BIT(CHOWN)))
        return 0;
    return (follows ? chown : lchown)(file, (uid_t)ids[0] == user->uid ? 0 : (uid_t)ids[0],
                                      (gid_t)ids[1] == user->gid ? 0 : (gid_t)ids[1]) < 0
               ? errno
               : NOTIFY_DONE;
}

/* Where the box has one id, the new owner does not exist. For root that is passed over, so that tar
 * and dpkg work. */
static int pass_over_chown(const struct calls *calls, const struct seccomp_notif *call)
{
    const __u64 *args = call->data.args;
    int number = call->data.nr, flags = number == SYS_fchownat ? (int)args[4] : 0;
    pid_t pid = (pid_t)call->pid;
    char path[PATH_MAX] = "";
    struct stat found;
    bool by_fd = number == SYS_fchown || number == SYS_fchownat;
    int dir_fd = by_fd ? (int)args[0] : AT_FDCWD;
    bool named = number != SYS_fchown && notify_read_path(pid, args[by_fd], path);
    if (!named && number != SYS_fchown && !(flags & AT_EMPTY_PATH))
        return ENOENT;
    scoped_free char *folder = notify_reach(pid, dir_fd, ""),
                     *file = notify_reach(pid, dir_fd, path);
    if (by_fd && *path != '/' &&
        ((number == SYS_fchown && dir_fd < 0) || (lstat(folder, &found) < 0 && errno == ENOENT)))
        return EBADF;
    bool follows = !named || (number != SYS_lchown && !(flags & AT_SYMLINK_NOFOLLOW));
    if ((follows ? stat : lstat)(file, &found) < 0)
        return errno;
    if (!calls->config->one_id)
        return give_to_user(calls, call, file, follows);
    return calls->account->uid ? EPERM : NOTIFY_DONE;
}

static int show_cpus(const struct calls *calls, const struct seccomp_notif *call)
{
    const __u64 *args = call->data.args;
    cpu_set_t set = { 0 };
    long size = syscall(SYS_sched_getaffinity, (pid_t)args[0] ? (pid_t)args[0] : (pid_t)call->pid,
                        MIN((unsigned)args[1], sizeof set), &set);
    for (unsigned cpu = 0, shown = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &set) && ++shown > calls->config->cpus)
            CPU_CLR(cpu, &set);
    return size > 0 && notify_write(calls->listener, call, args[2], &set, (size_t)size)
               ? NOTIFY_DONE - (int)size
               : 0;
}

/* The supervisor writes this box's /proc/meminfo. */
static int show_memory(const struct calls *calls, const struct seccomp_notif *call)
{
    scoped_buffer file = { 0 };
    struct sysinfo host;
    if (sysinfo(&host) < 0 || file_read(AT_FDCWD, "/proc/meminfo", MIB, &file) < 0)
        return 0;
    host.totalram = KIB * text_number_after(buffer_text(&file), "MemTotal:", 0) / host.mem_unit;
    host.freeram = KIB * text_number_after(buffer_text(&file), "MemFree:", 0) / host.mem_unit;
    host.sharedram = host.bufferram = host.totalswap = host.freeswap = 0;
    return notify_write(calls->listener, call, call->data.args[0], &host, sizeof host) ? NOTIFY_DONE
                                                                                       : 0;
}

static int show_disk(const struct calls *calls, const struct seccomp_notif *call)
{
    char path[PATH_MAX];
    struct statfs disk;
    struct ask_answer answer;
    struct error ignored;
    pid_t pid = (pid_t)call->pid;
    scoped_free char *file =
        notify_read_path(pid, call->data.args[0], path) ? notify_reach(pid, AT_FDCWD, path) : NULL;
    if (!file || statfs(file, &disk) < 0 || disk.f_type != OVERLAYFS_SUPER_MAGIC ||
        !disk.f_frsize || asks_send((struct ask){ .kind = ASK_DISK }, &answer, NULL, &ignored) < 0)
        return 0;
    uint64_t block = (uint64_t)disk.f_frsize;
    disk.f_blocks = calls->config->disk_bytes / block;
    disk.f_bfree = disk.f_blocks - MIN(disk.f_blocks, answer.used_bytes / block + 1);
    disk.f_bavail = MIN(disk.f_bavail, disk.f_bfree);
    return notify_write(calls->listener, call, call->data.args[1], &disk, sizeof disk) ? NOTIFY_DONE
                                                                                       : 0;
}

/* These change nothing but the caller's own buffer, so they may reach into another user's. */
static int show_size(const struct calls *calls, const struct seccomp_notif *call)
{
    capability_use_only(CAPS_WORKLOAD | CAP_BIT(SYS_PTRACE));
    int answer = call->data.nr == SYS_statfs    ? show_disk(calls, call)
                 : call->data.nr == SYS_sysinfo ? show_memory(calls, call)
                                                : show_cpus(calls, call);
    if (capability_use_only(CAPS_WORKLOAD) < 0)
        _exit(1);
    return answer;
}

static int serve_call(const struct seccomp_notif *call, void *user)
{
    const struct calls *calls = user;
    switch (call->data.nr) {
    case SYS_fallocate:
        return allocate_in_steps(calls->listener, call, calls->config->disk_bytes);
    case SYS_sched_getaffinity:
    case SYS_sysinfo:
    case SYS_statfs:
        return show_size(calls, call);
    case SYS_setgroups: /* There are none to change, and xterm gives up if it cannot. */
        return NOTIFY_DONE;
    case SYS_chown:
    case SYS_lchown:
    case SYS_fchown:
    case SYS_fchownat:
        return pass_over_chown(calls, call);
    case NOTIFY_RMDIR:
    case SYS_unlinkat:
        return live_folders_look_at(call);
    default:
        if (calls->config->live_folders && live_folders_look_at(call))
            return EXDEV;
        renames_look_at(call);
        return 0;
    }
}

void calls_serve(struct calls *calls)
{
    notify_serve(calls->listener, serve_call, calls);
}
