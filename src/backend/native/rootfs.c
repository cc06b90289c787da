#include "backend/native/rootfs.h"

#include <linux/openat2.h>
#include <sys/socket.h>

#include "backend/native/devices.h"
#include "backend/native/grant_survey.h"
#include "backend/native/workspace.h"
#include "backend/native/writable.h"
#include "base/file.h"
#include "base/tree.h"
#include "confine/mounts.h"
#include "storage/image/host.h"
#include "storage/image/nixos.h"
#include "storage/layers/layers.h"
#include "storage/project/base.h"

struct grant {
    const char *path; /* As the operator wrote it. */
    char *real_path;
    int fd;
    bool detached; /* `fd` is an id-mapped copy that root made for us. */
    bool bound;    /* It is the host's own mount, and not an overlay. */
    bool writable;
};

/* An overlay's lower layers, top first. */
struct lowers {
    struct strings paths; /* From the state directory. */
    int *fds;             /* Opened in the box, where they last only until the exec. */
};

struct rootfs {
    const struct box_spec *spec;
    struct grant *grants;
    size_t grant_count;
    struct strings mounts, masks;
    struct grant_survey credentials;
    struct live_folders live;
    struct lowers root, project;
    size_t project_frozen_count; /* The rest of its layers are the base. */
    int upper_fd, scratch_fd, root_fd, home_fd, package_fd; /* Opened in the box. */
    int offer_fd, collect_fd; /* The two ends for refresh_offer(), or -1. */
};

static void lowers_fini(struct lowers *lowers)
{
    strings_fini(&lowers->paths);
    free(lowers->fds);
}

static int lowers_open(struct lowers *lowers, int state_fd, struct error *err)
{
    lowers->fds = xrealloc(NULL, lowers->paths.count, sizeof(int));
    for (size_t i = 0; i < lowers->paths.count; i++) {
        const char *path = lowers->paths.items[i];
        if ((lowers->fds[i] = openat(state_fd, path, O_PATH | O_NOFOLLOW | O_CLOEXEC)) < 0)
            return fail_as(err, REASON_FILE_ACCESS, errno, "cannot open the layer %s: %m", path);
    }
    return 0;
}

void rootfs_free(struct rootfs *rootfs)
{
    if (!rootfs)
        return;
    for (size_t i = 0; i < rootfs->grant_count; i++) {
        free(rootfs->grants[i].real_path);
        fd_drop(&rootfs->grants[i].fd);
    }
    free(rootfs->grants);
    fd_drop(&rootfs->offer_fd);
    fd_drop(&rootfs->collect_fd);
    lowers_fini(&rootfs->root);
    lowers_fini(&rootfs->project);
    strings_fini(&rootfs->mounts);
    strings_fini(&rootfs->masks);
    grant_survey_fini(&rootfs->credentials);
    live_fini(&rootfs->live);
    free(rootfs);
}

static int fail_grant(const struct grant *grant, struct error *err)
{
    return fail_as(err, REASON_GRANT, err->code, "--%s %.500s: %s",
                   grant->writable ? "write"
                   : grant->bound  ? "watch"
                                   : "read",
                   grant->path, err->text);
}

static int plan_bound(struct rootfs *rootfs, const char *path, bool writable, struct error *err)
{
    struct grant *grant = &rootfs->grants[rootfs->grant_count++];
    *grant = (struct grant){ path, realpath(path, NULL), -1, idmap_privileged(), true, writable };
    if (!grant->real_path)
        return error_set(err, errno, "%m"), fail_grant(grant, err);
    if (grant->detached && (grant->fd = idmap_open_writable_tree(&rootfs->spec->record->ids,
                                                                 grant->real_path, err)) < 0)
        return fail_grant(grant, err);
    return 0;
}

/* A folder comes before what is granted inside it. */
static int compare_grants(const void *one, const void *other)
{
    const struct grant *a = one, *b = other;
    int order = strcmp(a->real_path, b->real_path);
    return order ? order : a->writable - b->writable;
}

