#include "storage/project/manifest.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "link/project.h"

#define MAGIC "cubby manifest 1"
#define BATCH 256 /* Entries that a thread checks at a time. */
#define THREADS_MAX 7
#define BYTES_PER_THREAD (100 * KIB)
#define TICK_NS 20000000
#define COARSE_TICK_NS 2000000000 /* Where the file system keeps whole seconds. */

struct stamp stamp_of(const struct stat *found)
{
    return (struct stamp){ found->st_mode, found->st_ino, (uint64_t)found->st_size,
                           timespec_ns(found->st_mtim), timespec_ns(found->st_ctim) };
}

uint64_t stamp_doubt(const struct stat *found, uint64_t began_ns)
{
    uint64_t tick_ns = found->st_ctim.tv_nsec ? TICK_NS : COARSE_TICK_NS;
    return timespec_ns(found->st_ctim) + tick_ns > began_ns ? MANIFEST_UNSETTLED : 0;
}

bool manifest_vouches(const struct manifest_entry *entry, const struct stat *found)
{
    const struct stamp now = stamp_of(found);
    return entry && !(entry->flags & MANIFEST_UNSETTLED) &&
           memcmp(&now, &entry->stamp, sizeof now) == 0;
}

static void read_boot_id(char boot[40])
{
    scoped_buffer text = { 0 };
    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &text);
    snprintf(boot, 40, "b%s", buffer_text(&text));
}

void manifest_load(struct manifest *manifest, int cache_fd, const char *name)
{
    struct manifest_header header;
    struct stat file;
    char boot[sizeof header.boot];
    scoped_fd fd = openat(cache_fd, name, O_RDONLY | O_CLOEXEC);
    read_boot_id(boot);
    if (fd < 0 || fstat(fd, &file) < 0 ||
        fd_read_all(fd, &header, sizeof header) != sizeof header ||
        memcmp(header.magic, MAGIC, sizeof header.magic) != 0 ||
        header.size != (uint64_t)file.st_size || header.top[FROZEN_NAME_LENGTH] ||
        (*header.boot && strncmp(header.boot, boot, sizeof boot) != 0))
        return;
    void *mapped = mmap(NULL, header.size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    manifest->header = mapped == MAP_FAILED ? NULL : mapped;
}

void manifest_unmap(struct manifest *manifest)
{
    if (manifest->header)
        munmap(manifest->header, manifest->header->size);
    manifest->header = NULL;
}

const struct manifest_entry *manifest_begin(const struct manifest *manifest)
{
    return manifest->header ? (const void *)(manifest->header + 1) : NULL;
}

const struct manifest_entry *manifest_end(const struct manifest *manifest)
{
    return manifest->header ? (const void *)((char *)manifest->header + manifest->header->size)
                            : NULL;
}

/* Even `git status` makes and removes a lock file. */
static bool has_same_names(const struct manifest_entry *folder, int project_fd, const char *source)
{
    scoped_strings names = { 0 };
    scoped_fd fd = folder_open(project_fd, source);
    const struct manifest_entry *end = manifest_skip(folder, folder->tree_size);
    size_t known = 0;
    for (const struct manifest_entry *one = manifest_skip(folder, folder->size); one < end;
         one = manifest_skip(one, one->tree_size))
        known += *manifest_name(one) && one->stamp.inode;
    /* Each of those is looked at in its turn, so only a new name is left to find. */
    return folder_list(fd, &names) == 0 && names.count == known;
}

static bool entry_holds(const struct manifest_entry *entry, int project_fd)
{
    struct stat found;
    const char *source = manifest_name(entry) + strlen(manifest_name(entry)) + 1;
    if (entry->flags & MANIFEST_UNWATCHED)
        return true;
    if (fstatat(project_fd, source, &found,
                AT_EMPTY_PATH | (entry->flags & MANIFEST_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW)) < 0)
        return !entry->stamp.mode;
    const struct stamp now = stamp_of(&found);
    if (entry->flags & MANIFEST_ONLY_INODE)
        return now.inode == entry->stamp.inode && now.mode == entry->stamp.mode;
    if (manifest_vouches(entry, &found))
        return true;
    return entry->flags & MANIFEST_BY_NAMES && now.inode == entry->stamp.inode &&
           now.mode == entry->stamp.mode && has_same_names(entry, project_fd, source);
}

struct check {
    const struct manifest_entry *begin, *end;
    int project_fd;
    atomic_size_t next_batch;
    atomic_bool stale;
};

static void *check_batches(void *user)
{
    struct check *check = user;
    const struct manifest_entry *entry = check->begin;
    for (size_t index = 0, batch = check->next_batch++; entry < check->end && !check->stale;
         entry = manifest_skip(entry, entry->size), index++) {
        if (index / BATCH > batch)
            batch = check->next_batch++;
        if (index / BATCH == batch && !entry_holds(entry, check->project_fd))
            check->stale = true;
    }
    return NULL;
}

bool manifest_holds(const struct manifest *manifest, int project_fd)
{
    struct check check = { manifest_begin(manifest), manifest_end(manifest), project_fd };
    pthread_t threads[THREADS_MAX];
    size_t count = 0, cpus = (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    size_t wanted = MIN(MIN(cpus - 1, THREADS_MAX), manifest->header->size / BYTES_PER_THREAD);
    while (count < wanted && pthread_create(&threads[count], NULL, check_batches, &check) == 0)
        count++;
    check_batches(&check);
    while (count)
        pthread_join(threads[--count], NULL);
    return !check.stale;
}

size_t manifest_add(struct buffer *out, struct manifest_entry entry, const char *name,
                    const char *source)
{
    size_t offset = out->length, size = sizeof entry + strlen(name) + strlen(source) + 2;
    entry.size = entry.tree_size = (size + 7) & ~(size_t)7;
    char *room = memset(buffer_reserve(out, entry.size), 0, entry.size);
    stpcpy(stpcpy(mempcpy(room, &entry, sizeof entry), name) + 1, source);
    out->length += entry.size;
    return offset;
}

int manifest_save(struct buffer *out, int cache_fd, const char *name, const char *top,
                  uint64_t whole_bytes, uint64_t stack_bytes)
{
    struct manifest_header header = { .whole_bytes = whole_bytes,
                                      .stack_bytes = stack_bytes,
                                      .size = out->length };
    memcpy(header.magic, MAGIC, sizeof header.magic);
    read_boot_id(header.boot);
    snprintf(header.top, sizeof header.top, "%s", top);
    memcpy(out->data, &header, sizeof header);
    return file_write(cache_fd, name, out->data, out->length, 0600);
}

void manifest_settle(int cache_fd)
{
    scoped_manifest manifest = { 0 };
    manifest_load(&manifest, cache_fd, MANIFEST_FILE);
    scoped_fd fd = openat(cache_fd, MANIFEST_FILE, O_WRONLY | O_CLOEXEC);
    if (manifest.header && *manifest.header->boot && syncfs(fd) == 0 &&
        pwrite(fd, "", 1, offsetof(struct manifest_header, boot)) < 0)
        return; /* The next sweep tries again. */
}
