#include "backend/native/packages.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>

#include "backend/native/show.h"
#include "base/file.h"
#include "base/tree.h"
#include "confine/mounts.h"
#include "storage/image/host.h"
#include "storage/layers/layers.h"

#define OTHER_WAY                                                                                  \
    "use an image instead, as with `cubby image pull debian:12` and `--image debian:12`"

bool packages_were_installed(const struct box_spec *spec)
{
    scoped_strings frozen = { 0 };
    scoped_free char *upper = xformat("%s/usr", spec->record->upper);
    return faccessat(spec->dir_fd, upper, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
           (layers_list_frozen(spec, "usr", &frozen, &(struct error){ 0 }) == 0 && frozen.count);
}

static int check_host(const struct record *record, struct error *err)
{
    scoped_strings mounts = { 0 };
    scoped_free char *programs = file_read_link(AT_FDCWD, "/bin");
    if (!image_is_host(record) || record->files_in_memory)
        return fail(err, ENOTSUP, "this sandbox's files cannot lie over the host's /usr");
    /* The overlay would cover such a grant, and show what that hides. */
    for (size_t i = 0; i < record->read.count; i++) {
        scoped_free char *real = path_resolve(record->read.items[i]);
        if (path_beneath(real, "/usr") || path_beneath(record->read.items[i], "/usr"))
            return fail(err, ENOTSUP, "--read %.300s lies in /usr; leave that out, or " OTHER_WAY,
                        real);
    }
    if (access("/var/lib/dpkg/status", R_OK) < 0)
        return fail(err, ENOTSUP, "the host is not Debian or Ubuntu; " OTHER_WAY);
    if (!programs || mount_list(&mounts) < 0 || show_any_beneath(&mounts, "/usr"))
        return fail(err, ENOTSUP,
                    "the host's /bin is not in /usr, or /usr has a mount inside; " OTHER_WAY);
    return 0;
}

/* `lowers` has a place for the mask. Returns the overlay, detached. */
static int assemble(const struct box_spec *spec, int storage_fd, int *lowers, size_t count,
                    struct error *err)
{
    const struct record *record = spec->record;
    scoped_strings masks = { 0 };
    strings_extend(&masks, &record->masks);
    strings_add(&masks, spec->store->path);
    host_add_private_folders(&masks);
    struct show show = { .masks = &masks };
    show.scratch_fd = mount_new(storage_fd, "tmpfs", (const char *[]){ "mode", "700", NULL }, 0);
    if (show.scratch_fd < 0)
        return fail(err, errno, "cannot mount a tmpfs: %m");
    if ((lowers[count - 3] = show_make_mask(&show, "/usr", err)) < 0 ||
        tree_remove(storage_fd, "usr-work", err) < 0)
        return error_result(err);
    scoped_fd upper_fd = folder_make(storage_fd, "usr", 0755);
    scoped_fd work_fd = folder_make(storage_fd, "usr-work", 0700);
    scoped_fd target_fd = folder_make(show.scratch_fd, "merged", 0755);
    const struct overlay overlay = { lowers, count, upper_fd, work_fd, record->temporary };
    int fd = upper_fd < 0 || work_fd < 0 || mount_overlay(&overlay, target_fd) < 0
                 ? -1
                 : sys_open_tree(show.scratch_fd, "merged", OPEN_TREE_CLONE);
    if (fd >= 0)
        return fd;
    error_set(err, errno, "cannot mount an overlay of /usr: %m; " OTHER_WAY);
    unlinkat(storage_fd, "usr", AT_REMOVEDIR);
    return error_result(err);
}

/* A mount is made from descriptors of its own namespace, so this works in a copy of the host's. */
static int mount_in_box(const struct packages_plan *plan, const struct strings *layers,
                        struct error *err)
{
    const struct box_spec *spec = plan->spec;
    scoped_free char *upper = xformat("sandboxes/%s/%s", spec->record->id, spec->record->upper);
    size_t count = layers->count + 2;
    scoped_free int *lowers = xrealloc(NULL, count, sizeof *lowers);
    if (setns(plan->user_fd, CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail(err, errno, "cannot enter the sandbox: %m");
    scoped_fd state_fd = folder_open(AT_FDCWD, spec->store->path);
    scoped_fd storage_fd = openat(state_fd, upper, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    for (size_t i = 0; i < layers->count; i++)
        lowers[i + (i + 1 == layers->count)] =
            openat(state_fd, layers->items[i], O_PATH | O_NOFOLLOW | O_CLOEXEC);
    lowers[count - 1] = folder_open(AT_FDCWD, "/usr");
    scoped_fd own_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    struct statvfs present;
    if (idmap_become_root(err) < 0)
        return error_result(err);
    /* /usr is a mount point, so the sandbox cannot have put anything else under that name. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setns(plan->mounts_fd, CLONE_NEWNS) < 0 ||
        statvfs("/usr", &present) < 0 || setns(own_fd, CLONE_NEWNS) < 0)
        return fail(err, errno, "cannot enter the sandbox: %m");
    if (!(present.f_flag & ST_RDONLY))
        return 0;
    scoped_fd overlay = assemble(spec, storage_fd, lowers, count, err);
    if (overlay < 0)
        return overlay;
    scoped_fd target_fd =
        setns(plan->mounts_fd, CLONE_NEWNS) < 0 ? -1 : folder_open(AT_FDCWD, "/usr");
    if (target_fd < 0 || sys_move_mount(overlay, target_fd) < 0)
        return fail(err, errno, "cannot put the overlay on /usr: %m");
    return 0;
}

int packages_mount(const struct packages_plan *plan, struct error *err)
{
    const struct box_spec *spec = plan->spec;
    scoped_strings layers = { 0 };
    umask(0);
    if (check_host(spec->record, err) < 0 || layers_list_frozen(spec, "usr", &layers, err) < 0 ||
        host_image_add_packages(plan->image, spec->store, &spec->record->ids, &layers, err) < 0)
        return error_result(err);
    return mount_in_box(plan, &layers, err);
}
