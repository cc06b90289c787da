#include "storage/layers/overlay.h"

#include <stddef.h>
#include <sys/xattr.h>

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
