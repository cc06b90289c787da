/* The guest's end of a copy. */
#include "guest/files.h"

#include "base/file.h"
#include "link/transfer.h"

static int lock_for_commit(void *task, struct error *err)
{
    return task_lock(task, err);
}

static struct transfer transfer_for(struct task *task)
{
    /* On a temporary sandbox's file system, syncing does nothing and costs nothing. */
    return (struct transfer){ .wire = &task->wire,
                              .max_bytes = message_number(task->request, FIELD_MAX_BYTES),
                              .journal_fd = task->journal_fd,
                              .durable = true,
                              .before_commit = lock_for_commit,
                              .user = task };
}

int files_copy_in(struct task *task, struct error *err)
{
    struct transfer transfer = transfer_for(task);
    const char *file_name = message_text(task->request, FIELD_NAME);
    scoped_free char *parent = NULL, *name = NULL;
    struct stat found;
    if (!*task->path || !file_name)
        return fail(err, EINVAL, "the destination is empty");
    if (task->path[strlen(task->path) - 1] == '/' ||
        (stat(task->path, &found) == 0 && S_ISDIR(found.st_mode))) {
        parent = xstrdup(task->path);
        name = xstrdup(".");
    } else {
        path_split(task->path, &parent, &name);
    }
    scoped_fd dir_fd = folder_make(AT_FDCWD, parent, 0755);
    if (dir_fd < 0)
        return fail(err, errno, "cannot make the folder '%.300s': %m", parent);
    if (transfer_receive(&transfer, dir_fd, name, file_name, err) < 0)
        return error_result(err);
    message_add_number(&task->reply, FIELD_COUNT, transfer.totals.files);
    message_add_number(&task->reply, FIELD_SIZE, transfer.totals.bytes);
    message_add_number(&task->reply, FIELD_SKIPPED, transfer.totals.skipped);
    return 0;
}

int files_copy_out(struct task *task, struct error *err)
{
    struct transfer transfer = transfer_for(task);
    scoped_fd fd = open(task->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail(err, errno == ENXIO ? EINVAL : errno, "%m");
    if (transfer_measure(&transfer, fd, err) < 0)
        return error_result(err);
    /* An error message in the middle of a file would be taken for its bytes, so just hang up. */
    int result = transfer_send(&transfer, fd, err);
    if (transfer.mid_file)
        _exit(1);
    return result;
}