static int plan_grant(struct rootfs *rootfs, const char *path, struct error *err)
{
    struct grant *grant = &rootfs->grants[rootfs->grant_count++];
    *grant = (struct grant){ .path = path, .real_path = realpath(path, NULL), .fd = -1 };
    if (!grant->real_path)
        return fail(err, errno, "cannot show %s (--read): %m", path);
    /* Root's sandbox is a stranger to the host, and could not read a private folder otherwise. */
    if (idmap_privileged()) {
        struct error ignored;
        grant->fd = idmap_open_tree(&rootfs->spec->record->ids, grant->real_path, &ignored);
        grant->detached = grant->fd >= 0;
    }
    return 0;
}

static int plan(struct rootfs *rootfs, struct error *err)
{
    const struct box_spec *spec = rootfs->spec;
    const struct record *record = spec->record;
    strings_extend(&rootfs->masks, &record->masks);
    strings_add(&rootfs->masks, spec->store->path); /* It may have moved since then. */
    if (layers_list_frozen(spec, "root", &rootfs->root.paths, err) < 0)
        return error_result(err);
    if ((record->read.count || record->project) && mount_list(&rootfs->mounts) < 0)
        return fail(err, errno, "cannot read the mount table: %m");
    for (size_t i = 0; i < record->read.count; i++)
        if (plan_grant(rootfs, record->read.items[i], err) < 0)
            return error_result(err);
    for (size_t i = 0; i < record->wrap.write.count; i++)
        if (plan_bound(rootfs, record->wrap.write.items[i], true, err) < 0)
            return error_result(err);
    for (size_t i = 0; i < record->wrap.watch.count; i++)
        if (plan_bound(rootfs, record->wrap.watch.items[i], false, err) < 0)
            return error_result(err);
    if (grant_survey_take(&rootfs->credentials, record, &rootfs->masks, err) < 0)
        return error_result(err);
    if (rootfs->grant_count)
        grant_survey_save(&rootfs->credentials, spec->dir_fd);
    if (record->wrap.server &&
        fd_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &rootfs->offer_fd, &rootfs->collect_fd) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    if (record->wrap.server)
        qsort(rootfs->grants, rootfs->grant_count, sizeof *rootfs->grants, compare_grants);
    if (!record->project)
        return 0;
    if (!record->base)
        return fail(err, ENOTSUP, "its project has no base yet");
    if (live_plan(&rootfs->live, spec, &rootfs->masks, &rootfs->mounts, err) < 0)
        return fail_as(err, REASON_GRANT, err->code, "--project %.300s: %s", record->project,
                       err->text);
    if (layers_list_frozen(spec, "project", &rootfs->project.paths, err) < 0)
        return error_result(err);
    rootfs->project_frozen_count = rootfs->project.paths.count;
    return base_list_layers(spec->store, record->base, &rootfs->project.paths, err);
}

struct rootfs *rootfs_plan(const struct box_spec *spec, struct box_report *report,
                           struct error *err)
{
    const struct record *record = spec->record;
    size_t grant_count = record->read.count + record->wrap.write.count + record->wrap.watch.count;
    struct rootfs *rootfs = xalloc(sizeof *rootfs);
    *rootfs = (struct rootfs){ .spec = spec,
                               .live.host_fd = -1,
                               .offer_fd = -1,
                               .collect_fd = -1,
                               .grants = xrealloc(NULL, grant_count, sizeof(struct grant)) };
    report->layered = !image_is_host(record) || record->project || record->snapshot;
    if (plan(rootfs, err) < 0)
        rootfs_free(take(rootfs));
    report->live_folders = rootfs && rootfs->live.folders.count;
    return rootfs;
}

