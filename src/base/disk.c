#include "base/disk.h"

#include <linux/magic.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/memory.h"

#define RESERVE_MIN (128 * MIB)
#define RESERVE_MAX GIB
#define RESERVE_SHARE 5
#define RESERVE_INODES 8192
#define UNLIMITED_BYTES ((int64_t)1 << 60)

struct disk_space disk_space_of(int fd)
{
    struct statvfs disk;
    /* A file system with no fixed number of blocks or inodes reports a total of 0. */
    if (fstatvfs(fd, &disk) < 0 || !disk.f_blocks)
        return (struct disk_space){ 0 };
    bool has_inodes = disk.f_favail >= MIN(RESERVE_INODES, disk.f_files / RESERVE_SHARE);
    return (struct disk_space){
        .total_bytes = disk.f_blocks * disk.f_frsize,
        .available_bytes = has_inodes ? disk.f_bavail * disk.f_frsize : 0,
        .unused_bytes = disk.f_bfree * disk.f_frsize + (uint32_t)disk.f_ffree * DISK_ENTRY_BYTES,
    };
}

struct disk_space disk_space_at(const char *path)
{
    scoped_fd fd = open(path, O_PATH | O_CLOEXEC);
    return disk_space_of(fd);
}

uint64_t disk_reserve(const struct disk_space *space, uint64_t used_bytes)
{
    return MIN(MIN(MAX(used_bytes, RESERVE_MIN), RESERVE_MAX), space->total_bytes / RESERVE_SHARE);
}

int64_t disk_room(const struct disk_space *space, uint64_t used_bytes)
{
    if (!space->total_bytes)
        return UNLIMITED_BYTES;
    return (int64_t)MIN(space->available_bytes, (uint64_t)UNLIMITED_BYTES) -
           (int64_t)disk_reserve(space, used_bytes);
}

bool disk_is_full(const struct disk_space *space, uint64_t limit_bytes)
{
    bool large = MIN(space->total_bytes, limit_bytes) >= DISK_LARGE_BYTES;
    return space->total_bytes && space->available_bytes < (large ? DISK_LARGE_BYTES / 100 : MIB);
}

bool disk_holds_plain_files(int fd)
{
    static const uint32_t kernel_types[] = { PROC_SUPER_MAGIC,    SYSFS_MAGIC,   DEVPTS_SUPER_MAGIC,
                                             CGROUP_SUPER_MAGIC,  DEBUGFS_MAGIC, NSFS_MAGIC,
                                             CGROUP2_SUPER_MAGIC, TRACEFS_MAGIC, BPF_FS_MAGIC,
                                             SECURITYFS_MAGIC };
    struct statfs fs;
    if (fstatfs(fd, &fs) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(kernel_types); i++)
        if ((uint32_t)fs.f_type == kernel_types[i])
            return false;
    return true;
}
