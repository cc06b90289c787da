#include "front/install/save.h"

#include <stdio.h>

#include "base/file.h"
#include "base/random.h"

int config_save(const char *path, struct bytes text, struct error *err)
{
    scoped_free char *real = realpath(path, NULL), *folder = NULL, *name = NULL;
    scoped_free char *draft = random_name(".cubby-", 12);
    struct stat old = { .st_mode = 0600, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1 };
    if (!real && lstat(path, &(struct stat){ 0 }) == 0)
        return fail(err, ENOENT, "%s is a link to nothing; mend or remove it", path);
    if (real && (stat(real, &old) < 0 || access(real, W_OK) < 0))
        return fail(err, errno, "cannot write %s: %m", path);
    path_split(real ? real : path, &folder, &name);
    scoped_fd dir_fd = folder_make(AT_FDCWD, folder, 0700);
    scoped_fd fd =
        dir_fd < 0 ? -1 : openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, text.data, text.size) == 0 &&
        (fchown(fd, old.st_uid, old.st_gid) == 0 || old.st_uid == geteuid()) &&
        fchmod(fd, old.st_mode & 0777) == 0 && fsync(fd) == 0 &&
        renameat(dir_fd, draft, dir_fd, name) == 0)
        return 0;
    error_set(err, errno, "cannot write %s: %m", path);
    unlinkat(dir_fd, draft, 0);
    return error_result(err);
}
