#include "store/audit.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/utf8.h"

#define REVEALED_MAX (64 * KIB)
#define RESERVE_BYTES (512 * KIB)
#define ENDING_BYTES KIB /* More than an entry gains when its call ends. */
#define SECRET_MIN 4     /* Blanking every "1" would hide the command and no secret. */
#define FOLDER "calls"
#define JOURNAL_MAX (512 * MIB)

json_t *audit_entry(const char *event)
{
    return json_pack("{s:i, s:s, s:s}", "v", AUDIT_VERSION, "time",
                     clock_text(clock_wall_ms()).text, "event", event);
}

static struct strings hidden;

void audit_hide(const char *secret)
{
    if (strlen(secret) >= SECRET_MIN && !strings_contain(&hidden, secret))
        strings_add(&hidden, secret);
}

/* A NUL in `text` is shown as the symbol for one. */
static json_t *without_secrets(const char *text, size_t size, const struct strings *variables)
{
    scoped_strings secrets = { 0 };
    strings_extend(&secrets, &hidden);
    for (size_t i = 0; i < variables->count; i++) {
        const char *equals = strchr(variables->items[i], '=');
        const char *value = equals ? equals + 1 : getenv(variables->items[i]);
        if (value && strlen(value) >= SECRET_MIN)
            strings_add(&secrets, value);
    }
    scoped_buffer kept = { 0 }, shown = { 0 };
    text_redact(&kept, (struct bytes){ text, size }, &secrets, REVEALED_MAX);
    for (size_t i = 0; i < kept.length && shown.length < REVEALED_MAX; i++)
        buffer_append_text(&shown, kept.data[i] ? (char[]){ kept.data[i], 0 } : "\u2400");
    return json_text(buffer_text(&shown));
}

json_t *audit_without_secrets(const char *text, const struct strings *variables)
{
    return without_secrets(text, strlen(text), variables);
}

void audit_add_text(json_t *entry, const char *name, struct bytes text, bool reveal,
                    const struct strings *variables)
{
    scoped_free char *hash_key = xformat("%s_sha256", name), *size_key = xformat("%s_bytes", name);
    json_put(entry, hash_key, json_string(sha256_of(text).text));
    json_put_number(entry, size_key, text.size);
    if (reveal)
        json_put(entry, name, without_secrets(text.data, text.size, variables));
}

/* The entry as it stands in the log, with its newline. The caller frees it. */
static char *audit_line(const json_t *entry)
{
    scoped_free char *json = json_dumps(entry, JSON_COMPACT | JSON_REAL_PRECISION(15));
    return xformat("%s\n", json);
}

static int refuse_log(const char *path, struct error *err)
{
    return fail(err, ENOTSUP, "cannot write the audit log %.600s: %s; mend it or set --audit-log",
                path, strerror(errno));
}

static int open_log(const char *path, struct error *err)
{
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    int fd = open(path, flags, 0600);
    if (fd < 0 && errno == ENOENT) {
        scoped_free char *folder = NULL, *name = NULL;
        path_split(path, &folder, &name);
        scoped_fd dir_fd = folder_make(AT_FDCWD, folder, 0700);
        fd = dir_fd < 0 ? -1 : openat(dir_fd, name, flags, 0600);
    }
    return fd < 0 ? refuse_log(path, err) : fd;
}

/* Fails unless the log can be written and has room for an entry of about `size` bytes. It keeps
 * blocks in hand, so that calls are still logged on a disk that has filled. */
static int audit_reserve(const char *path, size_t size, struct error *err)
{
    struct stat log;
    scoped_fd fd = open_log(path, err);
    if (fd < 0)
        return fd;
    if (fstat(fd, &log) < 0 || !S_ISREG(log.st_mode))
        return write(fd, "", 0) < 0 ? refuse_log(path, err) : 0;
    off_t room = log.st_blocks * 512 - log.st_size, needed = (off_t)(size + ENDING_BYTES);
    if (room >= (off_t)RESERVE_BYTES / 2 ||
        fallocate(fd, FALLOC_FL_KEEP_SIZE, log.st_size, RESERVE_BYTES) == 0 || room >= needed ||
        fallocate(fd, FALLOC_FL_KEEP_SIZE, log.st_size, needed) == 0)
        return 0;
    return errno == ENOSPC || errno == EDQUOT ? refuse_log(path, err) : 0;
}

