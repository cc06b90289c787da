#include "storage/project/host.h"

#include <limits.h>
#include <linux/openat2.h>

int host_open_project(const char *project, struct error *err)
{
    int fd = file_open_resolved(AT_FDCWD, project, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    return fd < 0 ? fail(err, errno, "cannot open the project %.600s: %m", project) : fd;
}

int host_open(int project_fd, const char *path, int flags)
{
    int fd = file_open_resolved(project_fd, *path ? path : ".", flags,
                                RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (fd < 0 && (errno == ELOOP || errno == ENOTDIR))
        errno = ENOENT;
    return fd;
}

static int refuse(const char *path, int code, struct error *err)
{
    return fail(err, code, "cannot read '%.300s' on the host: %m", path);
}

static uint64_t milliseconds(struct statx_timestamp time)
{
    return (uint64_t)MAX(time.tv_sec, 0) * 1000 + time.tv_nsec / 1000000;
}

int host_look(int project_fd, const char *path, struct host_entry *entry, struct error *err)
{
    struct statx found;
    scoped_fd fd = host_open(project_fd, path, O_PATH | O_NOFOLLOW);
    *entry = (struct host_entry){ 0 };
    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &found) < 0)
        return errno == ENOENT ? 0 : refuse(path, errno, err);
    /* The time of the last change of status, which unlike the other one cannot be set back. */
    *entry = (struct host_entry){ found.stx_mode, found.stx_uid, found.stx_gid, found.stx_size,
                                  milliseconds(found.stx_ctime) };
    entry->is_mount = found.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    if (found.stx_mask & STATX_BTIME)
        entry->born_ms = milliseconds(found.stx_btime);
    return 0;
}

int host_read(int project_fd, const char *path, struct version *version, struct buffer *bytes,
              struct error *err)
{
    struct host_entry entry;
    *version = (struct version){ 0 };
    if (host_look(project_fd, path, &entry, err) < 0)
        return error_result(err);
    bool link = S_ISLNK(entry.mode);
    if (!link && !S_ISREG(entry.mode))
        return 0;
    if (entry.size > REVIEW_FILE_MAX)
        return refuse(path, EFBIG, err);
    scoped_fd fd =
        host_open(project_fd, path, link ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return refuse(path, errno, err);
    size_t size = link ? PATH_MAX : entry.size;
    char *room = buffer_reserve(bytes, size + 1);
    ssize_t got = link ? readlinkat(fd, "", room, size) : fd_read_all(fd, room, size);
    if (got < 0)
        return refuse(path, errno, err);
    bytes->length += (size_t)got;
    *version = (struct version){ entry.mode, entry.uid, entry.gid };
    version_measure(version, bytes);
    return 0;
}
