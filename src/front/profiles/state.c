/* Each lock is on one byte of an empty file, chosen by a hash, so none leaves a file behind. */
#include "front/profiles/state.h"

#include "base/sha256.h"
#include "store/json.h"

#define LOCKS_FILE "profile-locks"
#define RETRY_MS 5

static struct flock byte_for(const char *purpose, const char *name)
{
    scoped_free char *key = xformat("%s %s", purpose, name);
    struct sha256 hash = sha256_of(bytes_of(key));
    hash.text[15] = '\0';
    return (struct flock){ .l_type = F_WRLCK, .l_start = strtoll(hash.text, NULL, 16), .l_len = 1 };
}

static int open_locks(const struct caller *caller, struct error *err)
{
    const struct store *store = context_store(caller->context, err);
    if (!store)
        return error_result(err);
    int fd = openat(store->fd, LOCKS_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? fail(err, errno, "cannot open " LOCKS_FILE " in the state directory: %m") : fd;
}

int named_lock(const struct caller *caller, const char *purpose, const char *name,
               struct error *err)
{
    struct flock byte = byte_for(purpose, name);
    scoped_fd fd = open_locks(caller, err);
    if (fd < 0)
        return fd;
    while (fcntl(fd, F_OFD_SETLK, &byte) < 0) {
        if (errno != EAGAIN)
            return fail(err, errno, "cannot lock " LOCKS_FILE " in the state directory: %m");
        if (fd_pause(RETRY_MS, caller->cancel_fd, err) < 0)
            return error_result(err);
    }
    return fd_move(&fd);
}

bool named_lock_is_held(const struct caller *caller, const char *purpose, const char *name)
{
    struct flock byte = byte_for(purpose, name);
    scoped_fd fd = open_locks(caller, &(struct error){ 0 });
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
}

void named_unlock(int *lock)
{
    /* Closing is not enough while a child that another thread forked still has a copy. */
    if (*lock >= 0)
        fcntl(*lock, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
    fd_drop(lock);
}

static const struct document_format format = { 1, 4 * MIB, "the profile's note" };

int memo_load(int dir_fd, const char *name, struct strings *items, struct error *err)
{
    scoped_json *memo = NULL;
    if (document_load(&format, dir_fd, name, &memo, err) < 0 && !err->reason)
        return error_result(err);
    json_names_value(json_object_get(memo, "items"), items);
    return 0;
}

int memo_save(int dir_fd, const char *name, const struct strings *items, struct error *err)
{
    scoped_json *memo = json_pack("{s:o}", "items", json_names(items));
    return document_save(&format, dir_fd, name, memo, false, err);
}
