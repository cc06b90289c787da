#include "storage/project/tool/copy.h"

#include <sys/sendfile.h>

#include "base/clock.h"
#include "base/disk.h"
#include "base/file.h"
#include "link/protocol.h"
#include "storage/layers/overlay.h"

#define STEP_BYTES (32 * MIB)
#define PROGRESS_EVERY_MS 100

static int give_away(const struct copier *copier, int dir_fd, const char *name)
{
    if (copier->ids.uid == geteuid())
        return 0;
    return fchownat(dir_fd, name, (uid_t)copier->ids.uid, (gid_t)copier->ids.gid,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

int copy_make_folder(struct copier *copier, struct copy_folder *folder)
{
    copier->wrote = true;
    if (folder->fd < 0 && copy_make_folder(copier, folder->parent) == 0)
        folder->fd = idmap_make_folder(&copier->ids, folder->parent->fd, folder->name, 0700);
    return folder->fd < 0 ? -1 : 0;
}

void copy_end_folder(struct copy_folder *folder)
{
    if (folder->fd >= 0 && folder->parent) {
        fchmod(folder->fd, (folder->source->st_mode & ACCESSPERMS) | S_IRUSR | S_IXUSR);
        futimens(folder->fd,
                 (struct timespec[]){ folder->source->st_atim, folder->source->st_mtim });
        fd_drop(&folder->fd);
    }
}

/* Fails before the copy takes from the host's reserve. */
static int count(struct copier *copier, int fd, uint64_t bytes)
{
    copier->bytes += bytes;
    if (copier->bytes - copier->checked_bytes >= STEP_BYTES / 4) {
        struct disk_space space = disk_space_of(fd);
        copier->checked_bytes = copier->bytes;
        if (disk_room(&space, copier->bytes) < 0) {
            errno = ENOSPC;
            return -1;
        }
    }
    if (clock_now_ms() - copier->told_ms >= PROGRESS_EVERY_MS) {
        scoped_buffer news = { 0 };
        message_begin(&news, FILE_ENTRY);
        message_add_number(&news, FIELD_OFFSET, copier->bytes);
        if (copier->told_ms)
            wire_send(copier->progress, &news, &(struct error){ 0 });
        copier->told_ms = clock_now_ms();
    }
    return 0;
}

/* The first call shares the blocks where the file system can. The second reaches across them. */
static int copy_bytes(struct copier *copier, int from_fd, int to_fd, const struct stat *source)
{
    bool sparse = source->st_blocks * 512 + (off_t)MIB < source->st_size;
    for (off_t at = 0; at < source->st_size;) {
        if (sparse && ((at = lseek(from_fd, at, SEEK_DATA)) < 0 || lseek(to_fd, at, SEEK_SET) < 0))
            return errno == ENXIO ? ftruncate(to_fd, source->st_size) : -1;
        size_t step = (size_t)MIN(source->st_size - at, (off_t)(sparse ? MIB : STEP_BYTES));
        ssize_t moved = copy_file_range(from_fd, NULL, to_fd, NULL, step, 0);
        if (moved < 0)
            moved = sendfile(to_fd, from_fd, NULL, step);
        if (moved <= 0)
            return (int)moved;
        at += moved;
        if (count(copier, to_fd, (uint64_t)moved) < 0)
            return -1;
    }
    return 0;
}

int copy_file(struct copier *copier, struct copy_folder *folder, const char *name,
              const struct stat *source, int from_fd, struct buffer *bytes)
{
    const struct timespec times[] = { source->st_atim, source->st_mtim };
    if (copy_make_folder(copier, folder) < 0 ||
        count(copier, folder->fd, DISK_ENTRY_BYTES + bytes->length) < 0)
        return -1;
    if (S_ISLNK(source->st_mode))
        return symlinkat(buffer_text(bytes), folder->fd, name) < 0 ||
                       give_away(copier, folder->fd, name) < 0
                   ? -1
                   : utimensat(folder->fd, name, times, AT_SYMLINK_NOFOLLOW);
    scoped_fd fd = openat(folder->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          (source->st_mode & ACCESSPERMS) | S_IRUSR);
    if (fd < 0 || give_away(copier, fd, "") < 0 ||
        (from_fd < 0 ? fd_write_all(fd, bytes->data, bytes->length)
                     : copy_bytes(copier, from_fd, fd, source)) < 0)
        return -1;
    return futimens(fd, times);
}

int copy_whiteout(struct copier *copier, struct copy_folder *folder, const char *name)
{
    return copy_make_folder(copier, folder) < 0 || overlay_add_whiteout(folder->fd, name) < 0
               ? -1
               : give_away(copier, folder->fd, name);
}
