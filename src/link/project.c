#include "link/project.h"

#include <limits.h>
#include <linux/openat2.h>

#include "base/file.h"

int project_open(int top_fd, const char *path, int flags)
{
    int fd = file_open_resolved(top_fd, *path ? path : ".", flags,
                                RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (fd < 0 && (errno == ELOOP || errno == ENOTDIR))
        errno = ENOENT;
    return fd;
}

static int refuse(int code)
{
    errno = code;
    return -1;
}

int project_list_folder(int folder_fd, struct buffer *out)
{
    scoped_strings names = { 0 };
    if (folder_list(folder_fd, &names) < 0)
        return -1;
    if (names.count > PROJECT_ENTRIES_MAX)
        return refuse(E2BIG);
    for (size_t i = 0; i < names.count; i++) {
        struct stat found;
        if (fstatat(folder_fd, names.items[i], &found, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return -1;
        }
        const struct project_entry entry = project_entry_of(&found);
        buffer_append(out, &entry, sizeof entry);
        buffer_append(out, names.items[i], strlen(names.items[i]) + 1);
    }
    return 0;
}

int project_read_file(int top_fd, const char *path, uint64_t limit, struct buffer *out)
{
    struct stat found;
    scoped_fd fd = project_open(top_fd, path, O_PATH | O_NOFOLLOW);
    if (fd < 0 || fstat(fd, &found) < 0)
        return -1;
    bool symlink = S_ISLNK(found.st_mode);
    if (!symlink && S_ISREG(found.st_mode)) {
        fd_replace(&fd, project_open(top_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
        if (fd < 0 || fstat(fd, &found) < 0)
            return -1;
    }
    if (!symlink && !S_ISREG(found.st_mode))
        return refuse(ENOENT);
    if ((uint64_t)found.st_size > limit)
        return refuse(EFBIG);
    size_t size = symlink ? PATH_MAX : (size_t)found.st_size;
    char *room = buffer_reserve(out, size + 1);
    ssize_t got = symlink ? readlinkat(fd, "", room, size) : fd_read_all(fd, room, size);
    out->length += (size_t)MAX(got, 0);
    return got < 0 ? -1 : 0;
}
