#include "guest/allocate.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/disk.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/asks.h"

/* The disk limit, or the free space if that is less, takes this long to allocate. */
#define FILL_MS 1000
#define STEP_MS 5
#define BUSY_MS 250
#define TELL_EVERY_BYTES (2 * MIB)

static struct pace {
    _Atomic uint64_t next_us; /* When all that has been granted is paid for. */
    _Atomic uint64_t total_bytes, untold_bytes;
    _Atomic pid_t reaper;
} * pace;

int allocate_prepare(void)
{
    pace = mmap(NULL, sizeof *pace, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return pace == MAP_FAILED ? -1 : 0;
}

bool allocate_is_busy(pid_t reaper)
{
    return pace->reaper == reaper && clock_now_ms() < pace->next_us / 1000 + BUSY_MS;
}

static uint64_t bytes_per_ms(const struct disk_space *space, uint64_t limit_bytes)
{
    uint64_t bytes = space->total_bytes ? MIN(limit_bytes, space->available_bytes) : limit_bytes;
    return MAX(bytes, 32 * MIB) / FILL_MS;
}

uint64_t allocate_total_bytes(void)
{
    return pace ? pace->total_bytes : 0;
}

/* Free space does not show the growth while something else on the host deletes. */
static void tell_watch(uint64_t bytes)
{
    pace->total_bytes += bytes;
    if (atomic_fetch_add(&pace->untold_bytes, bytes) + bytes < TELL_EVERY_BYTES || asks_fd() < 0)
        return;
    struct ask ask = { .kind = ASK_ALLOCATED, .number = atomic_exchange(&pace->untold_bytes, 0) };
    if (asks_send(ask, &(struct ask_answer){ 0 }, NULL, &(struct error){ 0 }) < 0)
        pace->untold_bytes += ask.number;
}

static void wait_for_turn(uint64_t bytes, uint64_t rate)
{
    tell_watch(bytes);
    uint64_t now_ms = clock_now_ms(), before = pace->next_us, after;
    do
        after = MAX(before, now_ms * 1000) + bytes * 1000 / rate;
    while (!atomic_compare_exchange_weak(&pace->next_us, &before, after));
    pace->reaper = getpid();
    if (after / 1000 > now_ms)
        clock_sleep_ms((unsigned)(after / 1000 - now_ms));
}

struct open_file {
    uint64_t mount, inode;
    bool writable;
};

static struct open_file describe(const char *process, int number)
{
    char path[64];
    scoped_buffer info = { 0 };
    snprintf(path, sizeof path, "/proc/%s/fdinfo/%d", process, number);
    file_read(AT_FDCWD, path, 64 * KIB, &info);
    const char *text = buffer_text(&info), *flags = strstr(text, "\nflags:");
    unsigned long access = flags ? strtoul(flags + strlen("\nflags:"), NULL, 8) & O_ACCMODE : 0;
    return (struct open_file){ .mount = text_number_after(text, "mnt_id:", 0),
                               .inode = text_number_after(text, "ino:", 0),
                               .writable = access == O_WRONLY || access == O_RDWR };
}

/* Opens the regular file that the caller has open for writing. Fails with EBADF if it has none, so
 * that nothing is written which the caller could not write. The filter has no pidfd_getfd(). */
static int borrow_file(pid_t thread, int number)
{
    char process[16], path[64];
    struct stat file;
    snprintf(process, sizeof process, "%d", thread);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, number);
    scoped_fd pinned = open(path, O_PATH | O_CLOEXEC);
    if (pinned < 0)
        return errno == ENOENT ? -EBADF : -errno;
    /* Another thread can swap the descriptor, so compare what is writable with what was pinned. */
    struct open_file theirs = describe(process, number), ours = describe("self", pinned);
    if (!theirs.writable || fstat(pinned, &file) < 0 || !S_ISREG(file.st_mode))
        return -EBADF;
    if (!ours.inode || theirs.inode != ours.inode || theirs.mount != ours.mount)
        return -ESTALE;
    int fd = open(fd_path(pinned, NULL).text, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

/* For a caller that is closed to us, such as another user's: it gets its space after the wait. */
static int wait_for_whole(uint64_t bytes, uint64_t limit_bytes)
{
    struct disk_space space = disk_space_at("/");
    if (bytes > MIB && (int64_t)bytes > disk_room(&space, 0))
        return ENOSPC;
    wait_for_turn(MIN(bytes, limit_bytes), bytes_per_ms(&space, limit_bytes));
    return 0;
}

int allocate_in_steps(int listener, const struct seccomp_notif *call, uint64_t limit_bytes)
{
    int mode = (int)call->data.args[1];
    uint64_t at = call->data.args[2], length = call->data.args[3], end = at + length;
    struct rlimit size = { RLIM_INFINITY, RLIM_INFINITY };
    prlimit((pid_t)call->pid, RLIMIT_FSIZE, NULL, &size);
    /* These take no space, or the kernel refuses them. */
    if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE) ||
        (at | length | end) > INT64_MAX || (!(mode & FALLOC_FL_KEEP_SIZE) && end > size.rlim_cur))
        return 0;
    scoped_fd fd = borrow_file((pid_t)call->pid, (int)call->data.args[0]);
    if (fd < 0)
        return fd == -EBADF ? 0 : wait_for_whole(length, limit_bytes);
    while (at < end && notify_is_waiting(listener, call)) {
        struct stat before, after;
        struct disk_space space = disk_space_of(fd);
        uint64_t rate = bytes_per_ms(&space, limit_bytes), step = MIN(end - at, rate * STEP_MS);
        if (fstat(fd, &before) < 0 || fallocate(fd, mode, (off_t)at, (off_t)step) < 0 ||
            fstat(fd, &after) < 0)
            return errno;
        wait_for_turn((uint64_t)MAX(after.st_blocks - before.st_blocks, 0) * 512, rate);
        at += step;
    }
    return 0;
}
