/*   caller                     launcher                     jailed process
 *   fork ────────────────────▶ enters the state directory,
 *   reads a pid ◀───────────── clones as a sibling, ends ─▶ waits
 *   writes the id maps, a byte ───────────────────────────▶ opens host paths as cubby's user,
 *                                                           becomes the sandbox's, mounts, confines
 *   reads to the end ◀───────────────────────────────────── exec, or a struct error
 *
 * The launcher exists because the caller may have threads, and only fork() leaves malloc usable. */
#include "backend/qemu/jail.h"

#include <grp.h>
#include <linux/kvm.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/capability.h"
#include "base/file.h"
#include "base/program.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "confine/mounts.h"
#include "storage/image/host.h"

#define KVM_DEVICE "/dev/kvm"

/* Shown where the host has them, besides its program folders. */
static const char *const host_extras[] = { "/etc/ld.so.cache", "/etc/alternatives", "/dev/urandom",
                                           "/nix/store" };

void jail_fini(struct jail *jail)
{
    for (size_t i = 0; i < jail->file_count; i++) {
        free(jail->files[i].source);
        free(jail->files[i].path);
    }
    free(jail->files);
    strings_fini(&jail->argv);
}

void jail_show(struct jail *jail, const char *source, const char *path, bool write)
{
    jail->files = xrealloc(jail->files, jail->file_count + 1, sizeof *jail->files);
    jail->files[jail->file_count++] = (struct jail_file){ xstrdup(source), xstrdup(path), write };
}

int jail_pass(struct jail *jail, int fd)
{
    if (jail->fd_count == COUNT_OF(jail->fds))
        abort();
    jail->fds[jail->fd_count] = fd;
    return 3 + jail->fd_count++;
}

void jail_add(struct jail *jail, ...)
{
    va_list args;
    va_start(args, jail);
    for (const char *word; (word = va_arg(args, const char *));)
        strings_add(&jail->argv, word);
    va_end(args);
}

void jail_add_option(struct jail *jail, const char *option, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    strings_add(&jail->argv, option);
    strings_adopt(&jail->argv, xvformat(fmt, args));
    va_end(args);
}

/* In the jailed process, which frees nothing: it is about to exec or exit. */

/* A program from outside the system's folders has its libraries and firmware beside its bin. */
static void show_installation(struct jail *jail)
{
    const char *program = jail->argv.items[0];
    for (const char *const *folder = host_program_folders; *folder; folder++)
        if (path_beneath(program, *folder))
            return;
    jail_show(jail, program, program, false);
    char *bin, *prefix, *name;
    path_split(program, &bin, &name);
    path_split(bin, &prefix, &name);
    static const char *const parts[] = { "lib", "lib64", "share/qemu" };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *path = xformat("%s/%s", prefix, parts[i]);
        if (access(path, F_OK) == 0)
            jail_show(jail, path, path, false);
    }
}

static void show_host(struct jail *jail)
{
    for (const char *const *folder = host_program_folders; *folder; folder++)
        if (access(*folder, F_OK) == 0)
            jail_show(jail, *folder, *folder, false);
    for (size_t i = 0; i < COUNT_OF(host_extras); i++)
        if (access(host_extras[i], F_OK) == 0)
            jail_show(jail, host_extras[i], host_extras[i], false);
    jail_show(jail, "/dev/null", "/dev/null", true);
    if (jail->kvm)
        jail_show(jail, KVM_DEVICE, KVM_DEVICE, true);
    show_installation(jail);
}

/* Returns a detached mount for each file, and then a descriptor for each layer of the tree. */
static int *open_sources(const struct jail *jail, struct error *err)
{
    size_t layers = jail->tree ? jail->tree->count : 0;
    scoped_free int *fds = xrealloc(NULL, jail->file_count + layers, sizeof(int));
    for (size_t i = 0; i < jail->file_count + layers; i++) {
        bool is_file = i < jail->file_count;
        const char *path =
            is_file ? jail->files[i].source : jail->tree->items[i - jail->file_count];
        struct mount_attr attributes = { .attr_set = MOUNT_ATTR_NOSUID };
        attributes.attr_set |= is_file && jail->files[i].write ? 0 : MOUNT_ATTR_RDONLY;
        fds[i] = is_file ? sys_open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | AT_RECURSIVE)
                         : open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (fds[i] < 0 || (is_file && sys_mount_setattr(fds[i], AT_RECURSIVE, &attributes) < 0)) {
            error_set(err, errno, "cannot open %.600s: %m", path);
            return NULL;
        }
    }
    return take(fds);
}

