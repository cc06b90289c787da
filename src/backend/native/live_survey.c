#include "backend/native/live_survey.h"

#include <ctype.h>
#include <dirent.h>

#include "base/file.h"
#include "link/project.h"
#include "storage/project/hiding.h"
#include "storage/project/tokens.h"
#include "store/json.h"

#define ENTRIES_MAX 2000000
#define HIDDEN_MAX 20000
#define DEPTH_MAX 200
#define EXAMINED_MAX 2000 /* Files other than settings whose contents are read, at each start. */
#define EXAMINED_DEPTH 2
#define SURVEY_FILE "survey.json"

static const struct document_format format = { 1, 64 * MIB, SURVEY_FILE };

struct walk {
    const struct record *record;
    struct strings *hidden;
    struct buffer path;
    size_t entries, examined;
    bool generated; /* A tool has marked the folder as its own. */
};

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
    if (walk->hidden->count == HIDDEN_MAX)
        return fail(err, E2BIG, "more than %d files would be hidden; --hide their folders instead",
                    HIDDEN_MAX);
    strings_add(walk->hidden, buffer_text(&walk->path));
    return 0;
}

static int read_folder(struct walk *walk, int fd, unsigned depth, struct error *err);

/* Near the top, where people put files by hand, and in settings wherever they are. */
static bool has_secret_contents(struct walk *walk, int dir_fd, const struct dirent *entry,
                                unsigned depth)
{
    scoped_buffer bytes = { 0 };
    bool settings =
        walk->generated ? text_equal(entry->d_name, "config") : tokens_is_settings(entry->d_name);
    if (entry->d_type == DT_DIR ||
        (!settings && (depth >= EXAMINED_DEPTH || ++walk->examined > EXAMINED_MAX)))
        return false;
    return project_read_file(dir_fd, entry->d_name, TOKENS_FILE_MAX, &bytes) == 0 &&
           project_hides_contents(walk->record, buffer_text(&walk->path), buffer_bytes(&bytes));
}

static int visit(struct walk *walk, int dir_fd, const struct dirent *entry, unsigned depth,
                 struct error *err)
{
    const char *path = buffer_text(&walk->path);
    if (++walk->entries > ENTRIES_MAX)
        return fail(err, E2BIG,
                    "it has more than %d entries to search for files to hide; --hide its largest "
                    "folders, or give a smaller one",
                    ENTRIES_MAX);
    if (project_hides_entry(walk->record, path, false) ||
        has_secret_contents(walk, dir_fd, entry, depth))
        return hide(walk, dir_fd, entry->d_name, err);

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

int survey_live_folder(const struct record *record, const char *folder,
                       const struct strings *mounts, struct strings *hidden, struct error *err)
{
    scoped_free char *absolute = path_join(record->project, folder);
    /* An overlay would show what lies under a mount, which the walk cannot see. */
    for (size_t i = 0; i < mounts->count; i++)
        if (path_beneath(mounts->items[i], absolute) && !text_equal(mounts->items[i], absolute))
            strings_add(hidden, path_beneath(mounts->items[i], record->project));
    if (!project_may_hide_within(record, folder))
        return 0;
    struct walk walk = { record, hidden };
    buffer_append_text(&walk.path, folder);
    int fd = folder_open(AT_FDCWD, absolute);
    walk.generated = faccessat(fd, "CACHEDIR.TAG", F_OK, 0) == 0;
    int result = fd < 0 ? fail(err, errno, "cannot read '%.300s': %m", folder)
                        : read_folder(&walk, fd, 0, err);
    buffer_fini(&walk.path);
    return result;
}

void survey_save(const struct strings *hidden, int dir_fd)
{
    scoped_json *json = json_pack("{s:o}", "hidden", json_names(hidden));
    document_save(&format, dir_fd, SURVEY_FILE, json, false, &(struct error){ 0 });
}

void survey_load(int dir_fd, struct strings *hidden)
{
    scoped_json *json = NULL;
    document_load(&format, dir_fd, SURVEY_FILE, &json, &(struct error){ 0 });
    json_names_value(json_object_get(json, "hidden"), hidden);
}
