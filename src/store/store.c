#include "store/store.h"

#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"

#define RUNNING_FILE "running"
#define STOP_NOTE_FILE "stopped"
#define SPARE_FILE "spare"
#define SHARED_FILE "several-owners"
#define EXIT_REASONS "expired" /* Each is a line of text, and then its tenant, if any. */
#define EXIT_REASON_KEPT_MS (30 * DAY_MS)
#define LOCK_PATIENCE_MS (10 * MINUTE_MS)
#define START_TIME_FIELD 22

void store_fini(struct store *store)
{
    free(take(store->path));
    fd_drop(&store->fd);
    fd_drop(&store->sandboxes_fd);
    fd_drop(&store->trash_fd);
}

int store_folder(const struct store *store, const char *name, struct error *err)
{
    int fd = folder_make(store->fd, name, 0700);
    return fd < 0 ? fail(err, ENOTSUP, "cannot use %s/%s: %s", store->path, name, strerror(errno))
                  : fd;
}

int store_open(struct store *store, const char *path, struct error *err)
{
    scoped_store opened = STORE_CLOSED;
    struct stat folder;
    opened.fd = folder_make(AT_FDCWD, path, 0700);
    if (opened.fd < 0 || fstat(opened.fd, &folder) < 0 || !(opened.path = realpath(path, NULL)))
        return fail(err, ENOTSUP, "cannot use the state directory %.600s: %s; set --state-dir",
                    path, strerror(errno));
    /* Whoever can write here decides what the next sandbox is shown. */
    if (folder.st_uid != geteuid() || folder.st_mode & S_IWOTH ||
        (folder.st_mode & S_IWGRP && folder.st_gid != getegid()))
        return fail(err, EPERM,
                    "the state directory %.600s belongs to another user or lets others write; "
                    "make it yours alone, or set --state-dir",
                    path);
    if ((opened.sandboxes_fd = store_folder(&opened, "sandboxes", err)) < 0 ||
        (opened.trash_fd = store_folder(&opened, "trash", err)) < 0)
        return error_result(err);
    *store = opened;
    opened = STORE_CLOSED;
    return 0;
}

/* For the caller to free. Empty if it has none, or its record cannot be read. */
static char *tenant_of(const struct store *store, const char *id)
{
    scoped_record record = { 0 };
    scoped_fd fd = folder_open(store->sandboxes_fd, id);
    bool known = fd >= 0 && record_load(&record, fd, &(struct error){ 0 }) == 0 && record.tenant;
    return xstrdup(known ? record.tenant : "");
}

int store_deny_existence(const char *id, struct error *err)
{
    return fail_as(err, REASON_NO_SANDBOX, ENOENT,
                   "there is no sandbox '%s'; list the sandboxes, or create it", id);
}

int store_deny_id(const char *id, struct error *err)
{
    return fail_as(err, REASON_ID_TAKEN, EEXIST,
                   "the id '%s' is not available; choose another, or leave it out", id);
}

static int explain_absence(const struct store *store, const char *id, const char *tenant,
                           struct error *err)
{
    scoped_buffer file = { 0 };
    scoped_free char *path = xformat(EXIT_REASONS "/%s", id);
    if (file_read(store->fd, path, KIB, &file) == 0) {
        char *owner = buffer_text(&file), *exit_reason = strsep(&owner, "\n");
        if (!tenant || (owner && text_equal(owner, tenant)))
            return fail_as(err, REASON_NO_SANDBOX, ENOENT,
                           "sandbox '%s' %s. Its files are gone; create a new one", id,
                           exit_reason);
    }
    return store_deny_existence(id, err);
}

int store_find_visible(const struct store *store, const char *id, const char *tenant,
                       struct error *err)
{
    if (record_check_id(id, err) < 0)
        return error_result(err);
    scoped_record record = { 0 };
    scoped_fd fd = folder_open(store->sandboxes_fd, id);
    if (fd < 0 && errno != ENOENT)
        return fail(err, errno, "cannot open sandbox '%s': %m", id);
    if (fd >= 0 && (!tenant || (record_load(&record, fd, err) == 0 && record.tenant &&
                                text_equal(record.tenant, tenant))))
        return fd_move(&fd);
    return explain_absence(store, id, tenant, err);
}

int store_find(const struct store *store, const char *id, struct error *err)
{
    return store_find_visible(store, id, NULL, err);
}

size_t store_count_visible(const struct store *store, const char *tenant)
{
    size_t count = 0;
    scoped_strings ids = { 0 };
    folder_list(store->sandboxes_fd, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        scoped_fd fd = store_find_visible(store, ids.items[i], tenant, &(struct error){ 0 });
        count += fd >= 0 && !store_is_spare(fd);
    }
    return count;
}

