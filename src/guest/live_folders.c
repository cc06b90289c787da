#include "guest/live_folders.h"

#include "base/file.h"
#include "guest/asks.h"
#include "link/protocol.h"

int live_folders_look_at(const struct seccomp_notif *call)
{
    int number = call->data.nr;
    bool plain = number == NOTIFY_RMDIR || number == NOTIFY_PLAIN_RENAME;
    char given[PATH_MAX];
    if (!notify_read_path((pid_t)call->pid, call->data.args[!plain], given))
        return 0;
    scoped_free char *path =
        notify_reach((pid_t)call->pid, plain ? AT_FDCWD : (int)call->data.args[0], given);
    scoped_free char *above = xformat("%s/..", path);
    struct stat folder, parent, workspace;
    if (lstat(path, &folder) < 0 || !S_ISDIR(folder.st_mode) || stat(above, &parent) < 0 ||
        stat(WORKSPACE, &workspace) < 0 || parent.st_dev != workspace.st_dev ||
        folder.st_dev == parent.st_dev)
        return 0;
    if (number != NOTIFY_RMDIR && number != SYS_unlinkat)
        return EXDEV;
    scoped_fd fd = folder_open(AT_FDCWD, path);
    scoped_strings names = { 0 };
    if (folder_list(fd, &names) < 0 || names.count)
        return ENOTEMPTY;
    asks_send((struct ask){ .kind = ASK_UNMOUNT, .number = folder.st_dev },
              &(struct ask_answer){ 0 }, NULL, &(struct error){ 0 });
    return 0;
}