static int enter_root(const struct jail *jail, const int *sources, struct error *err)
{
    /* Any folder will do to build on. What is open beneath it stays usable. */
    int place = open("/dev", O_PATH | O_CLOEXEC);
    int root = mount_new(place, "tmpfs", (const char *[]){ "mode", "755", "size", "64k", NULL },
                         MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    if (root < 0)
        return fail(err, errno, "cannot mount a tmpfs: %m");
    for (size_t i = 0; i < jail->file_count; i++) {
        struct stat source;
        scoped_fd target = fstat(sources[i], &source) < 0
                               ? -1
                               : mount_point(root, jail->files[i].path, S_ISDIR(source.st_mode));
        if (target < 0 || sys_move_mount(sources[i], target) < 0)
            return fail(err, errno, "cannot show %.600s: %m", jail->files[i].source);
    }
    if (jail->tree &&
        mount_overlay(&(struct overlay){ sources + jail->file_count, jail->tree->count, -1, -1 },
                      mount_point(root, JAIL_TREE, true)) < 0)
        return fail(err, errno, "cannot mount the image's layers: %m");
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0 ||
        sys_mount_setattr(root, 0, &(struct mount_attr){ .attr_set = MOUNT_ATTR_RDONLY }) < 0)
        return fail(err, errno, "cannot switch to a new root: %m");
    return 0;
}

static int confine(const struct jail *jail, const int *sources, struct error *err)
{
    if (capability_bound(jail->tree ? CAP_BIT(DAC_READ_SEARCH) : 0) < 0)
        return fail(err, errno, "cannot drop capabilities: %m");
    capability_forbid_core_dumps();
    struct rlimit size;
    getrlimit(RLIMIT_FSIZE, &size);
    size.rlim_cur = size.rlim_max = MIN(size.rlim_max, jail->max_file_bytes);
    if (jail->max_file_bytes && setrlimit(RLIMIT_FSIZE, &size) < 0)
        return fail(err, errno, "cannot limit the size of files: %m");
    scoped_free struct landlock_rule *rules = xrealloc(NULL, jail->file_count + 1, sizeof *rules);
    rules[0] = (struct landlock_rule){ open("/", O_PATH | O_CLOEXEC), .execute = true };
    for (size_t i = 0; i < jail->file_count; i++)
        rules[i + 1] = (struct landlock_rule){ sources[i], jail->files[i].write };
    if (landlock_confine(rules, jail->file_count + 1, err) < 0)
        return error_result(err);
    return jail->filtered ? filter_install(&filter_box, err) : 0;
}

static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGXFSZ, SIG_IGN); /* A write past the limit is then an error that the machine sees. */
}

