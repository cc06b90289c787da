/* Writing and editing. New contents go under a hidden name first, so a reader sees the old file or
 * the new one and a failure changes nothing. */
#include "guest/files.h"

#include <stdio.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/staging.h"
#include "base/units.h"

#define LINKS_MAX 40
#define EDIT_ATTEMPTS 5
#define WRITERS_WAIT_MS SECOND_MS

struct draft {
    char *path, *name;
    int dir_fd, fd;
    struct staging staging;
};

static void draft_fini(struct draft *draft)
{
    staging_fini(&draft->staging);
    fd_drop(&draft->fd);
    fd_drop(&draft->dir_fd);
    free(draft->path);
    free(draft->name);
}

/* Writing to a link changes the file behind it, as in any editor, even one that is not there yet.
 */
static char *follow_links(const char *path)
{
    char *current = xstrdup(path);
    for (int hops = 0; hops < LINKS_MAX; hops++) {
        scoped_free char *target = file_read_link(AT_FDCWD, current), *parent = NULL, *name = NULL;
        if (!target)
            break;
        path_split(current, &parent, &name);
        free(current);
        current = *target == '/' ? take(target) : xformat("%s/%s", parent, target);
    }
    return current;
}

/* `executable` is 1 or 0 to set or clear the bits, or -1 to leave them. */
static int draft_open(struct draft *draft, const struct task *task, const char *path,
                      int executable, struct error *err)
{
    scoped_free char *real = follow_links(path), *parent = NULL;
    *draft = (struct draft){ .path = xstrdup(path), .dir_fd = -1, .fd = -1 };
    path_split(real, &parent, &draft->name);
    struct stat old = { .st_mode = 0644 };
    bool exists = lstat(real, &old) == 0;
    if (!exists && errno != ENOENT)
        return fail(err, errno, "cannot write '%.300s': %m", path);
    if (S_ISDIR(old.st_mode) || !path_is_name(draft->name) || real[strlen(real) - 1] == '/')
        return fail(err, EISDIR, "'%.300s' names a folder; give the path of a file", path);
    if (exists && !S_ISREG(old.st_mode))
        return fail(err, EINVAL, "'%.300s' is not a regular file; delete it first", path);
    if ((draft->dir_fd = folder_make(AT_FDCWD, parent, 0755)) < 0)
        return fail(err, errno, "cannot make the folder for '%.300s': %m", path);
    staging_init(&draft->staging, task->journal_fd, draft->dir_fd);
    draft->fd = openat(draft->dir_fd, draft->staging.name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    mode_t mode = old.st_mode & 0777;
    if (executable >= 0)
        mode = executable ? mode | (mode & 0444) >> 2 : mode & 0666;
    if (draft->fd < 0 || fchmod(draft->fd, mode) < 0 ||
        (exists && fchown(draft->fd, old.st_uid, old.st_gid) < 0 && errno != EINVAL))
        return fail(err, errno, "cannot write '%.300s': %m", path);
    return 0;
}

static int draft_close(struct draft *draft, struct error *err)
{
    if (fsync(draft->fd) < 0)
        return fail(err, errno, "cannot write '%.300s': %m", draft->path);
    fd_drop(&draft->fd);
    return 0;
}

static int draft_commit(struct draft *draft, struct error *err)
{
    if (renameat(draft->dir_fd, draft->staging.name, draft->dir_fd, draft->name) < 0 ||
        fsync(draft->dir_fd) < 0)
        return fail(err, errno, "cannot write '%.300s': %m", draft->path);
    return 0;
}

struct drafts {
    struct draft *items;
    size_t count;
};

static void drafts_fini(struct drafts *drafts)
{
    for (size_t i = 0; i < drafts->count; i++)
        draft_fini(&drafts->items[i]);
    free(drafts->items);
}

static int set_attributes(const struct draft *draft, const struct message *entry, struct error *err)
{
    scoped_strings all = { 0 };
    message_list(entry, FIELD_ATTRIBUTE, &all);
    for (size_t i = 0; i < all.count; i++) {
        char *value = all.items[i], *name = strsep(&value, "=");
        if (value && fsetxattr(draft->fd, name, value, strlen(value), 0) < 0)
            return fail(err, errno, "cannot give '%.300s' the attribute %.100s: %m", draft->path,
                        name);
    }
    return 0;
}

static int receive_pieces(struct wire *wire, int fd, struct error *err)
{
    for (struct message piece; wire_expect(wire, FILE_DATA, &piece, err) == 0;) {
        struct bytes data = message_bytes(&piece, FIELD_DATA);
        if (!data.size)
            return 0;
        if (fd_write_all(fd, data.data, data.size) < 0)
            return fail(err, errno, "%m");
    }
    return error_result(err);
}

static int receive_draft(struct task *task, struct drafts *drafts, struct error *err)
{
    struct message entry;
    if (wire_expect(&task->wire, FILE_ENTRY, &entry, err) < 0)
        return error_result(err);
    const char *path = message_text(&entry, FIELD_PATH);
    if (!path || !*path)
        return fail(err, EINVAL, "a file has no path");
    uint64_t size = message_number(&entry, FIELD_SIZE);
    int executable =
        message_has(&entry, FIELD_EXECUTABLE) ? message_number(&entry, FIELD_EXECUTABLE) != 0 : -1;
    struct draft *draft = &drafts->items[drafts->count++];
    if (draft_open(draft, task, path, executable, err) < 0 ||
        set_attributes(draft, &entry, err) < 0)
        return error_result(err);
    if ((message_has(&entry, FIELD_SIZE) ? wire_read_to_file(&task->wire, draft->fd, size, err)
                                         : receive_pieces(&task->wire, draft->fd, err)) < 0)
        return fail_context(err, "cannot write '%.300s'", draft->path);
    return draft_close(draft, err);
}

int files_write(struct task *task, struct error *err)
{
    size_t count = message_number(task->request, FIELD_COUNT);
    scoped(drafts_fini) struct drafts drafts = { xrealloc(NULL, count, sizeof(struct draft)), 0 };
    while (drafts.count < count)
        if (receive_draft(task, &drafts, err) < 0)
            return error_result(err);
    if (task_lock(task, err) < 0)
        return error_result(err);
    /* The path of one file may have made a folder where another was to go. */
    for (size_t i = 0; i < count; i++) {
        struct stat now;
        if (stat(drafts.items[i].path, &now) == 0 && S_ISDIR(now.st_mode))
            return fail(err, EISDIR, "'%.300s' is given both as a file and as a folder",
                        drafts.items[i].path);
    }
    for (size_t i = 0; i < count; i++)
        if (draft_commit(&drafts.items[i], err) < 0)
            return error_result(err);
    return 0;
}

static const char *find_from(const struct buffer *file, const char *from, const struct buffer *old)
{
    return memmem(from, file->length - (size_t)(from - file->data), old->data, old->length);
}

static size_t line_of(const struct buffer *file, const char *position)
{
    size_t line = 1;
    for (const char *at = file->data; at < position; at++)
        line += *at == '\n';
    return line;
}

static int check_matches(const struct task *task, const struct buffer *file,
                         const struct buffer *old, struct error *err)
{
    const char *first = find_from(file, file->data, old);
    if (!first)
        return fail(err, ENOENT,
                    "old_text does not occur in '%.300s', and nothing was changed. Read the file "
                    "and copy the text exactly, with its indentation%s",
                    task->path,
                    memmem(file->data, file->length, "\r\n", 2) ? " and its CRLF line ends" : "");
    const char *second = find_from(file, first + 1, old);
    if (second && !message_number(task->request, FIELD_REPLACE_ALL))
        return fail(err, EINVAL,
                    "old_text occurs more than once in '%.300s' (first at lines %zu and %zu), and "
                    "nothing was changed. Include more of the text around it, or set replace_all",
                    task->path, line_of(file, first), line_of(file, second));
    return 0;
}

/* Returns the number of replacements. */
static ssize_t write_replaced(int fd, const struct buffer *file, const struct buffer *old,
                              const struct buffer *new)
{
    scoped_buffer pending = { 0 };
    ssize_t count = 0;
    const char *rest = file->data;
    for (const char *match; (match = find_from(file, rest, old)); count++) {
        buffer_append(&pending, rest, (size_t)(match - rest));
        buffer_append(&pending, new->data, new->length);
        rest = match + old->length;
        if (pending.length < MIB)
            continue;
        if (fd_write_all(fd, pending.data, pending.length) < 0)
            return -1;
        buffer_consume(&pending, pending.length);
    }
    if (fd_write_all(fd, pending.data, pending.length) < 0 ||
        fd_write_all(fd, rest, file->length - (size_t)(rest - file->data)) < 0)
        return -1;
    return count;
}

/* Opens the file and reads past `text`. -1 if it no longer starts with that. */
static int reopen_after(const char *path, const struct buffer *text)
{
    char block[64 * KIB];
    scoped_fd fd = files_open_regular(path, &(struct error){ 0 });
    for (size_t at = 0, size; fd >= 0 && at < text->length; at += size) {
        size = MIN(sizeof block, text->length - at);
        if (fd_read_all(fd, block, size) != (ssize_t)size ||
            memcmp(block, text->data + at, size) != 0)
            return -1;
    }
    return fd < 0 ? -1 : fd_move(&fd);
}

/* Copies from the position of `from` to where its end is now. */
static int copy_appended(int from, int to)
{
    char block[64 * KIB];
    struct stat file;
    if (fstat(from, &file) < 0)
        return -1;
    ssize_t got = 1;
    while (got && lseek(from, 0, SEEK_CUR) < file.st_size)
        if ((got = read(from, block, sizeof block)) < 0 || fd_write_all(to, block, (size_t)got) < 0)
            return -1;
    return 0;
}

/* False if a process keeps the file open for writing, which is when a read lease is refused. */
static bool await_writers(int fd)
{
    uint64_t deadline_ms = clock_now_ms() + WRITERS_WAIT_MS;
    while (fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN) {
        if (clock_now_ms() > deadline_ms)
            return false;
        clock_sleep_ms(1);
    }
    return true;
}

/* Commands take no lock, so what they append to the file, up to and across the rename, is carried
 * over. Returns 1, with nothing changed, if one has rewritten the `text` that the draft came from.
 */
static int commit_edit(struct task *task, struct draft *draft, const struct buffer *text,
                       struct error *err)
{
    if (fsync(draft->fd) < 0 || fcntl(draft->fd, F_SETFL, O_APPEND) < 0)
        return fail(err, errno, "cannot write '%.300s': %m", task->path);
    scoped_fd old_fd = reopen_after(task->path, text);
    if (old_fd < 0)
        return 1;
    if (copy_appended(old_fd, draft->fd) < 0)
        return fail(err, errno, "cannot write '%.300s': %m", task->path);
    if (draft_commit(draft, err) < 0)
        return error_result(err);
    message_add_number(&task->reply, FIELD_HELD_OPEN, !await_writers(old_fd));
    if (copy_appended(old_fd, draft->fd) < 0)
        return fail(err, errno, "'%.300s' was edited, but lacks what was appended meanwhile: %m",
                    task->path);
    return 0;
}

/* Returns as commit_edit() does. */
static int try_edit(struct task *task, const struct buffer *old, const struct buffer *new,
                    struct error *err)
{
    scoped_buffer file = { 0 };
    scoped_fd fd = files_open_regular(task->path, err);
    struct stat found;
    if (fd < 0)
        return fd;
    if (fstat(fd, &found) == 0 && (uint64_t)found.st_size > FILE_EDIT_MAX)
        return fail(err, EFBIG, "'%.300s' is over %s; change it with a command such as sed",
                    task->path, units_size(FILE_EDIT_MAX).text);
    if (file_read(AT_FDCWD, fd_path(fd, NULL).text, FILE_EDIT_MAX, &file) < 0)
        return fail(err, errno, "cannot read '%.300s': %m", task->path);
    if (check_matches(task, &file, old, err) < 0)
        return error_result(err);

    scoped(draft_fini) struct draft draft;
    if (draft_open(&draft, task, task->path, -1, err) < 0)
        return error_result(err);
    ssize_t count = write_replaced(draft.fd, &file, old, new);
    if (count < 0)
        return fail(err, errno, "cannot write '%.300s': %m", task->path);
    int result = commit_edit(task, &draft, &file, err);
    if (result == 0)
        message_add_number(&task->reply, FIELD_COUNT, (uint64_t)count);
    return result;
}

int files_edit(struct task *task, struct error *err)
{
    scoped_buffer old = { 0 }, new = { 0 };
    if (wire_read(&task->wire, &old, message_number(task->request, FIELD_OLD_SIZE), err) < 0 ||
        wire_read(&task->wire, &new, message_number(task->request, FIELD_SIZE), err) < 0)
        return error_result(err);
    if (!old.length)
        return fail(err, EINVAL, "old_text is empty; to create a file, write it instead");
    if (task_lock(task, err) < 0)
        return error_result(err);
    for (int attempt = 0; attempt < EDIT_ATTEMPTS; attempt++) {
        int result = try_edit(task, &old, &new, err);
        if (result <= 0)
            return result;
    }
    return fail(err, EBUSY,
                "a process keeps rewriting '%.300s', so nothing was changed; stop it first",
                task->path);
}
