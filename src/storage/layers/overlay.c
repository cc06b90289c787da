#include "storage/layers/overlay.h"

#include <stddef.h>
#include <sys/xattr.h>

#include "base/file.h"

#define OPAQUE "user.overlay.opaque"
#define ORIGIN "user.overlay.origin"

bool overlay_is_whiteout(const struct stat *entry)
{
    return S_ISCHR(entry->st_mode) && entry->st_rdev == 0;
}

bool overlay_is_opaque(int dir_fd)
{
    char value;
    return fgetxattr(dir_fd, OPAQUE, &value, 1) == 1 && value == 'y';
}

int overlay_open_folder(int layer_fd, const char *path, bool *opaque)
{
    scoped_strings steps = { 0 };
    strings_split(&steps, path, "/");
    scoped_fd fd = folder_open(layer_fd, ".");
    for (size_t i = 0; fd >= 0 && i < steps.count; i++) {
        fd_replace(&fd, folder_open(fd, steps.items[i]));
        if (fd < 0 && (errno == ENOTDIR || errno == ELOOP)) {
            *opaque = true;
            errno = ENOENT;
        } else if (fd >= 0 && overlay_is_opaque(fd)) {
            *opaque = true;
        }
    }
    return fd_move(&fd);
}

bool overlay_is_copied_up(int fd)
{
    return fgetxattr(fd, ORIGIN, NULL, 0) >= 0;
}

int overlay_add_whiteout(int dir_fd, const char *name)
{
    return mknodat(dir_fd, name, S_IFCHR, 0);
}

int overlay_make_opaque(int dir_fd)
{
    return fsetxattr(dir_fd, OPAQUE, "y", 1, 0);
}

int overlay_mark_copied_up(int dir_fd)
{
    return fsetxattr(dir_fd, ORIGIN, "", 0, 0);
}
