/* The guest as the first process of a Docker or Podman container. An engine's configuration and the
 * operator's flags can undo what cubby asked for, so this checks or repeats what it can. */
#include "guest/boxes/container.h"

#include <ifaddrs.h>
#include <linux/magic.h>
#include <net/if.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/tree.h"
#include "guest/boxes/names.h"
#include "guest/keepers.h"
#include "guest/workload.h"

#define STACK_BYTES (128 * KIB)
#define RELEASE_PATIENCE_MS 50

/* Idle threads hold the slots. Before each fork, one ends if the cgroup is full, and those that
 * ended earlier are replaced if it is not. A workload that forks without pause can still win the
 * race for a freed slot, but stopping its job needs no fork. */

/* Global, since a fork handler is given no argument. */
static struct {
    pid_t guest;
    int current_fd;
    uint64_t most;
    unsigned held;
    sem_t release;
} slots;

static uint64_t read_number(int fd)
{
    char text[32] = "";
    return pread(fd, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

static int open_counter(const char *name)
{
    scoped_fd legacy = open("/sys/fs/cgroup/pids", O_PATH | O_DIRECTORY | O_CLOEXEC);
    scoped_fd unified = open("/sys/fs/cgroup", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return openat(legacy >= 0 ? legacy : unified, name, O_RDONLY | O_CLOEXEC);
}

static void *hold(void *unused)
{
    while (sem_wait(&slots.release) < 0)
        continue;
    return unused;
}

static void take_slots(uint64_t count)
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* The threads inherit this. */
    for (; count && pthread_create(&thread, &attributes, hold, NULL) == 0; count--)
        slots.held++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

static void before_fork(void)
{
    if (getpid() != slots.guest)
        return;
    uint64_t current = read_number(slots.current_fd), lacking = SPARE_SLOTS - slots.held;
    if (lacking && current + lacking + 2 < slots.most)
        take_slots(lacking);
    if (current < slots.most || !slots.held)
        return;
    slots.held--;
    sem_post(&slots.release);
    for (int ms = 0; ms < RELEASE_PATIENCE_MS && read_number(slots.current_fd) >= slots.most; ms++)
        clock_sleep_ms(1);
}

/* Does nothing where /sys/fs/cgroup does not show the limit. */
static void spare_slots_keep(void)
{
    scoped_fd most_fd = open_counter("pids.max");
    if (!(slots.most = read_number(most_fd)) ||
        (slots.current_fd = open_counter("pids.current")) < 0)
        return;
    slots.guest = getpid();
    sem_init(&slots.release, 0, 0);
    take_slots(SPARE_SLOTS);
    pthread_atfork(before_fork, NULL, NULL);
}

/* Kernels put tunnel devices in every namespace, but leave them down. */
static int check_network(struct error *err)
{
    struct ifaddrs *all;
    int result = 0;
    if (getifaddrs(&all) < 0)
        return fail(err, errno, "cannot list the container's network interfaces: %m");
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        if ((one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
            result = fail(err, EPERM,
                          "the engine gave the container the network interface %s, and a sandbox "
                          "must have only loopback",
                          one->ifa_name);
    freeifaddrs(all);
    return result;
}

/* Some storage drivers accept a size and ignore it. */
static int check_quota(uint64_t bytes, struct error *err)
{
    struct statvfs root;
    if (bytes && (statvfs("/", &root) < 0 || (uint64_t)root.f_bavail * root.f_frsize > bytes + MIB))
        return fail(err, ENOTSUP, "the engine's storage did not apply the quota");
    return 0;
}

/* The bounding set does not bind the guest. A command, being root, gets the bounding set when it
 * starts. */
static int restrict_commands(uint64_t capabilities, struct error *err)
{
    if (capability_bound(capabilities) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        capability_keep_only(capabilities | CONTAINER_GUEST_CAPS) < 0)
        return fail(err, errno, "cannot give up privileges: %m");
    capability_forbid_core_dumps();
    return 0;
}

static void furnish(void)
{
    scoped_buffer hosts = { 0 };
    struct stat found;
    box_furnish();
    if (lstat("/tmp", &found) == 0 && S_ISDIR(found.st_mode) && (found.st_mode & 07777) != 01777)
        chmod("/tmp", 01777); /* A new volume, over an image that has no /tmp. */
    if (lstat("/etc/hosts", &found) < 0 || !S_ISREG(found.st_mode) ||
        file_read(AT_FDCWD, "/etc/hosts", MIB, &hosts) < 0 ||
        strstr(buffer_text(&hosts), BOX_HOSTNAME))
        return;
    buffer_append_text(&hosts, "\n" BOX_HOSTS_OWN);
    file_write(AT_FDCWD, "/etc/hosts", hosts.data, hosts.length, 0644);
}

static int begin(struct guest *guest, struct error *err)
{
    if (keepers_listen(guest, err) < 0)
        return error_result(err);
    spare_slots_keep();
    /* If nobody is attached, a keeper can still come by `attach`. */
    fd_write_all(STDOUT_FILENO, &(char){ CONTAINER_GREETING }, 1);
    return keepers_take_stdio(guest, err);
}

static int serve(const char *expiry, uint64_t capabilities, uint64_t disk_bytes)
{
    struct error err;
    if (check_network(&err) < 0 || check_quota(disk_bytes, &err) < 0)
        return box_give_up(&err);
    furnish();
    if (restrict_commands(capabilities, &err) < 0 || workload_forbid_prlimit(&err) < 0)
        return box_give_up(&err);
    clearenv(); /* Docker adds the user's proxies. The image's variables are in the record. */
    return guest_serve(&(struct serving){ .link_fd = -1,
                                          .oom_fd = box_open_oom_counter(),
                                          .expiry = box_parse_expiry(expiry),
                                          .begin = begin });
}

static int count_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    uint64_t bytes = MAX((uint64_t)entry->stat.st_blocks * 512, DISK_ENTRY_BYTES);
    *(uint64_t *)user +=
        S_ISDIR(entry->stat.st_mode) ? bytes : bytes / MAX(entry->stat.st_nlink, 1);
    return TREE_CONTINUE;
}

/* Files that have no name and that a process other than the guest holds open. */
static uint64_t count_deleted(void)
{
    uint64_t bytes = 0;
    scoped_strings seen = { 0 }, pids = { 0 };
    scoped_fd proc_fd = folder_open(AT_FDCWD, "/proc");
    folder_list(proc_fd, &pids);
    for (size_t i = 0; i < pids.count; i++) {
        scoped_strings numbers = { 0 };
        scoped_free char *folder = xformat("%s/fd", pids.items[i]);
        scoped_fd fd = strtol(pids.items[i], NULL, 10) > 1 ? folder_open(proc_fd, folder) : -1;
        folder_list(fd, &numbers);
        for (size_t j = 0; j < numbers.count; j++) {
            struct stat file;
            struct statfs disk;
            if (fstatat(fd, numbers.items[j], &file, 0) < 0 || file.st_nlink || !file.st_blocks ||
                statfs(fd_path(fd, numbers.items[j]).text, &disk) < 0 || disk.f_type == TMPFS_MAGIC)
                continue;
            scoped_free char *key =
                xformat("%ju %ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
            if (!strings_contain(&seen, key)) {
                strings_add(&seen, key);
                bytes += (uint64_t)file.st_blocks * 512;
            }
        }
    }
    return bytes;
}

/* Prints those and the bytes in the writable volumes. Both engines keep a volume in a folder named
 * _data. */
static int count_unseen(void)
{
    scoped_buffer table = { 0 };
    scoped_strings lines = { 0 };
    uint64_t bytes = count_deleted();
    const struct tree_visitor visitor = { .enter = count_entry, .user = &bytes, .lenient = true };
    file_read(AT_FDCWD, "/proc/self/mountinfo", MIB, &table);
    strings_split(&lines, buffer_text(&table), "\n");
    for (size_t i = 0; i < lines.count; i++) {
        enum { SOURCE = 3, PLACE, OPTIONS };
        scoped_strings words = { 0 };
        strings_split(&words, lines.items[i], " ");
        if (words.count > OPTIONS && text_equal(basename(words.items[SOURCE]), "_data") &&
            text_starts(words.items[OPTIONS], "rw"))
            tree_walk(AT_FDCWD, words.items[PLACE], &visitor, &(struct error){ 0 });
    }
    return dprintf(STDOUT_FILENO, "%ju\n", (uintmax_t)bytes) < 0;
}

int mode_container(int argc, char **argv)
{
    struct error err;
    if (argc == 4 && text_equal(argv[0], "serve") && getpid() == 1)
        return serve(argv[1], strtoull(argv[2], NULL, 10), strtoull(argv[3], NULL, 10));
    if (argc == 1 && text_equal(argv[0], "count"))
        return count_unseen();
    if (argc != 3 || !text_equal(argv[0], "install"))
        error_set(&err, EINVAL, "it must be the first process of a container that cubby made");
    else if (rename(argv[1], argv[2]) < 0)
        error_set(&err, errno, "cannot install itself: %m");
    else
        return 0;
    return box_give_up(&err);
}
