#include "storage/project/hiding.h"

#include <fnmatch.h>

#include "storage/project/credentials.h"
#include "storage/project/tokens.h"
#include "store/json.h"

#define GLOB_MAX 1000
#define DOUBLE_STARS_MAX 2 /* Each one multiplies the time that a match can take. */

/* Large, and not the user's own. Their .pem files are certificates that programs need, and a
 * branch may be called anything. */
static const char *const bulk_folders[] = { "/node_modules/", "/site-packages/", "/__pycache__/",
                                            "/.git/objects/", "/.git/refs/",     "/.git/logs/" };

static bool in_bulk_folder(const char *path, const char *suffix)
{
    scoped_free char *framed = xformat("/%s%s", path, suffix);
    for (size_t i = 0; i < COUNT_OF(bulk_folders); i++)
        if (strstr(framed, bulk_folders[i]))
            return true;
    return false;
}

bool project_is_bulk_folder(const char *folder)
{
    return in_bulk_folder(folder, "/");
}

static const char *next_part(const char *text)
{
    text += strcspn(text, "/");
    return text + strspn(text, "/");
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_double_star(const char *glob)
{
    return text_starts(glob, "**") && (!glob[2] || glob[2] == '/');
}

static bool first_parts_match(const char *glob, const char *path)
{
    scoped_free char *pattern = xstrndup(glob, strcspn(glob, "/"));
    scoped_free char *name = xstrndup(path, strcspn(path, "/"));
    return fnmatch(pattern, name, 0) == 0;
}

/* With `within`: whether the glob can match something beneath `path`. */
static bool parts_match(const char *glob, const char *path, bool within)
{
    for (; *glob && *path; glob = next_part(glob), path = next_part(path)) {
        if (is_double_star(glob)) {
            for (; *path; path = next_part(path))
                if (within || !*next_part(glob) || parts_match(next_part(glob), path, false))
                    return true;
            return false;
        }
        if (!first_parts_match(glob, path))
            return false;
    }
    return !*path && within == (*glob != '\0');
}

static bool any_glob_matches(const struct strings *globs, const char *path, bool within)
{
    for (size_t i = 0; i < globs->count; i++) {
        const char *glob = globs->items[i];
        bool rooted = *glob == '/' || text_starts(glob, "./");
        if (rooted || *next_part(glob) ? parts_match(rooted ? next_part(glob) : glob, path, within)
                                       : within || first_parts_match(glob, last_part(path)))
            return true;
    }
    return false;
}

bool project_shows(const struct record *record, const char *path)
{
    return any_glob_matches(&record->show, path, false);
}

static bool glob_hides(const struct record *record, const char *path)
{
    return any_glob_matches(&record->hide, path, false);
}

static bool has_credential_name(const struct record *record, const char *path)
{
    if (!credential_name_is_known(last_part(path)) || in_bulk_folder(path, ""))
        return false;
    scoped_free char *absolute = path_join(record->project, path);
    return credential_at(absolute);
}

bool project_hides_entry(const struct record *record, const char *path, bool tracked)
{
    return (glob_hides(record, path) || (!tracked && has_credential_name(record, path))) &&
           !project_shows(record, path);
}

bool project_may_hide_name(const struct record *record, const char *path)
{
    return glob_hides(record, path) || credential_name_is_known(last_part(path));
}

bool project_hides_contents(const struct record *record, const char *path, struct bytes contents)
{
    return !in_bulk_folder(path, "") && !credential_is_sample(last_part(path)) &&
           (tokens_find_issued(contents) || tokens_find_assigned(last_part(path), contents)) &&
           !project_shows(record, path);
}

bool project_hides_file(const struct record *record, const char *path, struct bytes contents)
{
    for (const char *part = path; *part; part = next_part(part)) {
        scoped_free char *prefix = xstrndup(path, (size_t)(part - path) + strcspn(part, "/"));
        if (project_hides_entry(record, prefix, false))
            return true;
    }
    return contents.size <= TOKENS_FILE_MAX && project_hides_contents(record, path, contents);
}

bool project_may_hide_within(const struct record *record, const char *folder)
{
    return !project_is_bulk_folder(folder) || any_glob_matches(&record->hide, folder, true);
}

bool project_masks(const struct record *record, const char *path)
{
    for (size_t i = 0; record->project && i < record->masks.count; i++) {
        const char *mask = path_beneath(record->masks.items[i], record->project);
        if (mask && *mask && path_beneath(path, mask))
            return true;
    }
    return false;
}

bool project_bars(const struct record *record, const char *path)
{
    for (const char *part = path; *part; part = next_part(part)) {
        scoped_free char *prefix = xstrndup(path, (size_t)(part - path) + strcspn(part, "/"));
        bool named = credential_stays_inside(last_part(prefix)) && !in_bulk_folder(prefix, "");
        if ((named || glob_hides(record, prefix)) && !project_shows(record, prefix))
            return true;
    }
    return project_masks(record, path);
}

int project_check_glob(const char *glob, struct error *err)
{
    unsigned double_stars = 0;
    bool climbs = false;
    for (const char *part = glob; *part; part = next_part(part)) {
        double_stars += is_double_star(part);
        climbs |= text_equal(part, "..") || text_starts(part, "../");
    }
    if (!glob[strspn(glob, "./")] || *glob == '!' || climbs || strlen(glob) > GLOB_MAX ||
        double_stars > DOUBLE_STARS_MAX)
        return fail(err, EINVAL,
                    "'%.200s' cannot match a file of the project; give a name such as '*.db' or a "
                    "path from the project's top, of at most %d bytes, with no '..' or leading '!' "
                    "and at most %d '**'",
                    glob, GLOB_MAX, DOUBLE_STARS_MAX);
    return 0;
}

char *project_rules_write(const struct record *record)
{
    scoped_json *json = json_pack("[oooo]", json_name(record->project), json_names(&record->hide),
                                  json_names(&record->show), json_names(&record->masks));
    return json_dumps(json, JSON_COMPACT);
}

void project_rules_read(const char *text, struct record *record)
{
    scoped_json *json = json_loads(text, 0, NULL);
    record->project = json_name_value(json_array_get(json, 0));
    json_names_value(json_array_get(json, 1), &record->hide);
    json_names_value(json_array_get(json, 2), &record->show);
    json_names_value(json_array_get(json, 3), &record->masks);
}
