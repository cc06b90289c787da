#include "backend/native/live.h"

#include "backend/native/live_survey.h"
#include "base/disk.h"
#include "base/file.h"
#include "storage/layers/overlay.h"
#include "storage/project/base.h"
#include "storage/project/host.h"
#include <linux/openat2.h>

void live_fini(struct live_folders *live)
{
    strings_fini(&live->folders);
    strings_fini(&live->hidden);
    strings_fini(&live->in_base);
    fd_drop(&live->host_fd);
}

int live_plan(struct live_folders *live, const struct box_spec *spec, const struct strings *masks,
              const struct strings *mounts, struct error *err)
{
    const struct record *record = live->record = spec->record;
    scoped_base_facts base = { 0 }, ancestor = { 0 };
    if (base_facts_load(spec->store, record->base, &base, err) < 0 ||
        base_facts_load(spec->store, record->ancestor, &ancestor, err) < 0)
        return error_result(err);
    strings_extend(&live->in_base, &base.live);
    strings_extend(&base.live, &ancestor.live);
    strings_sort(&base.live);
    scoped_fd project_fd =
        base.live.count ? host_open_project(record->project, &(struct error){ 0 }) : -1;
    for (size_t i = 0; i < base.live.count; i++) {
        const char *folder = base.live.items[i];
        scoped_free char *absolute = path_join(record->project, folder);
        scoped_fd fd = project_open(project_fd, folder, O_RDONLY | O_DIRECTORY);
        if (fd < 0 || path_within_any(folder, &live->folders) ||
            path_within_any(folder, &ancestor.hidden) || paths_any_within(masks, absolute) ||
            path_within_any(absolute, masks) || !disk_holds_plain_files(fd))
            continue;
        if (survey_live_folder(spec, folder, mounts, &live->hidden, err) < 0)
            return error_result(err);
        if (!strings_contain(&live->hidden, folder))
            strings_add(&live->folders, folder);
    }
    survey_save(&live->hidden, spec->dir_fd);
    strings_extend(&live->hidden, &ancestor.hidden);
    strings_sort(&live->hidden);
    if (live->folders.count && idmap_privileged()) {
        live->host_fd = idmap_open_tree(&record->ids, record->project, &(struct error){ 0 });
        live->detached = live->host_fd >= 0;
    }
    return 0;
}

int live_open_source(struct live_folders *live, struct error *err)
{
    const char *path = live->record->project;
    if (live->folders.count && !live->detached &&
        (live->host_fd = file_open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS)) < 0)
        return fail_as(err, REASON_GRANT, errno, "--project %.300s: %m", path);
    return 0;
}

/* The folders that lead to a whiteout cover the host's, so they must look the same. */
static int hide_path(int layer_fd, int host_fd, const char *path)
{
    scoped_strings parts = { 0 };
    strings_split(&parts, path, "/");
    scoped_fd ours = folder_open(layer_fd, ".");
    scoped_fd theirs = openat(host_fd, ".", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < parts.count; i++) {
        struct stat above, folder;
        const char *name = parts.items[i];
        fd_replace(&theirs, openat(theirs, name, O_PATH | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC));
        /* Where the way ends early, as for a file that is gone, hide from there on. */
        bool last = i + 1 == parts.count || theirs < 0 || fstat(theirs, &folder) < 0;
        if (fstat(ours, &above) < 0 ||
            ((last ? overlay_add_whiteout(ours, name)
                   : mkdirat(ours, name, folder.st_mode & ALLPERMS)) < 0 &&
             errno != EEXIST) ||
            futimens(ours, (struct timespec[]){ above.st_atim, above.st_mtim }) < 0)
            return -1;
        if (last)
            break;
        fd_replace(&ours, folder_open(ours, name));
        if (ours < 0 && errno == ENOTDIR)
            break; /* It is hidden already. */
        if (ours < 0 || futimens(ours, (struct timespec[]){ folder.st_atim, folder.st_mtim }) < 0)
            return -1;
    }
    return 0;
}

struct layer_list {
    int *fds;
    size_t count;
};

static void layer_list_fini(struct layer_list *list)
{
    while (list->count)
        close(list->fds[--list->count]);
    free(list->fds);
}

/* These fail as system calls do. */

static int add_layer(struct layer_list *list, int fd)
{
    if (fd < 0)
        return -1;
    list->fds = xrealloc(list->fds, list->count + 1, sizeof fd);
    list->fds[list->count++] = fd;
    return 0;
}

