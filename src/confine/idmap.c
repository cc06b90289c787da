#include "confine/idmap.h"

#include <grp.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/program.h"
#include "confine/mounts.h"

/* Just above the ranges that useradd and systemd hand out, and below 2^31. */
#define ROOT_BASE 0x70000000U
#define RANGE 65536U
#define NOBODY 65534U
#define TRIAL_SECONDS 60

static bool read_number(const char *text, uint64_t *number)
{
    if (text[strspn(text, "0123456789")] || strlen(text) > 10)
        return false;
    *number = strtoull(text, NULL, 10);
    return true;
}

/* Not libsubid, which adds 0.9 ms to every start, and which Ubuntu 22.04 lacks. */
bool subids_find(const char *table, const char *user, uint64_t uid, uint64_t count, uint64_t *first)
{
    scoped_strings lines = { 0 };
    strings_split(&lines, table, "\r\n");
    for (size_t i = 0; i < lines.count; i++) {
        scoped_strings fields = { 0 };
        uint64_t owner, start, length;
        strings_split(&fields, lines.items[i], ":");
        if (fields.count != 3 || !read_number(fields.items[1], &start) ||
            !read_number(fields.items[2], &length))
            continue;
        bool ours = (user && text_equal(fields.items[0], user)) ||
                    (read_number(fields.items[0], &owner) && owner == uid);
        if (ours && start > 0 && length >= count && start + count < UINT32_MAX) {
            *first = start;
            return true;
        }
    }
    return false;
}

/* The same for this process's user, from both files. */
static bool subids_ours(uint64_t count, uint64_t *first_uid, uint64_t *first_gid)
{
    scoped_buffer uids = { 0 }, gids = { 0 };
    if (file_read(AT_FDCWD, "/etc/subuid", 16 * MIB, &uids) < 0 ||
        file_read(AT_FDCWD, "/etc/subgid", 16 * MIB, &gids) < 0)
        return false;
    struct passwd account, *found = NULL;
    char storage[4096];
    getpwuid_r(geteuid(), &account, storage, sizeof storage, &found);
    const char *user = found ? found->pw_name : NULL;
    return subids_find(buffer_text(&uids), user, geteuid(), count, first_uid) &&
           subids_find(buffer_text(&gids), user, geteuid(), count, first_gid);
}

/* These programs are set-id, so they are not looked for in PATH. */
static int start_mapper(const char *name, pid_t target, const char *map, int output_fd,
                        struct program *mapper, struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_free char *line = xformat("%s %d %s", name, target, map);
    strings_split(&argv, line, " \n");
    const struct program_call call = { &argv, .system = true, .only_env = "" };
    return program_start(&call, (int[]){ -1, output_fd, output_fd }, 3, mapper, err);
}

/* Has newuidmap and newgidmap write these maps for `pid`. */
static int subids_apply(pid_t pid, const char *uid_map, const char *gid_map, struct error *err)
{
    scoped_program users = PROGRAM_NONE, groups = PROGRAM_NONE;
    scoped_fd output = capture_open(300);
    if (start_mapper("newuidmap", pid, uid_map, output, &users, err) < 0 ||
        start_mapper("newgidmap", pid, gid_map, output, &groups, err) < 0)
        return err->reason != REASON_NO_PROGRAM ? error_result(err)
                                                : fail(err, ENOTSUP,
                                                       "subordinate ids need newuidmap and "
                                                       "newgidmap; install the uidmap package");
    if (program_wait(&users) == 0 && program_wait(&groups) == 0)
        return 0;
    scoped_buffer said = { 0 };
    capture_read(output, &said);
    const char *text = buffer_text(&said);
    return fail(err, ENOTSUP,
                "cannot use subordinate ids (%.*s); check /etc/subuid and /etc/subgid, or pull the "
                "image again to do without them",
                (int)strcspn(text, "\n"), text);
}

/* Whether our own user namespace has the ids [first, first + count). */
static bool has_ids(const char *map_path, uint64_t first, uint64_t count)
{
    scoped_buffer map = { 0 };
    if (file_read(AT_FDCWD, map_path, 64 * KIB, &map) < 0)
        return false;
    for (char *next = buffer_text(&map); next[strspn(next, " \n")];) {
        uint64_t inside = strtoull(next, &next, 10);
        (void)strtoull(next, &next, 10);
        uint64_t length = strtoull(next, &next, 10);
        if (inside <= first && first + count <= inside + length)
            return true;
    }
    return false;
}