static bool rotate(const char *path)
{
    for (int age = AUDIT_OLD_FILES;; age--) {
        scoped_free char *older = xformat("%s.%d", path, age);
        scoped_free char *newer = xformat("%s.%d", path, age - 1);
        if (age == 1)
            return rename(path, older) == 0;
        rename(newer, older);
    }
}

int audit_write(const char *path, const json_t *entry, struct error *err)
{
    if (!path)
        return 0;
    scoped_free char *line = audit_line(entry);
    for (;;) {
        struct stat held, named;
        scoped_fd fd = open_log(path, err);
        if (fd < 0)
            return fd;
        if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0 || fstat(fd, &held) < 0)
            return fail(err, errno, "cannot lock the audit log %.600s: %m", path);
        /* Another writer may have rotated the file while we waited for its lock. */
        if (stat(path, &named) < 0 || named.st_ino != held.st_ino ||
            ((uint64_t)held.st_size >= AUDIT_ROTATE_BYTES && rotate(path)))
            continue;
        if (S_ISREG(held.st_mode) && held.st_mode & 077)
            fchmod(fd, 0600);
        if (fd_write_all(fd, line, strlen(line)) == 0)
            return 0;
        refuse_log(path, err);
        /* Half a line would spoil the next one too. */
        if (ftruncate(fd, held.st_size) < 0)
            error_append(err, " (its last line may be cut short)");
        return error_result(err);
    }
}

/* A journal is STATE/calls/LOG-RANDOM, where LOG stands for the log's path. Its process holds its
 * lock. It has one entry on each line, up to the first NUL, and is rewritten in place so that it
 * keeps its blocks when the disk fills. */

static struct {
    pthread_mutex_t lock;
    json_t *open;      /* By the entry's address: its line. */
    json_t *unwritten; /* Entries that have ended, and that the log would not take. */
    char *path;
    int fd;
    bool recovered;
} journal = { .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1 };

static char *journal_prefix(const char *log)
{
    return xformat("%.16s-", sha256_of(bytes_of(log)).text);
}

/* An entry with no outcome is of a call whose end nobody saw. */
static int recover_lines(const char *log, const char *text, struct error *err)
{
    scoped_strings lines = { 0 };
    strings_split(&lines, text, "\n");
    for (size_t i = 0; i < lines.count; i++) {
        scoped_json *entry = json_loads(lines.items[i], JSON_ALLOW_NUL, NULL);
        if (!json_is_object(entry))
            continue;
        if (!json_object_get(entry, "outcome"))
            json_put(entry, "outcome", json_string("interrupted"));
        if (audit_write(log, entry, err) < 0)
            return error_result(err);
    }
    return 0;
}

int audit_recover(const struct settings *settings, struct error *err)
{
    if (!settings->audit_log)
        return 0;
    scoped_strings names = { 0 };
    scoped_free char *folder = xformat("%s/" FOLDER, settings->state_dir);
    scoped_free char *prefix = journal_prefix(settings->audit_log);
    scoped_fd dir_fd = folder_open(AT_FDCWD, folder);
    if (dir_fd < 0 || folder_list(dir_fd, &names) < 0)
        return 0;
    for (size_t i = 0; i < names.count; i++) {
        struct stat found;
        scoped_buffer text = { 0 };
        const char *name = names.items[i];
        scoped_fd fd = text_starts(name, prefix) ? openat(dir_fd, name, O_RDWR | O_CLOEXEC) : -1;
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &found) < 0 ||
            !found.st_nlink || file_read(dir_fd, name, JOURNAL_MAX, &text) < 0)
            continue;
        if (recover_lines(settings->audit_log, buffer_text(&text), err) < 0)
            return error_result(err);
        unlinkat(dir_fd, name, 0);
    }
    return 0;
}