bool store_holds(const struct store *store, const char *id, int dir_fd)
{
    struct stat held, named;
    return fstat(dir_fd, &held) == 0 &&
           fstatat(store->sandboxes_fd, id, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           held.st_ino == named.st_ino;
}

/* Polls, because a lock cannot be awaited with a deadline. Most waits end in the first steps. */
static bool await(bool (*done)(int fd), int fd, uint64_t timeout_ms, int cancel_fd)
{
    uint64_t deadline_ms = clock_now_ms() + timeout_ms;
    for (useconds_t pause_us = 100; !done(fd); pause_us = MIN(pause_us + pause_us / 4, 20000)) {
        if (clock_now_ms() >= deadline_ms || fd_is_readable(cancel_fd))
            return false;
        usleep(pause_us);
    }
    return true;
}

static bool try_lock(int fd)
{
    return flock(fd, LOCK_EX | LOCK_NB) == 0;
}

int store_await_lock(int fd, uint64_t timeout_ms, int cancel_fd, struct error *err)
{
    if (await(try_lock, fd, timeout_ms, cancel_fd))
        return 0;
    if (fd_is_readable(cancel_fd))
        return fail_cancelled(err);
    return fail(err, EBUSY, "another cubby process is holding it; end that one");
}

int store_lock_visible(const struct store *store, const char *id, const char *tenant, int cancel_fd,
                       struct error *err)
{
    for (;;) {
        scoped_fd fd = store_find_visible(store, id, tenant, err);
        if (fd < 0)
            return fd;
        if (store_await_lock(fd, LOCK_PATIENCE_MS, cancel_fd, err) < 0)
            return fail_context(err, "cannot lock sandbox '%s'", id);
        if (store_holds(store, id, fd))
            return fd_move(&fd);
    }
}

int store_lock(const struct store *store, const char *id, struct error *err)
{
    return store_lock_visible(store, id, NULL, -1, err);
}

int store_draft(const struct store *store, char **name, struct error *err)
{
    /* A sweep may take the folder before we lock it. Then make another. */
    for (;;) {
        scoped_free char *fresh = random_name("", 16);
        struct stat folder;
        if (mkdirat(store->trash_fd, fresh, 0700) < 0)
            return fail(err, errno, "cannot write in the state directory %.600s: %m", store->path);
        scoped_fd fd = folder_open(store->trash_fd, fresh);
        if (fd < 0 && errno != ENOENT)
            return fail(err, errno, "cannot open a folder in %.600s: %m", store->path);
        if (fd >= 0 && flock(fd, LOCK_EX) < 0)
            return fail(err, ENOTSUP, "%.600s cannot lock folders; put --state-dir on a local disk",
                        store->path);
        if (fd >= 0 && fstatat(store->trash_fd, fresh, &folder, 0) == 0) {
            *name = take(fresh);
            return fd_move(&fd);
        }
    }
}

static size_t count_owned(const struct store *store, const struct strings *ids, const char *tenant)
{
    size_t count = 0;
    for (size_t i = 0; i < ids->count; i++) {
        scoped_record record = { 0 };
        scoped_fd fd = folder_open(store->sandboxes_fd, ids->items[i]);
        if (record_load(&record, fd, &(struct error){ 0 }) < 0)
            count += !tenant;
        else
            count +=
                record_is_for(&record, tenant) && (!record.kept_since_ms || store_is_running(fd));
    }
    return count;
}

int store_publish(const struct store *store, const char *draft, const struct record *record,
                  uint64_t max, struct error *err)
{
    scoped_fd all = folder_open(store->sandboxes_fd, ".");
    scoped_strings ids = { 0 };
    if (all < 0 || TEMP_FAILURE_RETRY(flock(all, LOCK_EX)) < 0 || folder_list(all, &ids) < 0)
        return fail(err, errno, "cannot count the sandboxes: %m");
    if (strings_contain(&ids, record->id)) {
        scoped_fd visible = store_find_visible(store, record->id, record->tenant, err);
        if (visible < 0)
            return store_deny_id(record->id, err);
        return fail_as(err, REASON_ID_TAKEN, EEXIST,
                       "sandbox '%s' exists; use it, destroy it, or choose another id", record->id);
    }
    size_t count = ids.count < max ? ids.count : count_owned(store, &ids, record->tenant);
    if (count >= max)
        return fail_as(err, REASON_TOO_MANY_SANDBOXES, EDQUOT,
                       "there are %zu sandboxes, the most allowed (--max-sandboxes); "
                       "destroy one",
                       count);
    if (renameat(store->trash_fd, draft, all, record->id) < 0)
        return fail(err, errno, "cannot add the sandbox: %m");
    flock(all, LOCK_UN);
    scoped_free char *exit_reason = xformat(EXIT_REASONS "/%s", record->id);
    unlinkat(store->fd, exit_reason, 0);
    if (!record->temporary && fsync(all) < 0)
        return fail(err, errno, "cannot write the sandbox to disk: %m");
    return 0;
}

int store_discard(const struct store *store, const char *id, const char *exit_reason,
                  struct error *err)
{
    scoped_fd exit_reasons = exit_reason ? store_folder(store, EXIT_REASONS, err) : -1;
    if (exit_reasons >= 0) {
        scoped_free char *tenant = tenant_of(store, id);
        scoped_free char *text = xformat("%s%s%s", exit_reason, *tenant ? "\n" : "", tenant);
        file_write(exit_reasons, id, text, strlen(text), 0600);
    }
    scoped_free char *name = random_name("", 16);
    if (renameat(store->sandboxes_fd, id, store->trash_fd, name) < 0)
        return fail(err, errno, "cannot remove sandbox '%s': %m", id);
    return 0;
}

void store_forget_old_exit_reasons(const struct store *store)
{
    scoped_fd fd = folder_open(store->fd, EXIT_REASONS);
    scoped_strings ids = { 0 };
    folder_list(fd, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        struct stat file;
        if (fstatat(fd, ids.items[i], &file, 0) == 0 &&
            (uint64_t)file.st_mtime * SECOND_MS + EXIT_REASON_KEPT_MS < clock_wall_ms())
            unlinkat(fd, ids.items[i], 0);
    }
}

int store_mark_shared(const struct store *store, struct error *err)
{
    if (file_write(store->fd, SHARED_FILE, "", 0, 0600) < 0)
        return fail(err, errno, "cannot write in the state directory %.600s: %m", store->path);
    return 0;
}

bool store_is_shared(const struct store *store)
{
    return faccessat(store->fd, SHARED_FILE, F_OK, 0) == 0 || errno != ENOENT;
}

int store_mark_spare(int dir_fd, struct error *err)
{
    if (file_write(dir_fd, SPARE_FILE, "", 0, 0600) < 0)
        return fail(err, errno, "cannot write in the sandbox's folder: %m");
    return 0;
}

bool store_is_spare(int dir_fd)
{
    return faccessat(dir_fd, SPARE_FILE, F_OK, 0) == 0;
}

bool store_claim_spare(int dir_fd)
{
    return unlinkat(dir_fd, SPARE_FILE, 0) == 0;
}

/* An open-file lock, because others can test for one without taking it. */
int store_claim_running(int dir_fd, struct error *err)
{
    scoped_fd fd = openat(dir_fd, RUNNING_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0)
        return fail(err, errno, "cannot take the sandbox's running lock: %m");
    return fd_move(&fd);
}

bool store_is_running(int dir_fd)
{
    struct flock holder = { .l_type = F_WRLCK };
    scoped_fd fd = openat(dir_fd, RUNNING_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0) /* When in doubt, as with no descriptors left, nothing may be cleaned up. */
        return errno != ENOENT;
    return fcntl(fd, F_OFD_GETLK, &holder) < 0 || holder.l_type != F_UNLCK;
}

static bool is_stopped(int dir_fd)
{
    return !store_is_running(dir_fd);
}

bool store_await_stopped(int dir_fd, uint64_t timeout_ms)
{
    return await(is_stopped, dir_fd, timeout_ms, -1);
}

void store_write_stop_note(int dir_fd, uint64_t limit, const char *text)
{
    scoped_free char *line =
        xformat("%ju %ju %s", (uintmax_t)limit, (uintmax_t)clock_wall_ms(), text);
    file_write(dir_fd, STOP_NOTE_FILE, line, strlen(line), 0600);
}

void store_clear_stop_note(int dir_fd)
{
    unlinkat(dir_fd, STOP_NOTE_FILE, 0);
}

bool store_read_stop_note(int dir_fd, struct stop_note *note)
{
    scoped_buffer line = { 0 };
    if (file_read(dir_fd, STOP_NOTE_FILE, 4 * KIB, &line) < 0 || !line.length)
        return false;
    char *next = buffer_text(&line);
    note->limit = strtoull(next, &next, 10);
    note->at_ms = strtoull(next, &next, 10);
    snprintf(note->text, sizeof note->text, "%s", next + strspn(next, " "));
    return true;
}

/* "PID:START_TIME:BOOT_ID" */
static char *token_of(pid_t pid)
{
    scoped_buffer stat = { 0 }, boot = { 0 };
    scoped_free char *path = xformat("/proc/%d/stat", pid);
    if (file_read(AT_FDCWD, path, 4 * KIB, &stat) < 0 ||
        file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &boot) < 0)
        return NULL;
    const char *field = strrchr(buffer_text(&stat), ')');
    for (int number = 2; field && number < START_TIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    return field ? xformat("%d:%llu:%.36s", pid, strtoull(field, NULL, 10), buffer_text(&boot))
                 : NULL;
}

char *creator_token(void)
{
    return token_of(getpid());
}

int creator_open(const char *token)
{
    pid_t pid = (pid_t)strtol(token, NULL, 10);
    scoped_fd fd = (int)syscall(SYS_pidfd_open, pid, 0);
    scoped_free char *current = fd < 0 ? NULL : token_of(pid);
    if (!current || !text_equal(current, token) || fd_wait(fd, POLLIN, 0) != 0)
        return -1;
    return fd_move(&fd);
}
