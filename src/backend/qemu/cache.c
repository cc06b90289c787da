#include "backend/qemu/cache.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/sha256.h"
#include "storage/image/catalog.h"

/* Part of every name, so change it with the way that any of the files is made. */
#define CACHE_FORMAT "1"
#define HASH_LENGTH 24
#define MAKING_PATIENCE_MS (120 * MINUTE_MS)
#define PARTIAL ".partial"
#define UNUSED_MS (14 * DAY_MS)
/* A tool call chooses a machine's size, so it must not be able to add these without end. */
#define BOOTED_MAX 8

void cache_stamp(struct buffer *recipe, const char *path)
{
    struct stat file = { 0 };
    stat(path, &file);
    buffer_printf(recipe, "%s %ju %jd %jd.%ld\n", path, (uintmax_t)file.st_ino,
                  (intmax_t)file.st_size, (intmax_t)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

char *cache_path(const char *prefix, const char *recipe)
{
    scoped_free char *text = xformat(CACHE_FORMAT " %s", recipe);
    struct sha256 hash = sha256_of(bytes_of(text));
    return xformat(CACHE_FOLDER "/%s%.*s", prefix, HASH_LENGTH, hash.text);
}

static bool still_named(int dir_fd, const char *name, int fd)
{
    struct stat held, named;
    return fstat(fd, &held) == 0 && fstatat(dir_fd, name, &named, 0) == 0 &&
           held.st_ino == named.st_ino;
}

static int make(const struct store *store, const char *path, const char *partial, int fd,
                cache_filler *fill, void *user, struct error *err)
{
    if (ftruncate(fd, 0) < 0)
        return fail(err, errno, "cannot write %.600s/%s: %m", store->path, partial);
    if (fill(user, fd, partial, err) < 0)
        return error_result(err);
    /* QEMU's user must be able to read it. The folder keeps everybody else away. */
    if (fchown(fd, geteuid(), getegid()) < 0 || fchmod(fd, 0644) < 0 || fsync(fd) < 0 ||
        renameat(store->fd, partial, store->fd, path) < 0)
        return fail(err, errno, "cannot write %.600s/%s: %m", store->path, path);
    return 0;
}

int cache_provide(const struct store *store, const char *path, cache_filler *fill, void *user,
                  int cancel_fd, struct error *err)
{
    scoped_free char *partial = xformat("%s" PARTIAL, path);
    while (utimensat(store->fd, path, NULL, 0) < 0) {
        if (errno != ENOENT)
            return fail(err, errno, "cannot use %.600s/%s: %m", store->path, path);
        scoped_fd folder = store_folder(store, CACHE_FOLDER, err);
        if (folder < 0)
            return folder;
        scoped_fd fd = openat(store->fd, partial, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0)
            return fail(err, errno, "cannot write %.600s/%s: %m", store->path, partial);
        if (store_await_lock(fd, MAKING_PATIENCE_MS, cancel_fd, err) < 0)
            return fail_context(err, "cannot lock %.600s/%s", store->path, partial);
        int result = 0;
        if (still_named(store->fd, partial, fd)) {
            bool needed = faccessat(store->fd, path, F_OK, 0) < 0;
            result = needed ? make(store, path, partial, fd, fill, user, err) : 0;
            if (!needed || result < 0)
                unlinkat(store->fd, partial, 0);
        }
        flock(fd, LOCK_UN); /* Closing is not enough if another thread has forked. */
        if (result < 0)
            return result;
    }
    return 0;
}

static void remove_if_abandoned(int folder, const char *name)
{
    scoped_fd fd = openat(folder, name, O_RDWR | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && still_named(folder, name, fd))
        unlinkat(folder, name, 0);
}

static bool image_is_gone(const struct store *store, const char *disk_name)
{
    struct error err;
    scoped_manifest manifest = { 0 };
    const char *start = disk_name + strlen(CACHE_DISK);
    scoped_free char *id = xstrndup(start, strcspn(start, "-"));
    scoped_fd lease = catalog_open(store, id, &manifest, &err);
    return lease < 0 && err.code == ENOENT;
}

static size_t count_newer_booted(int folder, const struct strings *names, const struct stat *than)
{
    size_t count = 0;
    struct stat other;
    for (size_t i = 0; i < names->count; i++)
        count += text_starts(names->items[i], CACHE_BOOTED) &&
                 fstatat(folder, names->items[i], &other, 0) == 0 &&
                 other.st_mtime > than->st_mtime;
    return count;
}

static bool is_garbage(const struct store *store, int folder, const struct strings *names,
                       const char *name)
{
    struct stat file;
    if (fstatat(folder, name, &file, 0) < 0)
        return false;
    bool stale = (uint64_t)file.st_mtime * SECOND_MS + UNUSED_MS < clock_wall_ms();
    if (text_starts(name, CACHE_DISK))
        return file.st_nlink == 1 && (stale || image_is_gone(store, name));
    return stale || (text_starts(name, CACHE_BOOTED) &&
                     count_newer_booted(folder, names, &file) >= BOOTED_MAX);
}

void cache_sweep(const struct store *store)
{
    scoped_strings names = { 0 };
    scoped_fd folder = folder_open(store->fd, CACHE_FOLDER);
    if (folder < 0 || folder_list(folder, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++) {
        if (strstr(names.items[i], PARTIAL))
            remove_if_abandoned(folder, names.items[i]);
        else if (is_garbage(store, folder, &names, names.items[i]))
            unlinkat(folder, names.items[i], 0);
    }
}
