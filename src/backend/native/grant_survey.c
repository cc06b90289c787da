#include "backend/native/grant_survey.h"

#include <dirent.h>

#include "backend/native/live_survey.h"
#include "backend/native/show.h"
#include "base/disk.h"
#include "base/file.h"
#include "storage/project/credentials.h"
#include "storage/project/hiding.h"
#include "store/json.h"

#define LEVELS 3 /* Enough for ~/.config/gh and ~/code/app/.env. */
#define HIDDEN_MAX 2000
/* The search is on the start path. Below the top of a read-only grant it stops after this many
 * entries, of which opening a folder counts as several. */
#define EFFORT_MAX 100000
#define FOLDER_EFFORT 20
#define SURVEY_FILE "grants.json"

static const struct document_format format = { 1, 64 * MIB, SURVEY_FILE };

struct search {
    struct grant_survey *survey;
    const struct strings *grants, *masks; /* Real paths. */
    const char *top;
    size_t effort;
};

void grant_survey_fini(struct grant_survey *survey)
{
    strings_fini(&survey->hidden);
    strings_fini(&survey->unfinished);
}

static bool is_within(const struct strings *folders, const char *path)
{
    for (size_t i = 0; i < folders->count; i++)
        if (path_beneath(path, folders->items[i]))
            return true;
    return false;
}

/* Hides all of `path` but what is granted by name. */
static int hide(struct search *search, const char *path, struct error *err)
{
    struct strings *hidden = &search->survey->hidden;
    struct stat found;
    if (strings_contain(search->grants, path) || is_within(search->masks, path) ||
        is_within(hidden, path) || lstat(path, &found) < 0 || S_ISLNK(found.st_mode))
        return 0;
    if (show_any_beneath(search->grants, path)) {
        scoped_strings names = { 0 };
        scoped_fd fd = folder_open(AT_FDCWD, path);
        if (fd < 0 || folder_list(fd, &names) < 0)
            return fail(err, errno, "cannot search %.600s for credentials: %m", path);
        for (size_t i = 0; i < names.count; i++) {
            scoped_free char *inner = xformat("%s/%s", path, names.items[i]);
            if (hide(search, inner, err) < 0)
                return error_result(err);
        }
        return 0;
    }
    if (survey_ignores_case(AT_FDCWD, path))
        return fail(err, ENOTSUP,
                    "%.600s may hold credentials and cannot be hidden, because its file system "
                    "ignores case; move it, or grant it by name as well",
                    path);
    if (hidden->count == HIDDEN_MAX)
        return fail(err, E2BIG,
                    "%.600s has more than %d files that may hold credentials; grant only the "
                    "folders that are needed",
                    search->top, HIDDEN_MAX);
    strings_add(hidden, path);
    return 0;
}

/* For a link, such as a dotfile manager makes, it is the target that must go. */
static int hide_credential(struct search *search, const char *path, struct error *err)
{
    scoped_free char *real = realpath(path, NULL);
    return real && is_within(search->grants, real) ? hide(search, real, err) : 0;
}

static void folder_close(DIR **folder)
{
    if (*folder)
        closedir(*folder);
}

static int pass_over(struct search *search, const char *path, struct error *err)
{
    struct stat found;
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return 0;
    if (errno != EACCES)
        return fail(err, errno, "cannot search %.600s for credentials: %m", path);
    /* The sandbox can open names in it, or as its owner's root list it. */
    bool reachable =
        access(path, X_OK) == 0 || (stat(path, &found) == 0 && found.st_uid == geteuid());
    return reachable ? hide(search, path, err) : 0;
}

/* Adds to `inner` what may be folders to search next. Returns 1 if it stopped at `effort_max`. */
static int search_folder(struct search *search, const char *path, size_t effort_max,
                         struct strings *inner, struct error *err)
{
    scoped_fd fd = folder_open(AT_FDCWD, path);
    if (fd < 0)
        return pass_over(search, path, err);
    if (!disk_holds_plain_files(fd))
        return 0;
    scoped(folder_close) DIR *folder = fdopendir(fd);
    if (!folder)
        return pass_over(search, path, err);
    fd_move(&fd);
    search->effort += FOLDER_EFFORT;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (++search->effort > effort_max)
            return 1;
        if (!path_is_name(entry->d_name))
            continue;
        scoped_free char *found = xformat("%s/%s", path, entry->d_name);
        if (credential_at(found)) {
            if (hide_credential(search, found, err) < 0)
                return error_result(err);
        } else if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
                   !project_is_bulk_folder(found) && !strings_contain(search->grants, found) &&
                   !is_within(search->masks, found)) {
            strings_adopt(inner, take(found));
        }
    }
    return 0;
}

/* Level by level, so that what a limit leaves out is the deepest. */
static int search_grant(struct search *search, size_t effort_max, struct error *err)
{
    scoped_strings folders = { 0 };
    strings_add(&folders, search->top);
    for (int level = 0; level < LEVELS; level++) {
        scoped_strings current = folders;
        folders = (struct strings){ 0 };
        for (size_t i = 0; i < current.count; i++) {
            int result = search_folder(search, current.items[i], level ? effort_max : SIZE_MAX,
                                       &folders, err);
            if (result > 0)
                strings_add(&search->survey->unfinished, search->top);
            if (result)
                return MIN(result, 0);
        }
    }
    return 0;
}

int grant_survey_take(struct grant_survey *survey, const struct record *record,
                      const struct strings *masks, struct error *err)
{
    scoped_strings given = { 0 }, grants = { 0 };
    strings_extend(&given, &record->read);
    strings_extend(&given, &record->wrap.write);
    strings_extend(&given, &record->wrap.watch);
    for (size_t i = 0; i < given.count; i++)
        strings_adopt(&grants, path_resolve(given.items[i]));
    for (size_t i = 0; i < grants.count; i++) {
        struct search search = { survey, &grants, masks, grants.items[i], 0 };
        if (credential_holds(given.items[i]) || credential_holds(search.top) ||
            project_is_bulk_folder(search.top))
            continue;
        /* A server could fill a writable grant to put a file out of the next search's reach. */
        if (search_grant(&search, i < record->read.count ? EFFORT_MAX : SIZE_MAX, err) < 0)
            return error_result(err);
    }
    strings_sort(&survey->hidden);
    return 0;
}

void grant_survey_save(const struct grant_survey *survey, int dir_fd)
{
    if (!survey->hidden.count && !survey->unfinished.count) {
        unlinkat(dir_fd, SURVEY_FILE, 0);
        return;
    }
    scoped_json *json = json_pack("{s:o, s:o}", "hidden", json_names(&survey->hidden), "unfinished",
                                  json_names(&survey->unfinished));
    document_save(&format, dir_fd, SURVEY_FILE, json, false, &(struct error){ 0 });
}

void grant_survey_load(int dir_fd, struct strings *hidden, struct strings *unfinished)
{
    scoped_json *json = NULL;
    document_load(&format, dir_fd, SURVEY_FILE, &json, &(struct error){ 0 });
    json_names_value(json_object_get(json, "hidden"), hidden);
    json_names_value(json_object_get(json, "unfinished"), unfinished);
}