/* 0 if the sandbox has deleted or replaced the folder, so that nothing of the host's shows. */
static int add_own_layers(const struct live_folders *live, const struct project_layers *layers,
                          const char *folder, struct layer_list *list)
{
    bool replaced = false, covered = !strings_contain(&live->in_base, folder);
    scoped_fd upper_fd = overlay_open_folder(layers->upper_fd, folder, &replaced);
    if (upper_fd < 0 && errno != ENOENT)
        return -1;
    for (size_t i = 0; i < layers->count && !replaced && (i < layers->frozen_count || !covered);
         i++) {
        int fd = overlay_open_folder(layers->fds[i], folder,
                                     i < layers->frozen_count ? &replaced : &covered);
        if (add_layer(list, fd) < 0 && errno != ENOENT)
            return -1;
    }
    return !replaced;
}

static int add_host_layers(const struct live_folders *live, const char *folder, int scratch_fd,
                           const char *name, struct layer_list *list)
{
    scoped_free char *layer = xformat("%s-hidden", name);
    if (add_layer(list, folder_make(scratch_fd, layer, 0755)) < 0 ||
        add_layer(list, project_open(live->host_fd, folder, O_PATH | O_DIRECTORY)) < 0)
        return -1;
    for (size_t i = 0; i < live->hidden.count; i++) {
        const char *rest = path_beneath(live->hidden.items[i], folder);
        if (rest && hide_path(list->fds[list->count - 2], list->fds[list->count - 1], rest) < 0)
            return -1;
    }
    return 0;
}

static int make_beneath(int dir_fd, const char *path)
{
    return folder_make_resolved(dir_fd, path, 0755, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

/* 1 if it is mounted at `name`. */
static int mount_folder(const struct live_folders *live, const struct project_layers *layers,
                        const char *folder, const char *name)
{
    scoped(layer_list_fini) struct layer_list list = { 0 };
    int shows = add_own_layers(live, layers, folder, &list);
    if (shows <= 0)
        return shows;
    scoped_fd upper_fd = make_beneath(layers->upper_fd, folder),
              work_fd = folder_make(layers->work_fd, name, 0700);
    scoped_fd target_fd = folder_make(layers->scratch_fd, name, 0755);
    if (upper_fd < 0 || work_fd < 0 || target_fd < 0 ||
        add_host_layers(live, folder, layers->scratch_fd, name, &list) < 0)
        return -1;
    const struct overlay overlay = { list.fds, list.count, upper_fd, work_fd,
                                     live->record->temporary };
    return mount_overlay(&overlay, target_fd) < 0 ? -1 : 1;
}

int live_mount(struct live_folders *live, const struct project_layers *layers, struct error *err)
{
    scoped_strings wanted = live->folders;
    live->folders = (struct strings){ 0 };
    scoped_fd place = live->detached ? mount_point(layers->scratch_fd, "project", true) : -1;
    if (live->detached && (place < 0 || sys_move_mount(live->host_fd, place) < 0))
        return fail(err, errno, "cannot attach it: %m");
    for (size_t i = 0; i < wanted.count; i++) {
        scoped_free char *name = xformat("live-%zu", live->folders.count);
        int mounted = mount_folder(live, layers, wanted.items[i], name);
        if (mounted < 0 && errno == EINVAL)
            return fail(err, ENOTSUP,
                        "'%.300s' has a mount inside, or is on a file system that cannot lie under "
                        "an overlay; --hide it",
                        wanted.items[i]);
        if (mounted < 0)
            return fail(err, errno, "cannot show '%.300s': %m", wanted.items[i]);
        if (mounted)
            strings_add(&live->folders, wanted.items[i]);
    }
    return 0;
}

int live_make_places(const struct live_folders *live, int scratch_fd, int fds[2])
{
    if ((fds[0] = folder_make(scratch_fd, "live-places", 0755)) < 0 ||
        (fds[1] = folder_make(scratch_fd, "live-whiteouts", 0755)) < 0)
        return -1;
    for (size_t i = 0; i < live->folders.count; i++) {
        if (strings_contain(&live->in_base, live->folders.items[i]))
            continue;
        scoped_fd place = make_beneath(fds[0], live->folders.items[i]);
        if (place < 0 || hide_path(fds[1], fds[0], live->folders.items[i]) < 0)
            return -1;
    }
    return 0;
}

int live_attach(const struct live_folders *live, int scratch_fd, int workspace_fd,
                struct error *err)
{
    for (size_t i = 0; i < live->folders.count; i++) {
        scoped_free char *name = xformat("live-%zu", i);
        scoped_fd source_fd = folder_open(scratch_fd, name);
        scoped_fd target_fd =
            project_open(workspace_fd, live->folders.items[i], O_PATH | O_DIRECTORY);
        if (source_fd < 0 || target_fd < 0 || mount_bind_tree(source_fd, target_fd) < 0)
            return fail(err, errno, "cannot show '%.300s': %m", live->folders.items[i]);
    }
    return 0;
}