static int open_kept(int state_fd, const char *path, int *fd, struct error *err)
{
    const uint64_t resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
    if (path && (*fd = file_open_resolved(state_fd, path, O_PATH | O_DIRECTORY, resolve)) < 0)
        return fail_as(err, REASON_FILE_ACCESS, errno,
                       "cannot open %.600s in the state directory: %m", path);
    return 0;
}

/* A mount can only be made from descriptors that were opened in its own namespace. */
int rootfs_open_sources(struct rootfs *rootfs, const struct strings *image_layers,
                        struct error *err)
{
    const struct box_spec *spec = rootfs->spec;
    strings_extend(&rootfs->root.paths, image_layers);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail(err, errno, "cannot make the mounts private: %m");
    scoped_fd state_fd = folder_open(AT_FDCWD, spec->store->path);
    scoped_free char *upper = xformat("sandboxes/%s/%s", spec->record->id, spec->record->upper);
    rootfs->upper_fd = openat(state_fd, upper, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (rootfs->upper_fd < 0)
        return fail_as(err, REASON_FILE_ACCESS, errno,
                       "cannot open the sandbox's storage in %.600s: %m", spec->store->path);
    if (lowers_open(&rootfs->root, state_fd, err) < 0 ||
        lowers_open(&rootfs->project, state_fd, err) < 0 ||
        open_kept(state_fd, spec->record->wrap.home, &rootfs->home_fd, err) < 0 ||
        open_kept(state_fd, spec->record->wrap.package, &rootfs->package_fd, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < rootfs->grant_count; i++) {
        struct grant *grant = &rootfs->grants[i];
        if (grant->detached)
            continue;
        if (grant->bound && (grant->fd = writable_open(grant->real_path, err)) < 0)
            return fail_grant(grant, err);
        /* The masks are compared by path, so the path must still have no link in it. */
        if (!grant->bound && (grant->fd = file_open_resolved(AT_FDCWD, grant->real_path, O_PATH,
                                                             RESOLVE_NO_SYMLINKS)) < 0)
            return fail(err, errno, "cannot show %s (--read): %m", grant->path);
    }
    return spec->record->project ? live_open_source(&rootfs->live, err) : 0;
}

static int mount_root(struct rootfs *rootfs, struct error *err)
{
    const struct record *record = rootfs->spec->record;
    scoped_free char *size = xformat("%ju", (uintmax_t)record->limits.disk_bytes);
    /* Any folder will do to mount the scratch space on. What is open beneath it stays usable. */
    rootfs->scratch_fd =
        mount_new(rootfs->upper_fd, "tmpfs", (const char *[]){ "mode", "700", "size", size, NULL },
                  MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    if (rootfs->scratch_fd < 0)
        return fail(err, errno, "cannot mount a tmpfs: %m");
    int storage_fd = record->files_in_memory ? rootfs->scratch_fd : rootfs->upper_fd;
    /* A volatile overlay leaves a mark in its work folder that would refuse the next mount. */
    if (tree_remove(storage_fd, "work", err) < 0)
        return error_result(err);
    scoped_fd upper_fd = folder_make(storage_fd, "root", 0755);
    scoped_fd work_fd = folder_make(storage_fd, "work", 0700);
    scoped_fd target_fd = folder_make(rootfs->scratch_fd, "merged", 0755);
    if (upper_fd < 0 || work_fd < 0 || target_fd < 0)
        return fail(err, errno, "cannot make the sandbox's folders: %m");
    const struct overlay overlay = { rootfs->root.fds, rootfs->root.paths.count, upper_fd, work_fd,
                                     record->temporary };
    if (mount_overlay(&overlay, target_fd) < 0 ||
        (rootfs->root_fd = folder_open(rootfs->scratch_fd, "merged")) < 0)
        return fail(err, errno, "cannot mount the overlay root: %m");
    return 0;
}

static int mount_project(struct rootfs *rootfs, struct error *err)
{
    if (tree_remove(rootfs->upper_fd, "project-work", err) < 0)
        return error_result(err);
    scoped_fd upper_fd = folder_make(rootfs->upper_fd, "project", 0755);
    scoped_fd work_fd = folder_make(rootfs->upper_fd, "project-work", 0700);
    if (upper_fd < 0 || work_fd < 0)
        return fail(err, errno, "cannot make the sandbox's folders: %m");
    const struct project_layers layers = { rootfs->project.fds,
                                           rootfs->project_frozen_count,
                                           rootfs->project.paths.count,
                                           upper_fd,
                                           work_fd,
                                           rootfs->scratch_fd };
    return workspace_mount(&rootfs->live, &layers, rootfs->root_fd, err);
}

static int show_at(const struct rootfs *rootfs, struct show *show, int source_fd,
                   const char *real_path, const char *path, struct error *err)
{
    struct stat source;
    scoped_fd target_fd = -1;
    if (fstat(source_fd, &source) < 0 ||
        (target_fd = mount_point(rootfs->root_fd, path, S_ISDIR(source.st_mode))) < 0)
        return fail(err, errno, "cannot make a place for %s in the sandbox: %m", path);
    return show_path(show, source_fd, real_path, target_fd, err);
}

/* Each entry that the image's layer has a place for. Nix lets no socket into its store. */
static int show_nix_store(const struct rootfs *rootfs, struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd places = folder_open(rootfs->root.fds[rootfs->root.paths.count - 1], &NIX_STORE[1]);
    scoped_fd store = places < 0 ? -1 : folder_open(AT_FDCWD, NIX_STORE);
    folder_list(places, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_free char *path = path_join(NIX_STORE, names.items[i]);
        scoped_fd source = file_open_resolved(store, names.items[i], O_PATH, RESOLVE_NO_SYMLINKS);
        scoped_fd target = file_open_resolved(rootfs->root_fd, path, O_PATH,
                                              RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
        if (source >= 0 && target >= 0 && mount_bind_read_only(source, target) < 0)
            return fail(err, errno, "cannot show %.600s: %m", path);
    }
    return 0;
}

static int show_host_programs(const struct rootfs *rootfs, struct show *show, struct error *err)
{
    scoped_strings masks = { 0 };
    strings_extend(&masks, show->masks);
    host_add_private_folders(&masks);
    struct show programs = *show;
    programs.masks = &masks;
    programs.best_effort = true;
    for (const char *const *folder = host_program_folders; *folder; folder++) {
        scoped_fd fd = folder_open(AT_FDCWD, *folder);
        if (fd >= 0 && show_at(rootfs, &programs, fd, *folder, *folder, err) < 0)
            return error_result(err);
    }
    show->serial = programs.serial;
    return show_nix_store(rootfs, err);
}

/* A link that a wrapped server left in its private home would have its next start mount the grant
 * wherever it liked, such as over the programs that prove its policy. */
static int refuse_planted_link(const struct rootfs *rootfs, const char *path, struct error *err)
{
    const struct wrapping *wrap = &rootfs->spec->record->wrap;
    const char *rest = wrap->home ? path_beneath(path, wrap->home_at) : NULL;
    if (!rest || !*rest)
        return 0;
    scoped_fd fd =
        file_open_resolved(rootfs->home_fd, rest, O_PATH, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (fd >= 0 || errno == ENOENT)
        return 0;
    return fail(err, EPERM,
                "the server has left a link or a file on the way to it in its private home; remove "
                "that from %.300s/%.300s",
                rootfs->spec->store->path, wrap->home);
}

/* Inside a writable grant the way is taken from that grant, and not from the root, where the box
 * may have left links. A read-only part that landed elsewhere would leave the real one open. */
static int open_place(const struct rootfs *rootfs, const struct grant *grant, struct error *err)
{
    struct stat source;
    const struct grant *outer = rootfs->grants;
    while (outer < grant && !(outer->bound && path_beneath(grant->real_path, outer->real_path)))
        outer++;
    int fd = -1;
    if (outer == grant && refuse_planted_link(rootfs, grant->real_path, err) < 0)
        return error_result(err);
    if (outer < grant)
        fd = file_open_resolved(outer->fd, path_beneath(grant->real_path, outer->real_path), O_PATH,
                                RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    else if (fstat(grant->fd, &source) == 0)
        fd = mount_point(rootfs->root_fd, grant->real_path, S_ISDIR(source.st_mode));
    return fd < 0 ? fail(err, errno, "cannot make a place for it in the sandbox: %m") : fd;
}

static int show_grant(const struct rootfs *rootfs, struct show *show, const struct grant *grant,
                      struct error *err)
{
    struct stat source;
    if (grant->detached) {
        scoped_free char *name = xformat("grant-%u", show->serial++);
        scoped_fd place = fstat(grant->fd, &source) < 0
                              ? -1
                              : mount_point(rootfs->scratch_fd, name, S_ISDIR(source.st_mode));
        if (place < 0 || sys_move_mount(grant->fd, place) < 0)
            return fail(err, errno, "cannot attach %s: %m", grant->path);
    }
    scoped_fd target_fd = open_place(rootfs, grant, err);
    if (target_fd < 0 || show_path(show, grant->fd, grant->real_path, target_fd, err) < 0)
        return error_result(err);
    if (rootfs->offer_fd >= 0) {
        fd_replace(&target_fd, open_place(rootfs, grant, err));
        if (fstat(target_fd, &source) == 0 && S_ISDIR(source.st_mode) &&
            refresh_offer(rootfs->offer_fd, target_fd) < 0)
            return fail(err, errno, "cannot keep it current: %m");
    }
    /* A toolchain behind a link knows itself by either path. */
    if (text_equal(grant->path, grant->real_path) || rootfs->spec->record->wrap.server)
        return 0;
    return show_at(rootfs, show, grant->fd, grant->real_path, grant->path, err);
}

/* Wrapped servers */

static int show_bound(const struct rootfs *rootfs, const struct show *show,
                      const struct grant *grant, struct error *err)
{
    struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
    if (!grant->writable && sys_mount_setattr(grant->fd, AT_RECURSIVE, &read_only) < 0)
        return fail(err, errno, "cannot make it read-only: %m");
    scoped_fd target_fd = open_place(rootfs, grant, err);
    if (target_fd < 0 || writable_mount(show, &rootfs->credentials.hidden, grant->fd,
                                        grant->real_path, target_fd, err) < 0)
        return error_result(err);
    /* Or the box could swap a grant inside this one for a link, which its next start would follow.
     */
    for (size_t i = 0; i < rootfs->grant_count; i++) {
        const char *rest = path_beneath(rootfs->grants[i].real_path, grant->real_path);
        if (rest && writable_pin(grant->fd, rest, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* For a grant that was named through a link. It comes last, so that it has all that is mounted
 * inside the grant. Where the link itself is in the box, there is nothing to do. */
static int show_by_given_name(const struct rootfs *rootfs, const struct grant *grant,
                              struct error *err)
{
    struct stat real, given;
    if (refuse_planted_link(rootfs, grant->path, err) < 0)
        return error_result(err);
    scoped_fd real_fd =
        file_open_resolved(rootfs->root_fd, grant->real_path, O_PATH, RESOLVE_IN_ROOT);
    scoped_fd target_fd = -1;
    if (fstat(real_fd, &real) < 0 ||
        (target_fd = mount_point(rootfs->root_fd, grant->path, S_ISDIR(real.st_mode))) < 0 ||
        fstat(target_fd, &given) < 0 ||
        ((real.st_dev != given.st_dev || real.st_ino != given.st_ino) &&
         mount_bind_tree(real_fd, target_fd) < 0))
        return fail(err, errno, "cannot show it by that name: %m");
    return 0;
}

static int mount_kept(const struct rootfs *rootfs, int source_fd, const char *path, bool writable,
                      struct error *err)
{
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                                                 (writable ? 0 : MOUNT_ATTR_RDONLY) };
    scoped_fd target_fd = mount_point(rootfs->root_fd, path, true);
    scoped_fd copy = sys_open_tree(source_fd < 0 ? target_fd : source_fd, "", OPEN_TREE_CLONE);
    if (target_fd < 0 || copy < 0 || sys_mount_setattr(copy, 0, &attributes) < 0 ||
        sys_move_mount(copy, target_fd) < 0)
        return fail(err, errno, "cannot mount %.600s: %m", path);
    return 0;
}

/* The scratch folders become mounts of their own, to stay writable when the root is not. */
static int mount_own_folders(const struct rootfs *rootfs, struct error *err)
{
    const struct wrapping *wrap = &rootfs->spec->record->wrap;
    if (mount_kept(rootfs, -1, "/tmp", true, err) < 0 ||
        mount_kept(rootfs, -1, "/var/tmp", true, err) < 0 ||
        (wrap->home && mount_kept(rootfs, rootfs->home_fd, wrap->home_at, true, err) < 0) ||
        (wrap->package && mount_kept(rootfs, rootfs->package_fd, wrap->package_at, false, err) < 0))
        return error_result(err);
    return 0;
}

/* A write that missed every grant must fail, and not vanish with the sandbox. */
static int seal_root(const struct rootfs *rootfs, struct error *err)
{
    for (const struct grant *grant = rootfs->grants; grant < rootfs->grants + rootfs->grant_count;
         grant++)
        if (!text_equal(grant->path, grant->real_path) &&
            show_by_given_name(rootfs, grant, err) < 0)
            return fail_grant(grant, err);
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY };
    if (sys_mount_setattr(rootfs->root_fd, 0, &attributes) < 0)
        return fail(err, errno, "cannot make the root read-only: %m");
    return 0;
}

int rootfs_enter(struct rootfs *rootfs, int ask_fd, struct error *err)
{
    const struct record *record = rootfs->spec->record;
    if (mount_root(rootfs, err) < 0)
        return error_result(err);
    if (record->project && mount_project(rootfs, err) < 0)
        return fail_as(err, REASON_GRANT, err->code, "--project %.300s: %s", record->project,
                       err->text);
    struct show show = { .scratch_fd = rootfs->scratch_fd,
                         .masks = &rootfs->masks,
                         .mounts = &rootfs->mounts };
    if (image_is_host(record) && show_host_programs(rootfs, &show, err) < 0)
        return error_result(err);
    if (record->wrap.server && mount_own_folders(rootfs, err) < 0)
        return error_result(err);
    scoped_strings read_masks = { 0 };
    strings_extend(&read_masks, &rootfs->masks);
    strings_extend(&read_masks, &rootfs->credentials.hidden);
    for (size_t i = 0; i < rootfs->grant_count; i++) {
        const struct grant *grant = &rootfs->grants[i];
        show.masks = grant->bound ? &rootfs->masks : &read_masks;
        if ((grant->bound ? show_bound(rootfs, &show, grant, err)
                          : show_grant(rootfs, &show, grant, err)) < 0)
            return fail_grant(grant, err);
    }
    if (record->project)
        workspace_show_at_own_path(record, rootfs->root_fd);
    const struct devices_plan devices = { rootfs->root_fd, rootfs->scratch_fd, ask_fd,
                                          &record->limits };
    if (devices_mount(&devices, err) < 0 || (record->wrap.server && seal_root(rootfs, err) < 0))
        return error_result(err);
    if (fchdir(rootfs->root_fd) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail(err, errno, "cannot switch to the sandbox's root: %m");
    return 0;
}

void rootfs_collect(const struct rootfs *rootfs, struct refresh *refresh)
{
    if (rootfs->collect_fd >= 0)
        refresh_collect(refresh, rootfs->collect_fd);
}

const struct strings *rootfs_live_folders(const struct rootfs *rootfs)
{
    return &rootfs->live.folders;
}
