#include "backend/native/workspace.h"

#include <ctype.h>
#include <dirent.h>
#include <linux/openat2.h>

#include "base/file.h"
#include "storage/layers/overlay.h"
#include "storage/project/hiding.h"
#include "store/json.h"

#define ENTRIES_MAX 2000000
#define HIDDEN_MAX 20000
#define DEPTH_MAX 200
#define SURVEY_FILE "survey.json"

static const struct document_format format = { 1, 64 * MIB, SURVEY_FILE };

struct walk {
    const struct record *record;
    struct survey *survey;
    struct strings barred; /* From the top of the project. */
    struct buffer path;
    size_t entries;
    bool one_user; /* The sandbox can change only what has our own user and group. */
};

void survey_fini(struct survey *survey)
{
    strings_fini(&survey->hidden);
    free(take(survey->foreign));
}

static void note_owner(struct walk *walk, int dir_fd, const char *name)
{
    const struct idmap *ids = &walk->record->ids;
    struct stat entry;
    if (walk->one_user && !walk->survey->foreign &&
        fstatat(dir_fd, name, &entry, AT_SYMLINK_NOFOLLOW) == 0 &&
        (entry.st_uid != ids->uid || entry.st_gid != ids->gid))
        walk->survey->foreign = xstrdup(walk->path.length ? buffer_text(&walk->path) : ".");
}

bool survey_ignores_case(int dir_fd, const char *name)
{
    struct stat one, other;
    scoped_free char *flipped = xstrdup(name);
    for (unsigned char *at = (unsigned char *)basename(flipped); *at; at++)
        *at = (unsigned char)(islower(*at) ? toupper(*at) : tolower(*at));
    return !text_equal(name, flipped) &&
           fstatat(dir_fd, flipped, &other, AT_SYMLINK_NOFOLLOW) == 0 &&
           fstatat(dir_fd, name, &one, AT_SYMLINK_NOFOLLOW) == 0 && one.st_ino == other.st_ino;
}

static int hide(struct walk *walk, int dir_fd, const char *name, struct error *err)
{
    if (survey_ignores_case(dir_fd, name))
        return fail(err, ENOTSUP,
                    "'%.300s' cannot be hidden, because its file system ignores case; move the "
                    "project to one that does not, move the file out, or --show it",
                    buffer_text(&walk->path));
    if (walk->survey->hidden.count == HIDDEN_MAX)
        return fail(err, E2BIG, "more than %d files would be hidden; --hide their folders instead",
                    HIDDEN_MAX);
    strings_add(&walk->survey->hidden, buffer_text(&walk->path));
    return 0;
}

static int read_folder(struct walk *walk, int fd, unsigned depth, struct error *err);

static int visit(struct walk *walk, int dir_fd, const struct dirent *entry, unsigned depth,
                 struct error *err)
{
    const char *path = buffer_text(&walk->path);
    if (++walk->entries > ENTRIES_MAX)
        return fail(err, E2BIG,
                    "it has more than %d entries to search for files to hide; --hide its largest "
                    "folders, or give a smaller one",
                    ENTRIES_MAX);
    if (strings_contain(&walk->barred, path))
        return 0;
    if (project_hides_entry(walk->record, path))
        return hide(walk, dir_fd, entry->d_name, err);
    if (entry->d_type == DT_DIR || !depth)
        note_owner(walk, dir_fd, entry->d_name);
    if ((entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) ||
        !project_may_hide_within(walk->record, path))
        return 0;
    int fd = depth < DEPTH_MAX ? folder_open(dir_fd, entry->d_name) : -1;
    if (fd >= 0)
        return read_folder(walk, fd, depth + 1, err);
    if (depth == DEPTH_MAX || errno == EACCES)
        return hide(walk, dir_fd, entry->d_name, err);
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return 0;
    return fail(err, errno, "cannot read '%.300s': %m", path);
}

/* Takes `fd`. */
static int read_folder(struct walk *walk, int fd, unsigned depth, struct error *err)
{
    size_t length = walk->path.length;
    DIR *folder = fdopendir(fd);
    if (!folder) {
        fd_drop(&fd);
        return fail(err, errno, "cannot read '%.300s': %m", buffer_text(&walk->path));
    }
    int result = 0;
    while (result == 0) {
        walk->path.length = length;
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry && errno)
            result = fail(err, errno, "cannot read '%.300s': %m", buffer_text(&walk->path));
        if (!entry)
            break;
        if (!path_is_name(entry->d_name))
            continue;
        buffer_append_text(&walk->path, length ? "/" : "");
        buffer_append_text(&walk->path, entry->d_name);
        result = visit(walk, fd, entry, depth, err);
    }
    closedir(folder);
    return result;
}

static bool within_any(const struct strings *folders, const char *path)
{
    for (size_t i = 0; i < folders->count; i++)
        if (path_beneath(path, folders->items[i]))
            return true;
    return false;
}

/* Reads names only, and follows no link. A folder that cannot be read is hidden whole, and so are
 * the `barred` host paths, which need not exist. */
static int survey_project(struct survey *survey, const struct record *record,
                          const struct strings *barred, struct error *err)
{
    struct walk walk = { .record = record, .survey = survey, .one_user = !idmap_privileged() };
    for (size_t i = 0; i < barred->count; i++) {
        const char *rest = path_beneath(barred->items[i], record->project);
        if (rest && *rest)
            strings_add(&walk.barred, rest);
    }
    strings_sort(&walk.barred);
    note_owner(&walk, AT_FDCWD, record->project);
    int fd = folder_open(AT_FDCWD, record->project);
    int result = fd < 0 ? fail(err, errno, "cannot read it: %m") : read_folder(&walk, fd, 0, err);
    for (size_t i = 0; i < walk.barred.count; i++)
        if (!within_any(&survey->hidden, walk.barred.items[i]))
            strings_add(&survey->hidden, walk.barred.items[i]);
    strings_sort(&survey->hidden);
    strings_fini(&walk.barred);
    buffer_fini(&walk.path);
    return result;
}

void survey_save(const struct survey *survey, int dir_fd)
{
    scoped_json *json = json_pack("{s:o}", "hidden", json_names(&survey->hidden));
    json_put(json, "foreign", json_name(survey->foreign));
    document_save(&format, dir_fd, SURVEY_FILE, json, false, &(struct error){ 0 });
}

void survey_load(int dir_fd, struct strings *hidden, char **foreign)
{
    scoped_json *json = NULL;
    document_load(&format, dir_fd, SURVEY_FILE, &json, &(struct error){ 0 });
    json_names_value(json_object_get(json, "hidden"), hidden);
    *foreign = json_name_value(json_object_get(json, "foreign"));
}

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
        /* Where the way ends early, as for a mask that does not exist yet, hide from there on. */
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
        if (hide_path(layer_fd, workspace->fd, hidden->items[i]) < 0)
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
