#include "backend/native/show.h"

#include "base/clock.h"
#include "base/disk.h"
#include "base/fd.h"
#include "base/file.h"
#include "confine/mounts.h"
#include "storage/layers/overlay.h"

#define PIECES_MAX 4096
#define PROGRAM_PIECES_MAX 40000 /* WSL 2 has mounts in /usr/lib. The kernel allows 100,000. */
#define EVERY_MS 250

bool show_any_beneath(const struct strings *paths, const char *folder)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *rest = path_beneath(paths->items[i], folder);
        if (rest && *rest)
            return true;
    }
    return false;
}

static bool is_masked(const struct show *show, const char *path, const char *except)
{
    for (size_t i = 0; i < show->masks->count; i++)
        if (path_beneath(path, show->masks->items[i]) &&
            !(except && text_equal(show->masks->items[i], except)))
            return true;
    return false;
}

static int hide_path(int layer_fd, const char *path)
{
    scoped_free char *parent = NULL, *name = NULL;
    path_split(path, &parent, &name);
    scoped_fd parent_fd = folder_make(layer_fd, parent, 0755);
    return parent_fd < 0 || (overlay_add_whiteout(parent_fd, name) < 0 && errno != EEXIST) ? -1 : 0;
}

int show_make_mask(struct show *show, const char *real_path, struct error *err)
{
    scoped_free char *name = xformat("mask-%u", show->serial++);
    scoped_fd layer_fd = folder_make(show->scratch_fd, name, 0755);
    if (layer_fd < 0)
        return fail(err, errno, "cannot make a layer: %m");
    for (size_t i = 0; i < show->masks->count; i++) {
        const char *mask = show->masks->items[i], *rest = path_beneath(mask, real_path);
        if (rest && *rest && !is_masked(show, mask, mask) && hide_path(layer_fd, rest) < 0)
            return fail(err, errno, "cannot hide %s: %m", mask);
    }
    return fd_move(&layer_fd);
}

static int show_entry(struct show *show, int folder_fd, const char *name, const char *path,
                      int copy_fd, struct error *err)
{
    struct stat entry;
    scoped_fd source_fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (source_fd < 0 || fstat(source_fd, &entry) < 0 || is_masked(show, path, NULL) ||
        !disk_holds_plain_files(source_fd))
        return 0;
    if (S_ISLNK(entry.st_mode)) {
        scoped_free char *target = file_read_link(source_fd, "");
        if (!target || symlinkat(target, copy_fd, name) < 0)
            return fail(err, errno, "cannot show the link %s: %m", path);
    }
    if (!S_ISDIR(entry.st_mode) && !S_ISREG(entry.st_mode))
        return 0;
    unsigned most = show->best_effort ? PROGRAM_PIECES_MAX : PIECES_MAX;
    if (++show->pieces > most)
        return fail(err, E2BIG,
                    "%s is among more than %u entries that must be shown one by one, because a "
                    "mount lies beside them or their file system refuses an overlay; %s",
                    path, most, show->best_effort ? "use another image" : "grant a smaller folder");
    scoped_fd target_fd = mount_point(copy_fd, name, S_ISDIR(entry.st_mode));
    if (target_fd < 0)
        return fail(err, errno, "cannot make a place for %s: %m", path);
    return show_path(show, source_fd, path, target_fd, err);
}

static int show_piecewise(struct show *show, int source_fd, const char *real_path, int target_fd,
                          struct error *err)
{
    scoped_strings names = { 0 };
    if (folder_list(source_fd, &names) < 0 && errno != EACCES)
        return fail(err, errno, "cannot read %s: %m", real_path);
    scoped_fd copy_fd = mount_new(target_fd, "tmpfs", (const char *[]){ "mode", "755", NULL },
                                  MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    if (copy_fd < 0)
        return fail(err, errno, "cannot mount a tmpfs for %s: %m", real_path);
    for (size_t i = 0; i < names.count; i++) {
        scoped_free char *path = xformat("%s/%s", real_path, names.items[i]);
        if (show_entry(show, source_fd, names.items[i], path, copy_fd, err) < 0 &&
            (!show->best_effort || err->code == E2BIG))
            return error_result(err);
    }
    if (sys_mount_setattr(copy_fd, 0, &(struct mount_attr){ .attr_set = MOUNT_ATTR_RDONLY }) < 0)
        return fail(err, errno, "cannot make %s read-only: %m", real_path);
    return 0;
}

int show_check(const struct strings *masks, int source_fd, const char *real_path, struct error *err)
{
    struct stat source;
    if (is_masked(&(struct show){ .masks = masks }, real_path, NULL))
        return fail(err, EPERM,
                    "%s holds cubby's own state or settings, or the session's sockets, which no "
                    "sandbox may see",
                    real_path);
    if (fstat(source_fd, &source) < 0 || !disk_holds_plain_files(source_fd) ||
        text_equal(real_path, "/") || !(S_ISDIR(source.st_mode) || S_ISREG(source.st_mode)))
        return fail(err, EPERM, "%s cannot be shown; grant a folder of ordinary files", real_path);
    return 0;
}

int show_path(struct show *show, int source_fd, const char *real_path, int target_fd,
              struct error *err)
{
    struct stat source;
    if (show_check(show->masks, source_fd, real_path, err) < 0)
        return error_result(err);
    if (fstat(source_fd, &source) == 0 && S_ISREG(source.st_mode))
        return mount_bind_read_only(source_fd, target_fd) < 0
                   ? fail(err, errno, "cannot show %s: %m", real_path)
                   : 0;
    if (!show_any_beneath(show->mounts, real_path)) {
        scoped_fd mask_fd = show_make_mask(show, real_path, err);
        if (mask_fd < 0)
            return mask_fd;
        const struct overlay overlay = { (int[]){ mask_fd, source_fd }, 2, -1, -1, false };
        if (mount_overlay(&overlay, target_fd) == 0)
            return 0;
        /* That means a mount inside after all, or a file system that cannot be a layer. */
        if (errno != EINVAL)
            return fail(err, errno, "cannot mount an overlay of %s: %m", real_path);
    }
    return show_piecewise(show, source_fd, real_path, target_fd, err);
}

int refresh_offer(int socket_fd, int mount_fd)
{
    scoped_fd handle = (int)syscall(SYS_fspick, mount_fd, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    return handle < 0 || fd_send(socket_fd, bytes_of("."), &handle, 1) < 0 ? -1 : 0;
}

void refresh_collect(struct refresh *refresh, int socket_fd)
{
    for (int fd = -1; fd_receive(socket_fd, &(char){ 0 }, 1, &fd, 1) > 0 && fd >= 0;) {
        refresh->fds = xrealloc(refresh->fds, refresh->count + 1, sizeof(int));
        refresh->fds[refresh->count++] = fd_move(&fd);
    }
}

void refresh_tick(struct refresh *refresh)
{
    if (!refresh->count || clock_now_ms() - refresh->last_ms < EVERY_MS)
        return;
    refresh->last_ms = clock_now_ms();
    for (size_t i = 0; i < refresh->count; i++)
        if (sys_fsconfig(refresh->fds[i], FSCONFIG_SET_FLAG, "ro", NULL) == 0)
            sys_fsconfig(refresh->fds[i], FSCONFIG_CMD_RECONFIGURE, NULL, NULL);
}

void refresh_fini(struct refresh *refresh)
{
    for (size_t i = 0; i < refresh->count; i++)
        close(refresh->fds[i]);
    free(refresh->fds);
}
