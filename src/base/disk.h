/* The free space of a file system, and the reserve of it that sandboxes leave to the host. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All 0 if the file system does not say. */
struct disk_space {
    uint64_t total_bytes;
    uint64_t available_bytes; /* To an ordinary user. 0 when it is nearly out of inodes. */
    uint64_t unused_bytes;    /* Falls with each block and inode taken. Only changes in it count. */
};

/* What a file counts for at least, since empty ones use up inodes. */
#define DISK_ENTRY_BYTES ((uint64_t)4096)

/* While ext4 allocates the blocks of delayed writes it counts them twice, up to 8 MiB at a time,
 * and so may refuse a write that fits. From this size on, that is less than a hundredth of the
 * disk. */
#define DISK_LARGE_BYTES ((uint64_t)1 << 30)

struct disk_space disk_space_of(int fd);
struct disk_space disk_space_at(const char *path);

/* What a sandbox that holds `used_bytes` must leave free: as much as it holds, from 128 MiB to
 * 1 GiB, so that a large disk that is nearly full still serves. At most a fifth of the disk. */
uint64_t disk_reserve(const struct disk_space *space, uint64_t used_bytes);

/* What is free beyond that reserve. Negative within it. */
int64_t disk_room(const struct disk_space *space, uint64_t used_bytes);

/* Whether a write may just have been refused. `limit_bytes` is what the sandbox may hold. */
bool disk_is_full(const struct disk_space *space, uint64_t limit_bytes);

/* False for the kernel's own file systems, which lead to other processes and to devices. */
bool disk_holds_plain_files(int fd);