static int become_jailed(struct jail *jail, int log_fd, int *status_fd, struct error *err)
{
    char go;
    if (read(*status_fd, &go, 1) != 1)
        _exit(1);
    reset_signals();
    umask(022);
    show_host(jail);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail(err, errno, "cannot make the mounts private: %m");
    scoped_free int *sources = open_sources(jail, err);
    if (!sources)
        return error_result(err);
    if (setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0)
        return fail(err, errno, "cannot become the sandbox's user: %m");
    /* Only now, since a change of user clears it. If the caller is gone, the socket shows that. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fd_wait(*status_fd, POLLIN, 0) != 0)
        _exit(1);
    if (enter_root(jail, sources, err) < 0 || confine(jail, sources, err) < 0)
        return error_result(err);

    int fds[FD_ARRANGE_MAX] = { open("/dev/null", O_RDWR | O_CLOEXEC), log_fd, log_fd };
    int last = 3 + jail->fd_count;
    memcpy(fds + 3, jail->fds, (size_t)jail->fd_count * sizeof(int));
    fds[last] = *status_fd;
    if (fds[0] < 0 || setsid() < 0 || fd_arrange(fds, last + 1) < 0)
        return fail(err, errno, "cannot close inherited descriptors: %m");
    fcntl(*status_fd = last, F_SETFD, FD_CLOEXEC);
    execve(jail->argv.items[0], jail->argv.items, (char *[]){ NULL });
    return fail(err, errno, "cannot run %.600s: %m", jail->argv.items[0]);
}

/* Root's groups must go, and can only be dropped out here. KVM's stays if it is needed. */
static int drop_groups(const struct jail *jail)
{
    struct stat device = { 0 };
    if (jail->ids.uid == geteuid())
        return 0;
    bool keeps = jail->kvm && stat(KVM_DEVICE, &device) == 0 && device.st_gid != 0;
    return setgroups(keeps, &device.st_gid);
}

static _Noreturn void launcher(struct jail jail, int log_fd, int status_fd)
{
    const unsigned long flags = CLONE_PARENT | CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID |
                                CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
    pid_t pid = -1;
    /* The working directory moves to the new mount namespace, as a descriptor does not. */
    if (fchdir(jail.store->fd) == 0 && drop_groups(&jail) == 0)
        pid = (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0) {
        struct error err = { 0 };
        become_jailed(&jail, log_fd, &status_fd, &err);
        fd_write_all(status_fd, &err, sizeof err);
    } else {
        fd_write_all(status_fd, &(pid_t){ pid < 0 ? -errno : pid }, sizeof pid);
    }
    _exit(1);
}

/* In the caller. */

static int await_exec(const struct jail *jail, struct jailed *jailed, int fd, struct error *err)
{
    pid_t pid = -EIO;
    struct error reported;
    if (fd_read_all(fd, &pid, sizeof pid) != sizeof pid || pid < 0)
        return fail(err, ENOTSUP, "cannot make a user namespace (%s); `cubby doctor` says why",
                    strerror(-pid));
    jailed->pid = pid;
    if ((jailed->ended_fd = (int)syscall(SYS_pidfd_open, pid, 0)) < 0)
        return fail(err, errno, "cannot watch a process: %m");
    if (idmap_apply(&jail->ids, pid, err) < 0)
        return error_result(err);
    send(fd, "", 1, MSG_NOSIGNAL);
    if (fd_read_all(fd, &reported, sizeof reported) == sizeof reported)
        return fail(err, ENOTSUP, "%s", reported.text);
    return 0;
}

int jail_start(const struct jail *jail, struct jailed *jailed, struct error *err)
{
    scoped_fd ours = -1, theirs = -1;
    pid_t pid;
    if ((jailed->log_fd = capture_open(JAILED_LOG_MAX)) < 0 ||
        fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0 || (pid = fork()) < 0)
        return fail(err, errno, "cannot start %.600s: %m", jail->argv.items[0]);
    if (pid == 0) {
        close(ours);
        launcher(*jail, jailed->log_fd, theirs);
    }
    fd_drop(&theirs);
    (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    if (await_exec(jail, jailed, ours, err) == 0)
        return 0;
    jailed_end(jailed);
    return fail_context(err, "cannot confine %.200s", jail->argv.items[0]);
}

void jailed_end(struct jailed *jailed)
{
    if (jailed->pid <= 0)
        return;
    kill(jailed->pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(jailed->pid, &jailed->status, 0));
    jailed->pid = 0;
}

void jailed_fini(struct jailed *jailed)
{
    jailed_end(jailed);
    fd_drop(&jailed->ended_fd);
    fd_drop(&jailed->log_fd);
}

int jail_check_kvm(struct error *err)
{
    struct stat device;
    if (stat(KVM_DEVICE, &device) < 0)
        return fail(err, ENOTSUP, "this host has no " KVM_DEVICE);
    mode_t shared = device.st_gid ? S_IWGRP | S_IWOTH : S_IWOTH;
    if (idmap_privileged() && !(device.st_mode & shared))
        return fail(err, ENOTSUP,
                    "only root may open " KVM_DEVICE ", and QEMU never runs as root; give the "
                    "device the group kvm and mode 0660");
    scoped_fd fd = open(KVM_DEVICE, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return fail(err, ENOTSUP, "cannot open " KVM_DEVICE " (%s); join the group that owns it",
                    strerror(errno));
    scoped_fd machine = ioctl(fd, KVM_CREATE_VM, 0);
    if (machine < 0)
        return fail(err, ENOTSUP, "KVM cannot make a machine (%s); another hypervisor may hold it",
                    strerror(errno));
    return 0;
}

char *jail_find_program(const char *name)
{
    scoped_strings folders = { 0 };
    const char *search = getenv("PATH");
    strings_split(&folders, search ? search : "", ":");
    strings_split(&folders, "/usr/bin:/usr/sbin:/sbin", ":");
    for (size_t i = 0; i < folders.count; i++) {
        scoped_free char *path = xformat("%s/%s", folders.items[i], name);
        if (*path == '/' && access(path, X_OK) == 0)
            return realpath(path, NULL);
    }
    return NULL;
}