static int create_journal(const struct settings *settings)
{
    scoped_free char *folder = xformat("%s/" FOLDER, settings->state_dir);
    scoped_free char *prefix = journal_prefix(settings->audit_log);
    scoped_fd dir_fd = folder_make(AT_FDCWD, folder, 0700);
    while (journal.fd < 0) {
        struct stat made;
        scoped_free char *name = random_name(prefix, 12);
        scoped_fd fd =
            dir_fd < 0 ? -1 : openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0 || fstat(fd, &made) < 0)
            return -1;
        if (!made.st_nlink) /* Before we had the lock, another process took it for abandoned. */
            continue;
        journal.path = xformat("%s/%s", folder, name);
        journal.fd = fd_move(&fd);
    }
    return 0;
}

static bool save_journal(void)
{
    scoped_buffer text = { 0 };
    const char *key;
    size_t index;
    json_t *item;
    json_array_foreach (journal.unwritten, index, item) {
        scoped_free char *line = audit_line(item);
        buffer_append_text(&text, line);
    }
    json_object_foreach (journal.open, key, item)
        buffer_append_text(&text, json_string_value(item));
    buffer_append(&text, "", 1);
    return journal.fd >= 0 && pwrite(journal.fd, text.data, text.length, 0) == (ssize_t)text.length;
}

static void forget(const json_t *entry)
{
    scoped_free char *key = xformat("%p", (const void *)entry);
    json_object_del(journal.open, key);
}

static int catch_up(const struct settings *settings, struct error *err)
{
    if (!journal.recovered && audit_recover(settings, err) < 0)
        return error_result(err);
    journal.recovered = true;
    while (json_array_size(journal.unwritten)) {
        if (audit_write(settings->audit_log, json_array_get(journal.unwritten, 0), err) < 0)
            return error_result(err);
        json_array_remove(journal.unwritten, 0);
        save_journal();
    }
    return 0;
}

static int begin(const struct settings *settings, const json_t *entry, struct error *err)
{
    scoped_free char *key = xformat("%p", (const void *)entry), *line = audit_line(entry);
    if (catch_up(settings, err) < 0 || audit_reserve(settings->audit_log, strlen(line), err) < 0)
        return error_result(err);
    journal.open = journal.open ? journal.open : json_object();
    json_put(journal.open, key, json_string_nocheck(line));
    if ((journal.fd >= 0 || create_journal(settings) == 0) && save_journal())
        return 0;
    /* The disk may be full, and the call may be the one that makes room. The log has its own. */
    forget(entry);
    save_journal();
    scoped_json *started = json_deep_copy(entry);
    json_put(started, "outcome", json_string("started"));
    return audit_write(settings->audit_log, started, err);
}

int audit_begin(const struct settings *settings, const json_t *entry, struct error *err)
{
    if (!settings->audit_log)
        return 0;
    pthread_mutex_lock(&journal.lock);
    int result = begin(settings, entry, err);
    pthread_mutex_unlock(&journal.lock);
    return result;
}

const char *audit_outcome(const struct error *failure)
{
    return !failure ? "ok" : failure->code == ECANCELED ? "cancelled" : error_kind(failure);
}

void audit_end(const struct settings *settings, json_t *entry, const char *outcome,
               uint64_t began_ms)
{
    struct error err;
    json_put(entry, "outcome", json_string(outcome));
    json_put_number(entry, "duration_ms", clock_now_ms() - began_ms);
    if (audit_write(settings->audit_log, entry, &err) < 0) {
        say("%s", err.text);
        pthread_mutex_lock(&journal.lock);
        journal.unwritten = journal.unwritten ? journal.unwritten : json_array();
        json_array_append_new(journal.unwritten, json_deep_copy(entry));
        pthread_mutex_unlock(&journal.lock);
    }
    audit_drop(entry);
}

void audit_drop(const json_t *entry)
{
    pthread_mutex_lock(&journal.lock);
    forget(entry);
    save_journal();
    pthread_mutex_unlock(&journal.lock);
}

void audit_close(void)
{
    pthread_mutex_lock(&journal.lock);
    if (journal.path && !json_object_size(journal.open) && !json_array_size(journal.unwritten))
        unlink(journal.path);
    pthread_mutex_unlock(&journal.lock);
}
