#include "backend/native/workspace.h"

#include <linux/openat2.h>

#include "backend/native/survey.h"
#include "base/file.h"

struct workspace {
    const struct box_spec *spec;
    struct survey survey;
    int fd;
    bool detached; /* `fd` is an id-mapped copy that root made for us. */
    bool has_mounts;
};

void workspace_free(struct workspace *workspace)
{
    if (!workspace)
        return;
    survey_fini(&workspace->survey);
    fd_drop(&workspace->fd);
    free(workspace);
}

static int plan(struct workspace *workspace, const struct strings *masks,
                const struct strings *mounts, struct error *err)
{
    const struct record *record = workspace->spec->record;
    /* The masks are compared by path, so the path must still have no link in it. */
    scoped_fd fd =
        file_open_resolved(AT_FDCWD, record->project, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (fd < 0)
        return fail(err, errno, "%m; put the folder back where it was");
    if (show_check(masks, fd, record->project, err) < 0)
        return error_result(err);
    /* An overlay would show what lies under a mount, which the survey cannot see. */
    scoped_strings barred = { 0 };
    strings_extend(&barred, masks);
    strings_extend(&barred, mounts);
    workspace->has_mounts = show_any_beneath(mounts, record->project);
    if (survey_project(&workspace->survey, record, &barred, err) < 0)
        return error_result(err);
    survey_save(&workspace->survey, workspace->spec->dir_fd);
    if (idmap_privileged()) {
        workspace->fd = idmap_open_tree(&record->ids, record->project, &(struct error){ 0 });
        workspace->detached = workspace->fd >= 0;
    }
    return 0;
}

struct workspace *workspace_plan(const struct box_spec *spec, const struct strings *masks,
                                 const struct strings *mounts, struct error *err)
{
    struct workspace *workspace = xalloc(sizeof *workspace);
    *workspace = (struct workspace){ .spec = spec, .fd = -1 };
    if (plan(workspace, masks, mounts, err) < 0) {
        error_prefix(err, "--project %.300s", spec->record->project);
        err->reason = REASON_GRANT;
        workspace_free(take(workspace));
    }
    return workspace;
}

int workspace_open_source(struct workspace *workspace, struct error *err)
{
    const char *path = workspace->spec->record->project;
    if (!workspace->detached &&
        (workspace->fd = file_open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS)) < 0)
        return fail_as(err, REASON_GRANT, errno, "--project %.300s: %m", path);
    return 0;
}

/* The folders that lead to a whiteout cover the host's, so they must look the same. */
static int add_whiteout(int layer_fd, int host_fd, const char *path)
{
    scoped_strings parts = { 0 };
    strings_split(&parts, path, "/");
    scoped_fd ours = folder_open(layer_fd, ".");
    scoped_fd theirs = openat(host_fd, ".", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < parts.count; i++) {
        struct stat above, folder;
        const char *name = parts.items[i];
        fd_replace(&theirs, openat(theirs, name, O_PATH | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC));
        /* Where the way ends early, as for a mask that does not exist yet, hide from there on. */
        bool last = i + 1 == parts.count || theirs < 0 || fstat(theirs, &folder) < 0;
        if (fstat(ours, &above) < 0 ||
            ((last ? mknodat(ours, name, S_IFCHR, 0)
                   : mkdirat(ours, name, folder.st_mode & ALLPERMS)) < 0 &&
             errno != EEXIST) ||
            futimens(ours, (struct timespec[]){ above.st_atim, above.st_mtim }) < 0)
            return -1;
        if (last)
            break;
        fd_replace(&ours, folder_open(ours, name));
        if (ours < 0 || futimens(ours, (struct timespec[]){ folder.st_atim, folder.st_mtim }) < 0)
            return -1;
    }
    return 0;
}

static int make_whiteouts(const struct workspace *workspace, int scratch_fd, struct error *err)
{
    const struct strings *hidden = &workspace->survey.hidden;
    scoped_fd layer_fd = folder_make(scratch_fd, "project-hidden", 0755);
    if (layer_fd < 0)
        return fail(err, errno, "cannot make a layer: %m");
    for (size_t i = 0; i < hidden->count; i++)
        if (add_whiteout(layer_fd, workspace->fd, hidden->items[i]) < 0)
            return fail(err, errno, "cannot hide '%.300s': %m", hidden->items[i]);
    return fd_move(&layer_fd);
}

static int refuse_overlay(const struct workspace *workspace, struct error *err)
{
    if (errno != EINVAL)
        return fail(err, errno, "cannot mount an overlay of it: %m");
    return fail(err, ENOTSUP, "%s",
                workspace->has_mounts
                    ? "something is mounted inside it, which an overlay cannot reach over; "
                      "unmount that, or give a folder beside it"
                    : "its file system cannot lie under an overlay; copy it to a local disk");
}

int workspace_mount(const struct workspace *workspace, const struct overlay *written,
                    int scratch_fd, int root_fd, struct error *err)
{
    if (workspace->detached) {
        scoped_fd place = mount_point(scratch_fd, "project", true);
        if (place < 0 || sys_move_mount(workspace->fd, place) < 0)
            return fail(err, errno, "cannot attach it: %m");
    }
    scoped_fd whiteouts_fd = make_whiteouts(workspace, scratch_fd, err);
    if (whiteouts_fd < 0)
        return whiteouts_fd;
    struct overlay overlay = *written;
    scoped_free int *lower_fds = xrealloc(NULL, written->lower_count + 2, sizeof(int));
    for (size_t i = 0; i < written->lower_count; i++)
        lower_fds[i] = written->lower_fds[i];
    int *host_fds = lower_fds + written->lower_count;
    host_fds[0] = whiteouts_fd;
    host_fds[1] = workspace->fd;
    overlay.lower_fds = lower_fds;
    overlay.lower_count += 2;

    /* One lower layer may not lie inside another, as frozen ones do if the state directory is in
     * the project. Behind an overlay of its own, the project is another file system. */
    scoped_fd view_fd = -1;
    if (written->lower_count &&
        path_beneath(workspace->spec->store->path, workspace->spec->record->project)) {
        scoped_fd place = mount_point(scratch_fd, "project-view", true);
        if (place < 0 ||
            mount_overlay(&(struct overlay){ host_fds, 2, -1, -1, false }, place) < 0 ||
            (view_fd = folder_open(scratch_fd, "project-view")) < 0)
            return refuse_overlay(workspace, err);
        host_fds[0] = view_fd;
        overlay.lower_count--;
    }
    scoped_fd target_fd = mount_point(root_fd, "workspace", true);
    if (target_fd < 0)
        return fail(err, errno, "cannot make /workspace: %m");
    return mount_overlay(&overlay, target_fd) < 0 ? refuse_overlay(workspace, err) : 0;
}
