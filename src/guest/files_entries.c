/* All that is known of a file, and the operations that answer with that. */
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/staging.h"
#include "guest/files.h"

#define ATTRIBUTES_BYTES (64 * KIB)

/* Both tables start a line with NAME:PASSWORD:ID. */
static char *name_in(const char *path, struct buffer *table, unsigned id)
{
    scoped_free char *number = xformat(":%u:", id);
    if (!table->data)
        file_read(AT_FDCWD, path, MIB, table);
    for (const char *line = buffer_text(table); *line; line += strspn(line, "\n")) {
        size_t length = strcspn(line, ":\n");
        if (line[length] == ':' && text_starts(strchrnul(line + length + 1, ':'), number))
            return xstrndup(line, length);
        line = strchrnul(line, '\n');
    }
    return xformat("%u", id);
}

static void add_attributes(const char *path, struct buffer *message)
{
    static char names[ATTRIBUTES_BYTES], value[ATTRIBUTES_BYTES];
    ssize_t size = listxattr(path, names, sizeof names), length;
    for (const char *name = names; name < names + MAX(size, 0) && message->length < MIB;
         name += strlen(name) + 1)
        if (text_starts(name, "user.") &&
            (length = getxattr(path, name, value, sizeof value)) >= 0) {
            scoped_free char *both = xformat("%s=%.*s", name, (int)length, value);
            message_add_text(message, FIELD_ATTRIBUTE, both);
        }
}

int files_add_entry(const struct task *task, const char *path, struct buffer *message)
{
    static struct buffer users, groups;
    struct stat own, found;
    if (lstat(path, &own) < 0)
        return -1;
    if (!S_ISLNK(own.st_mode) || stat(path, &found) < 0)
        found = own;
    scoped_free char *target = S_ISLNK(own.st_mode) ? realpath(path, NULL) : NULL;
    if (S_ISLNK(own.st_mode) && !target)
        target = file_read_link(AT_FDCWD, path);
    scoped_free char *owner = name_in(
        "/etc/passwd", &users, task->owns_roots && !own.st_uid ? task->account.uid : own.st_uid);
    scoped_free char *group = name_in(
        "/etc/group", &groups, task->owns_roots && !own.st_gid ? task->account.gid : own.st_gid);
    message_add_text(message, FIELD_PATH, path);
    message_add_number(message, FIELD_MODE, found.st_mode);
    message_add_number(message, FIELD_SIZE, (uint64_t)found.st_size);
    message_add_number(message, FIELD_MODIFIED_MS,
                       (uint64_t)MAX(found.st_mtime, 0) * 1000 +
                           (uint64_t)found.st_mtim.tv_nsec / 1000000);
    message_add_text(message, FIELD_TARGET, target);
    message_add_text(message, FIELD_OWNER, owner);
    message_add_text(message, FIELD_GROUP, group);
    add_attributes(path, message);
    return 0;
}

static int send_entry(struct task *task, const char *path, struct error *err)
{
    scoped_buffer message = { 0 };
    message_begin(&message, FILE_ENTRY);
    if (files_add_entry(task, path, &message) < 0)
        return fail(err, errno == ENOTDIR ? ENOENT : errno, "cannot look at '%.300s': %m", path);
    return wire_send(&task->wire, &message, err);
}

/* A folder that cannot be read is shown as empty. */
static int send_contents(struct task *task, const char *folder, int fd, uint64_t depth,
                         struct error *err)
{
    scoped_strings names = { 0 };
    folder_list(fd, &names);
    strings_sort(&names);
    for (size_t i = 0; i < names.count; i++) {
        if (text_starts(names.items[i], STAGING_PREFIX))
            continue;
        scoped_free char *path =
            xformat("%s/%s", text_equal(folder, "/") ? "" : folder, names.items[i]);
        scoped_fd inner = depth > 1 ? folder_open(fd, names.items[i]) : -1;
        if ((send_entry(task, path, err) < 0 && err->reason == REASON_DISCONNECTED) ||
            (inner >= 0 && send_contents(task, path, inner, depth - 1, err) < 0))
            return error_result(err);
    }
    return 0;
}

int files_describe(struct task *task, struct error *err)
{
    uint64_t depth = message_number(task->request, FIELD_DEPTH);
    if (!depth)
        return send_entry(task, task->path, err);
    scoped_fd fd = open(task->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail(err, errno, "cannot list '%.300s': %m", task->path);
    return send_contents(task, task->path, fd, MIN(depth, PATH_MAX / 2), err);
}

int files_move(struct task *task, struct error *err)
{
    const char *target = message_text(task->request, FIELD_TARGET);
    scoped_free char *parent = NULL, *name = NULL;
    if (!target)
        return fail(err, EINVAL, "the destination is empty");
    path_split(target, &parent, &name);
    if (task_lock(task, err) < 0)
        return error_result(err);
    scoped_fd fd =
        lstat(task->path, &(struct stat){ 0 }) < 0 ? -1 : folder_make(AT_FDCWD, parent, 0755);
    if (fd < 0 || renameat(AT_FDCWD, task->path, fd, name) < 0)
        return fail(err, errno, "cannot move '%.300s' to '%.300s': %m%s", task->path, target,
                    errno == EXDEV ? "; run `mv` instead" : "");
    return send_entry(task, target, err);
}

int files_make_folder(struct task *task, struct error *err)
{
    struct stat found;
    if (stat(task->path, &found) == 0 && S_ISDIR(found.st_mode))
        return fail(err, EEXIST, "the folder '%.300s' exists", task->path);
    scoped_fd fd = folder_make(AT_FDCWD, task->path, 0755);
    if (fd < 0)
        return fail(err, errno == EEXIST ? ENOTDIR : errno, "cannot make the folder '%.300s': %m",
                    task->path);
    return send_entry(task, task->path, err);
}
