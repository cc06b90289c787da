#include "backend/native/workspace.h"

#include <linux/openat2.h>

#include "base/file.h"
#include "link/protocol.h"
#include "storage/project/host.h"

int workspace_mount(struct live_folders *live, const struct project_layers *layers, int root_fd,
                    struct error *err)
{
    scoped_free int *fds = xrealloc(NULL, layers->count + 2, sizeof *fds);
    size_t count = 0;
    if (live_mount(live, layers, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < layers->count; i++) {
        if (i == layers->frozen_count && live->folders.count) {
            if (live_make_places(live, layers->scratch_fd, fds + count) < 0)
                return fail(err, errno, "cannot make a layer: %m");
            count += 2;
        }
        fds[count++] = layers->fds[i];
    }
    scoped_fd work_fd = folder_make(layers->work_fd, "workspace", 0700),
              fd = mount_point(root_fd, WORKSPACE, true);
    const struct overlay overlay = { fds, count, layers->upper_fd, work_fd,
                                     live->record->temporary };
    if (work_fd < 0 || fd < 0 || mount_overlay(&overlay, fd) < 0)
        return fail(err, errno, "cannot mount an overlay of it: %m");
    /* Shared, so that a live folder that is removed goes from both paths. */
    fd_replace(&fd, mount_point(root_fd, WORKSPACE, true));
    if (sys_mount_setattr(fd, 0, &(struct mount_attr){ .propagation = MS_SHARED }) < 0)
        return fail(err, errno, "cannot share its mount: %m");
    return live_attach(live, layers->scratch_fd, fd, err);
}

void workspace_show_at_own_path(const struct record *record, int root_fd)
{
    if (!host_path_fits_inside(record))
        return;
    scoped_fd source_fd = mount_point(root_fd, WORKSPACE, true);
    scoped_fd target_fd =
        folder_make_resolved(root_fd, record->project, 0755, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    mount_bind_tree(source_fd, target_fd);
}
