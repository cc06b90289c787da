#include "base/file.h"

#include <dirent.h>
#include <limits.h>
#include <linux/limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

int file_read(int dir_fd, const char *path, size_t limit, struct buffer *out)
{
    scoped_fd fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return -1;
    for (size_t total = 0; total <= limit;) {
        ssize_t got = buffer_read(out, fd, MAX(total, 4096));
        if (got <= 0)
            return (int)got;
        total += (size_t)got;
    }
    errno = EFBIG;
    return -1;
}

int file_write(int dir_fd, const char *path, const void *data, size_t size, mode_t mode)
{
    scoped_fd fd =
        openat(dir_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, mode);
    return fd < 0 ? -1 : fd_write_all(fd, data, size);
}

int file_put(int dir_fd, const char *path, const char *text)
{
    scoped_fd fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : fd_write_all(fd, text, strlen(text));
}

int file_replace(int dir_fd, const char *name, const void *data, size_t size, bool durable)
{
    scoped_free char *draft = xformat("%s.new", name);
    scoped_fd fd =
        openat(dir_fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0 || fd_write_all(fd, data, size) < 0 || (durable && fsync(fd) < 0) ||
        renameat(dir_fd, draft, dir_fd, name) < 0)
        return -1;
    return durable ? fsync(dir_fd) : 0;
}

uint64_t text_number_after(const char *text, const char *key, uint64_t missing)
{
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n')
            return strtoull(at + strlen(key), NULL, 10);
    return missing;
}

char *file_read_link(int dir_fd, const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(dir_fd, path, target, sizeof target);
    return length < 0 ? NULL : xstrndup(target, (size_t)length);
}

int file_open_resolved(int dir_fd, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = { .flags = (uint64_t)(flags | O_CLOEXEC), .resolve = resolve };
    if (!resolve) /* Some container runtimes, where the guest also runs, lack openat2. */
        return openat(dir_fd, path, flags | O_CLOEXEC);
    /* EAGAIN means that a rename or mount somewhere raced with a "..", and asks for a retry. */
    for (int tries = 0;; tries++) {
        int fd = (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof how);
        if (fd >= 0 || errno != EAGAIN || tries == 100)
            return fd;
    }
}

int folder_open(int dir_fd, const char *path)
{
    return openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int folder_make(int dir_fd, const char *path, mode_t mode)
{
    return folder_make_resolved(dir_fd, path, mode, 0);
}

int folder_make_resolved(int dir_fd, const char *path, mode_t mode, uint64_t resolve)
{
    int fd = file_open_resolved(dir_fd, path, O_RDONLY | O_DIRECTORY, resolve);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    scoped_free char *parent = NULL, *name = NULL;
    path_split(path, &parent, &name);
    if (text_equal(parent, path))
        return -1;
    scoped_fd parent_fd = folder_make_resolved(dir_fd, parent, mode, resolve);
    if (parent_fd < 0 || (mkdirat(parent_fd, name, mode) < 0 && errno != EEXIST))
        return -1;
    return file_open_resolved(dir_fd, path, O_RDONLY | O_DIRECTORY, resolve);
}

int folder_list(int dir_fd, struct strings *names)
{
    /* A descriptor of its own, since reading moves the position that threads would share. */
    scoped_fd fd = folder_open(dir_fd, ".");
    if (fd < 0)
        return -1;
    _Alignas(struct dirent64) char block[8192];
    for (;;) {
        ssize_t got = getdents64(fd, block, sizeof block);
        if (got <= 0)
            return (int)got;
        for (ssize_t at = 0; at < got;) {
            const struct dirent64 *entry = (const struct dirent64 *)(block + at);
            const char *name = block + at + offsetof(struct dirent64, d_name);
            if (path_is_name(name))
                strings_add(names, name);
            at += entry->d_reclen;
        }
    }
}

/* Security labels are the kernel's to give. */
static void list_attributes(int fd, struct strings *names)
{
    ssize_t size = flistxattr(fd, NULL, 0);
    if (size <= 0)
        return;
    scoped_free char *list = xalloc((size_t)size + 1);
    size = flistxattr(fd, list, (size_t)size);
    for (const char *name = list; name - list < size; name += strlen(name) + 1)
        if (text_starts(name, "system.posix_acl_") || text_starts(name, "user.overlay.overlay.") ||
            (text_starts(name, "user.") && !text_starts(name, "user.overlay.")))
            strings_add(names, name);
}

int folder_copy_attributes(int from_fd, const struct stat *from, int to_fd)
{
    scoped_strings old = { 0 }, names = { 0 };
    list_attributes(to_fd, &old);
    for (size_t i = 0; i < old.count; i++)
        if (fremovexattr(to_fd, old.items[i]) < 0)
            return -1;
    list_attributes(from_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_free char *value = xalloc(XATTR_SIZE_MAX);
        ssize_t size = fgetxattr(from_fd, names.items[i], value, XATTR_SIZE_MAX);
        if (size < 0 || fsetxattr(to_fd, names.items[i], value, (size_t)size, 0) < 0)
            return -1;
    }
    if (fchown(to_fd, from->st_uid, from->st_gid) < 0 ||
        fchmod(to_fd, from->st_mode & ALLPERMS) < 0)
        return -1;
    return futimens(to_fd, (struct timespec[]){ from->st_atim, from->st_mtim });
}