static bool has_both(uint64_t first, uint64_t count)
{
    return has_ids("/proc/self/uid_map", first, count) &&
           has_ids("/proc/self/gid_map", first, count);
}

bool idmap_privileged(void)
{
    return geteuid() == 0 && has_both(NOBODY, 1);
}

/* The kernel's own files show who is root outside every user namespace. */
static bool is_hosts_root(void)
{
    struct stat kernel;
    if (stat("/proc/version", &kernel) < 0 || kernel.st_uid != geteuid())
        return false;
    /* An owner with no id in here also reads as nobody. Then ask what only root may do. */
    return geteuid() != NOBODY ||
           faccessat(AT_FDCWD, "/proc/sys/kernel/core_pattern", W_OK, AT_EACCESS) == 0 ||
           errno != EACCES;
}

int idmap_choose(struct idmap *map, struct error *err)
{
    if (geteuid() == 0 && has_both(ROOT_BASE, RANGE))
        *map = (struct idmap){ ROOT_BASE, ROOT_BASE, ROOT_BASE + 1, ROOT_BASE + 1, RANGE - 1 };
    else if (idmap_privileged())
        *map = (struct idmap){ .uid = NOBODY, .gid = NOBODY };
    else if (!is_hosts_root())
        *map = (struct idmap){ .uid = geteuid(), .gid = getegid() };
    else
        return fail(err, ENOTSUP,
                    "cubby is the host's root in a user namespace with no other user to give to a "
                    "sandbox; run it outside that namespace or as an ordinary user");
    return 0;
}

static int write_map(pid_t pid, const char *name, const char *text, struct error *err)
{
    scoped_free char *path = xformat("/proc/%d/%s", pid, name);
    if (file_put(AT_FDCWD, path, text) < 0)
        return fail(err, errno, "cannot write the user namespace's %s: %m", name);
    return 0;
}

static char *format_map(uint64_t root, uint64_t sub, uint64_t sub_count)
{
    if (!sub_count)
        return xformat("0 %ju 1\n", (uintmax_t)root);
    return xformat("0 %ju 1\n1 %ju %ju\n", (uintmax_t)root, (uintmax_t)sub, (uintmax_t)sub_count);
}

int idmap_apply(const struct idmap *map, pid_t pid, struct error *err)
{
    scoped_free char *uids = format_map(map->uid, map->sub_uid, map->sub_count);
    scoped_free char *gids = format_map(map->gid, map->sub_gid, map->sub_count);
    if (map->sub_count && geteuid() != 0)
        return subids_apply(pid, uids, gids, err);
    if ((map->uid == geteuid() && write_map(pid, "setgroups", "deny", err) < 0) ||
        write_map(pid, "uid_map", uids, err) < 0)
        return error_result(err);
    return write_map(pid, "gid_map", gids, err);
}

/* newuidmap may be missing, or powerless as it is under no-new-privileges. */
static bool can_apply(const struct idmap *map)
{
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0) {
        /* Unlike the kernel's own interface, newuidmap wants the process alive. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sleep(TRIAL_SECONDS);
        _exit(0);
    }
    if (pid < 0)
        return false;
    bool applied = idmap_apply(map, pid, &(struct error){ 0 }) == 0;
    kill(pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return applied;
}

int idmap_choose_wide(struct idmap *map, struct error *err)
{
    if (idmap_choose(map, err) < 0)
        return error_result(err);
    struct idmap wide = { .uid = map->uid, .gid = map->gid, .sub_count = RANGE - 1 };
    if (geteuid() != 0 && subids_ours(wide.sub_count, &wide.sub_uid, &wide.sub_gid) &&
        can_apply(&wide))
        *map = wide;
    return 0;
}

int idmap_become_root(struct error *err)
{
    /* An ordinary user may not drop groups. Root, whose ids do not show in here, must. */
    bool same_user = geteuid() == 0;
    if ((setgroups(0, NULL) < 0 && !same_user) || setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0)
        return fail(err, errno, "cannot become the sandbox's user: %m");
    return 0;
}

