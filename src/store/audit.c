#include "store/audit.h"

#include <sha2.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"

#define REVEALED_MAX (64 * KIB)
#define RESERVE_BYTES (512 * KIB)
#define ENDING_BYTES KIB /* More than an entry gains when its call ends. */
#define SECRET_MIN 4     /* Blanking every "1" would hide the command and no secret. */

json_t *audit_entry(const char *event)
{
    return json_pack("{s:i, s:s, s:s}", "v", AUDIT_VERSION, "time",
                     clock_text(clock_wall_ms()).text, "event", event);
}

static size_t secret_length_at(const char *text, const struct strings *secrets)
{
    size_t longest = 0;
    for (size_t i = 0; i < secrets->count; i++)
        if (*text == *secrets->items[i] && text_starts(text, secrets->items[i]))
            longest = MAX(longest, strlen(secrets->items[i]));
    return longest >= SECRET_MIN ? longest : 0;
}

static struct strings hidden;

void audit_hide(const char *secret)
{
    if (!strings_contain(&hidden, secret))
        strings_add(&hidden, secret);
}

/* `text` is followed by a NUL, and may hold others. They are shown as the symbol for one. */
static json_t *without_secrets(const char *text, size_t size, const struct strings *variables)
{
    scoped_strings secrets = { 0 };
    strings_extend(&secrets, &hidden);
    for (size_t i = 0; i < variables->count; i++) {
        const char *equals = strchr(variables->items[i], '=');
        const char *value = equals ? equals + 1 : getenv(variables->items[i]);
        if (value)
            strings_add(&secrets, value);
    }
    scoped_buffer shown = { 0 };
    for (const char *end = text + size; text < end && shown.length < REVEALED_MAX;) {
        size_t secret = secret_length_at(text, &secrets);
        if (secret)
            buffer_append_text(&shown, "[secret]");
        else if (!*text)
            buffer_append_text(&shown, "\u2400");
        else
            buffer_append(&shown, text, 1);
        text += MAX(secret, 1);
    }
    return json_text(buffer_text(&shown));
}

json_t *audit_without_secrets(const char *text, const struct strings *variables)
{
    return without_secrets(text, strlen(text), variables);
}

void audit_add_text(json_t *entry, const char *name, struct bytes text, bool reveal,
                    const struct strings *variables)
{
    char hash[SHA256_DIGEST_STRING_LENGTH];
    scoped_free char *hash_key = xformat("%s_sha256", name), *size_key = xformat("%s_bytes", name);
    json_put(entry, hash_key, json_string(SHA256Data((const uint8_t *)text.data, text.size, hash)));
    json_put_number(entry, size_key, text.size);
    if (reveal)
        json_put(entry, name, without_secrets(text.data, text.size, variables));
}

char *audit_line(const json_t *entry)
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

int audit_reserve(const char *path, size_t size, struct error *err)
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
