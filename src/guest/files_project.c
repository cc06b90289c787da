/* The guest's end of link/project.h. */
#include "guest/files.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/staging.h"
#include "base/tree.h"
#include "link/project.h"

static int answer(struct task *task, const struct message *question, const char *path,
                  struct error *err)
{
    scoped_buffer reply = { 0 }, bytes = { 0 };
    bool listing = question->type == PROJECT_LIST;
    scoped_fd folder_fd = listing ? project_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY) : -1;
    int result = !listing        ? project_read_file(AT_FDCWD, path,
                                                     message_number(question, FIELD_MAX_BYTES), &bytes)
                 : folder_fd < 0 ? -1
                                 : project_list_folder(folder_fd, &bytes);
    uint64_t code = result < 0 ? (uint64_t)errno : 0;
    message_begin(&reply, MESSAGE_OK);
    message_add_number(&reply, FIELD_CODE, code);
    message_add_number(&reply, FIELD_SIZE, bytes.length);
    buffer_append(&reply, bytes.data, bytes.length);
    return wire_write(&task->wire, reply.data, reply.length, err);
}

static struct project_entry entry_in(const struct message *message, uint8_t tag)
{
    struct project_entry entry = { 0 };
    struct bytes data = message_bytes(message, tag);
    if (data.size == sizeof entry)
        memcpy(&entry, data.data, sizeof entry);
    return entry;
}

/* Where nothing is expected, folders with no file in them make way. */
static bool is_as_expected(int parent_fd, const char *name, const struct project_entry *expected)
{
    struct stat found;
    if (fstatat(parent_fd, name, &found, AT_SYMLINK_NOFOLLOW) < 0)
        return !expected->mode;
    if (!expected->mode)
        return tree_remove_empty(parent_fd, name);
    const struct project_entry entry = project_entry_of(&found);
    return (entry.mode & S_IFMT) == (expected->mode & S_IFMT) && entry.size == expected->size &&
           entry.modified_ns == expected->modified_ns;
}

static void remove_empty_parents(char *path)
{
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        /* Git needs that one even when it is empty. */
        if (text_equal(basename(path), "refs") || rmdir(path) < 0)
            return;
    }
}

/* Takes the bytes that follow even with no folder to put them in. */
static int receive(struct task *task, int dir_fd, const char *name,
                   const struct project_entry *entry, struct error *err)
{
    scoped_buffer target = { 0 };
    if (S_ISLNK(entry->mode)) {
        if (wire_read(&task->wire, &target, MIN(entry->size, PATH_MAX), err) < 0)
            return error_result(err);
        if (dir_fd >= 0 && symlinkat(buffer_text(&target), dir_fd, name) < 0)
            return fail(err, errno, "%m");
    } else {
        scoped_fd fd = dir_fd < 0
                           ? memfd_create("refused", MFD_CLOEXEC)
                           : openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0 || fchmod(fd, entry->mode & ACCESSPERMS) < 0)
            return fail(err, errno, "%m");
        if (wire_read_to_file(&task->wire, fd, entry->size, err) < 0)
            return error_result(err);
    }
    const struct timespec time = { (time_t)(entry->modified_ns / 1000000000),
                                   (long)(entry->modified_ns % 1000000000) };
    if (dir_fd >= 0 && entry->modified_ns)
        utimensat(dir_fd, name, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW);
    return 0;
}

/* 1 if it was done, and 0 if something was in the way. */
static int put(struct task *task, const struct message *order, char *path, struct error *err)
{
    const uint64_t resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
    const struct project_entry entry = entry_in(order, FIELD_DATA);
    const struct project_entry expected = entry_in(order, FIELD_EXPECTED);
    scoped_free char *parent = NULL, *name = NULL;
    path_split(path, &parent, &name);
    scoped_fd parent_fd = entry.mode ? folder_make_resolved(AT_FDCWD, parent, 0755, resolve)
                                     : project_open(AT_FDCWD, parent, O_PATH | O_DIRECTORY);
    if (S_ISDIR(entry.mode)) {
        mkdirat(parent_fd, name, (entry.mode & ACCESSPERMS) | S_IRWXU);
        return 1; /* What is to go in it tells of any obstacle. */
    }
    if (!entry.mode) {
        if (!is_as_expected(parent_fd, name, &expected) || unlinkat(parent_fd, name, 0) < 0)
            return 0;
        remove_empty_parents(path);
        return 1;
    }
    if (parent_fd < 0)
        return receive(task, -1, name, &entry, err);
    scoped_staging staging = { 0 };
    staging_init(&staging, -1, parent_fd);
    if (receive(task, parent_fd, staging.name, &entry, err) < 0)
        return fail_context(err, "cannot write '%.300s'", path);
    return is_as_expected(parent_fd, name, &expected) &&
           renameat(parent_fd, staging.name, parent_fd, name) == 0;
}

int files_serve_project(struct task *task, struct error *err)
{
    scoped_buffer refused = { 0 };
    message_begin(&refused, MESSAGE_OK);
    for (struct message next; wire_receive(&task->wire, &next, err) == 0;) {
        const char *named = message_text(&next, FIELD_PATH);
        scoped_free char *path = xstrdup(named ? named : "");
        int result;
        if (next.type == PROJECT_FLUSH) {
            result = wire_send(&task->wire, &refused, err);
            message_begin(&refused, MESSAGE_OK);
        } else if (next.type != PROJECT_PUT) {
            result = answer(task, &next, path, err);
        } else if ((result = put(task, &next, path, err)) == 0) {
            message_add_text(&refused, FIELD_PATH, path);
        }
        if (result < 0)
            break;
    }
    return error_result(err);
}
