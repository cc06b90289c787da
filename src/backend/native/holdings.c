#include "backend/native/holdings.h"

#include <ctype.h>
#include <linux/magic.h>
#include <search.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"

#define SCAN_BUDGET_MS 100 /* The supervisor does nothing else meanwhile. */

static int compare_inodes(const void *a, const void *b)
{
    return (*(const ino_t *)a > *(const ino_t *)b) - (*(const ino_t *)a < *(const ino_t *)b);
}

void file_tally_add(struct file_tally *tally, const struct stat *file)
{
    if (!S_ISDIR(file->st_mode) && file->st_nlink != 1) {
        if (tfind(&file->st_ino, &tally->seen, compare_inodes))
            return;
        ino_t *inode = xalloc(sizeof *inode);
        *inode = file->st_ino;
        tsearch(inode, &tally->seen, compare_inodes);
    }
    tally->bytes += MAX((uint64_t)file->st_blocks * 512, DISK_ENTRY_BYTES);
}

void file_tally_fini(struct file_tally *tally)
{
    tdestroy(take(tally->seen), free);
}

void workloads_init(struct workloads *workloads, int root_fd)
{
    scoped_strings names = { 0 };
    /* A mount point, so the sandbox cannot have put anything else under this name. */
    *workloads = (struct workloads){ .proc_fd = folder_open(root_fd, "proc") };
    folder_list(workloads->proc_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (isdigit((unsigned char)*names.items[i]) && !text_equal(names.items[i], "1"))
            strings_add(&workloads->pids, names.items[i]);
}

void workloads_fini(struct workloads *workloads)
{
    fd_drop(&workloads->proc_fd);
    strings_fini(&workloads->pids);
}

/* A process whose first thread has exited shows no memory and no files. Its other threads do. */
static int open_live_thread(const struct workloads *workloads, const char *pid)
{
    scoped_fd process = folder_open(workloads->proc_fd, pid);
    scoped_buffer sizes = { 0 };
    if (file_read(process, "statm", KIB, &sizes) < 0 || !text_starts(buffer_text(&sizes), "0 "))
        return fd_move(&process);
    scoped_fd tasks = folder_open(process, "task");
    scoped_strings threads = { 0 };
    folder_list(tasks, &threads);
    return threads.count ? folder_open(tasks, threads.items[threads.count - 1]) : -1;
}

struct scan {
    struct file_tally disk, memory;
    uint64_t deadline_ms;
};

static void scan_descriptors(struct scan *scan, int thread_fd)
{
    scoped_fd fds = folder_open(thread_fd, "fd");
    scoped_strings names = { 0 };
    folder_list(fds, &names);
    for (size_t i = 0; i < names.count && clock_now_ms() < scan->deadline_ms; i++) {
        struct stat file;
        struct statfs fs;
        if (fstatat(fds, names.items[i], &file, 0) < 0 || !S_ISREG(file.st_mode) || file.st_nlink ||
            statfs(fd_path(fds, names.items[i]).text, &fs) < 0)
            continue;
        if (fs.f_type == OVERLAYFS_SUPER_MAGIC)
            file_tally_add(&scan->disk, &file);
        else if (fs.f_type == TMPFS_MAGIC)
            file_tally_add(&scan->memory, &file);
    }
}

struct unnamed_files workloads_unnamed_files(const struct workloads *workloads)
{
    const struct strings *pids = &workloads->pids;
    struct scan scan = { .deadline_ms = clock_now_ms() + SCAN_BUDGET_MS };
    struct unnamed_files found = { 0 };
    uint64_t most = 0;
    uint32_t first;
    random_bytes(&first, sizeof first);
    for (size_t i = 0; i < pids->count && clock_now_ms() < scan.deadline_ms; i++) {
        const char *pid = pids->items[(first + i) % pids->count];
        scoped_fd thread_fd = open_live_thread(workloads, pid);
        scan_descriptors(&scan, thread_fd);
        if (scan.memory.bytes - found.memory_bytes > most) {
            most = scan.memory.bytes - found.memory_bytes;
            found.holder = (pid_t)strtol(pid, NULL, 10);
        }
        found.memory_bytes = scan.memory.bytes;
    }
    found.disk_bytes = scan.disk.bytes;
    file_tally_fini(&scan.disk);
    file_tally_fini(&scan.memory);
    return found;
}

struct memory {
    uint64_t own, shared;
};

static struct memory memory_of(int thread_fd, bool exact)
{
    scoped_buffer file = { 0 };
    if (file_read(thread_fd, exact ? "smaps_rollup" : "status", MIB, &file) < 0)
        return exact ? memory_of(thread_fd, false) : (struct memory){ 0 };
    const char *text = buffer_text(&file);
    return (struct memory){
        .own = KIB * (text_number_after(text, exact ? "Pss_Anon:" : "RssAnon:", 0) +
                      text_number_after(text, exact ? "SwapPss:" : "VmSwap:", 0)),
        .shared = KIB * text_number_after(text, exact ? "Pss_Shmem:" : "RssShmem:", 0),
    };
}

void workloads_memory(const struct workloads *workloads, const struct unnamed_files *unnamed,
                      bool exact, struct box_usage *usage)
{
    struct memory total = { 0 };
    uint64_t most = unnamed->memory_bytes;
    usage->largest = unnamed->holder;
    for (size_t i = 0; i < workloads->pids.count; i++) {
        scoped_fd thread_fd = open_live_thread(workloads, workloads->pids.items[i]);
        struct memory held = memory_of(thread_fd, exact);
        total.own += held.own;
        total.shared += held.shared;
        if (held.own + held.shared > most) {
            most = held.own + held.shared;
            usage->largest = (pid_t)strtol(workloads->pids.items[i], NULL, 10);
        }
    }
    usage->largest_bytes = most;
    /* A file in memory is usually mapped as well, so the two are not added. */
    usage->memory_bytes = total.own + MAX(total.shared, unnamed->memory_bytes);
}

uint64_t host_memory_in_use(void)
{
    scoped_buffer file = { 0 };
    file_read(AT_FDCWD, "/proc/meminfo", MIB, &file);
    const char *text = buffer_text(&file);
    return KIB * (text_number_after(text, "AnonPages:", 0) + text_number_after(text, "Shmem:", 0));
}

static uint64_t written_by(int proc_fd, const char *pid)
{
    scoped_free char *path = xformat("%s/io", pid);
    scoped_buffer file = { 0 };
    file_read(proc_fd, path, MIB, &file);
    return text_number_after(buffer_text(&file), "write_bytes:", 0);
}

/* A process's figure includes its dead children's, so with the guest's this is the box's total. */
uint64_t workloads_written_bytes(const struct workloads *workloads)
{
    uint64_t bytes = written_by(workloads->proc_fd, "1");
    for (size_t i = 0; i < workloads->pids.count; i++)
        bytes += written_by(workloads->proc_fd, workloads->pids.items[i]);
    return bytes;
}