int idmap_make_folder(const struct idmap *map, int dir_fd, const char *name, mode_t mode)
{
    if (mkdirat(dir_fd, name, mode) < 0)
        return -1;
    scoped_fd fd = folder_open(dir_fd, name);
    if (fd < 0 || fchown(fd, (uid_t)map->uid, (gid_t)map->gid) < 0)
        return -1;
    return fd_move(&fd);
}

/* The sandbox's map, except that `owner` and 0 trade places. */
static char *format_swapped_map(uint64_t owner, uint64_t root, uint64_t sub, uint64_t sub_count)
{
    if (!owner)
        return format_map(root, sub, sub_count);
    scoped_buffer map = { 0 };
    buffer_printf(&map, "%ju %ju 1\n", (uintmax_t)owner, (uintmax_t)root);
    if (owner < sub_count) {
        buffer_printf(&map, "0 %ju 1\n%ju %ju %ju\n", (uintmax_t)(sub + owner - 1),
                      (uintmax_t)(owner + 1), (uintmax_t)(sub + owner),
                      (uintmax_t)(sub_count - owner));
        if (owner > 1)
            buffer_printf(&map, "1 %ju %ju\n", (uintmax_t)sub, (uintmax_t)(owner - 1));
    }
    return xstrdup(buffer_text(&map));
}

static int open_swapped_namespace(const struct idmap *map, const struct stat *top,
                                  struct error *err)
{
    /* The child only has to exist: even as a zombie it keeps its namespace. */
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0)
        _exit(0);
    if (pid < 0)
        return fail_as(err, REASON_USER_NAMESPACE, errno, "cannot make a user namespace: %m");
    scoped_free char *uids =
        format_swapped_map(top->st_uid, map->uid, map->sub_uid, map->sub_count);
    scoped_free char *gids =
        format_swapped_map(top->st_gid, map->gid, map->sub_gid, map->sub_count);
    scoped_free char *path = xformat("/proc/%d/ns/user", pid);
    int fd = -1;
    if (write_map(pid, "uid_map", uids, err) == 0 && write_map(pid, "gid_map", gids, err) == 0 &&
        (fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        error_set(err, errno, "cannot open a user namespace: %m");
    waitpid(pid, NULL, 0);
    return fd < 0 ? error_result(err) : fd;
}

int idmap_open_tree(const struct idmap *map, const char *path, struct error *err)
{
    struct stat top;
    scoped_fd fd = file_open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
    scoped_fd tree = fd < 0 ? -1 : sys_open_tree(fd, "", OPEN_TREE_CLONE | AT_RECURSIVE);
    if (tree < 0 || fstat(tree, &top) < 0)
        return fail(err, errno, "cannot open '%s': %m", path);
    /* Private, or a mount made beneath the copy would appear on the host. */
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE };
    if (sys_mount_setattr(tree, AT_RECURSIVE, &attributes) < 0)
        return fail(err, errno, "cannot make '%s' read-only: %m", path);
    scoped_fd namespace = open_swapped_namespace(map, &top, err);
    if (namespace < 0)
        return namespace;
    attributes =
        (struct mount_attr){ .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t) namespace };
    if (sys_mount_setattr(tree, AT_RECURSIVE, &attributes) < 0)
        sys_mount_setattr(tree, 0, &attributes);
    return fd_move(&tree);
}

int idmap_open_writable_tree(const struct idmap *map, const char *path, struct error *err)
{
    struct stat top;
    struct mount_attr attributes = { .propagation = MS_PRIVATE };
    scoped_fd fd = file_open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
    scoped_fd tree = fd < 0 ? -1 : sys_open_tree(fd, "", OPEN_TREE_CLONE | AT_RECURSIVE);
    if (tree < 0 || fstat(tree, &top) < 0 || sys_mount_setattr(tree, AT_RECURSIVE, &attributes) < 0)
        return fail(err, errno, "cannot open it: %m");
    scoped_fd namespace =
        open_swapped_namespace(&(struct idmap){ .uid = map->uid, .gid = map->gid }, &top, err);
    if (namespace < 0)
        return namespace;
    attributes =
        (struct mount_attr){ .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t) namespace };
    if (sys_mount_setattr(tree, AT_RECURSIVE, &attributes) < 0)
        return fail(err, ENOTSUP,
                    "its file system, or one mounted inside it, has no id-mapped mounts, which "
                    "root needs so that new files belong to the folder's owner; run cubby as that "
                    "owner, or grant a folder on a local disk");
    return fd_move(&tree);
}
