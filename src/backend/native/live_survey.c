/* Most names in a live folder cannot be a secret's. The others, its suspects, are kept in a
 * manifest beside the base's, so a later start lists only the folders that have changed, and reads
 * only the suspects that have. What was hidden is judged afresh. */
#include "backend/native/live_survey.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/sha256.h"
#include "config.h"
#include "link/project.h"
#include "storage/project/base.h"
#include "storage/project/hiding.h"
#include "storage/project/manifest.h"
#include "storage/project/tokens.h"
#include "store/json.h"

#define ENTRIES_MAX 2000000
#define HIDDEN_MAX 20000
#define DEPTH_MAX 200
#define EXAMINED_MAX 2000 /* Files other than settings whose contents are read. */
#define EXAMINED_DEPTH 2
#define SURVEY_FILE "survey.json"

static const struct document_format format = { 1, 64 * MIB, SURVEY_FILE };

struct walk {
    const struct record *record;
    struct strings *hidden;
    struct buffer path, seen;
    uint64_t began_ns;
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

/* Near the top, where people put files by hand, any file is read. Elsewhere settings are. */
static bool is_suspect(struct walk *walk, const char *name, bool may_be_folder, unsigned depth)
{
    bool settings = walk->generated ? text_equal(name, "config") : tokens_is_settings(name);
    if (may_be_folder || settings || project_may_hide_name(walk->record, buffer_text(&walk->path)))
        return true;
    bool examined = depth < EXAMINED_DEPTH && walk->examined < EXAMINED_MAX;
    walk->examined += examined;
    return examined;
}

static void step_into(struct walk *walk, size_t length, const char *name)
{
    walk->path.length = length;
    buffer_append_text(&walk->path, "/");
    buffer_append_text(&walk->path, name);
}

static int fail_reading(struct walk *walk, struct error *err)
{
    return fail(err, errno, "cannot read '%.300s': %m", buffer_text(&walk->path));
}

static int list_suspects(struct walk *walk, int dir_fd, unsigned depth, struct strings *names,
                         struct error *err)
{
    size_t length = walk->path.length;
    scoped_fd fd = folder_open(dir_fd, ".");
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return fail_reading(walk, err);
    fd_move(&fd);
    for (const struct dirent *entry;
         errno = 0, walk->entries <= ENTRIES_MAX && (entry = readdir(folder));) {
        if (!path_is_name(entry->d_name))
            continue;
        walk->entries++;
        step_into(walk, length, entry->d_name);
        if (is_suspect(walk, entry->d_name, entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN,
                       depth))
            strings_add(names, entry->d_name);
    }
    walk->path.length = length;
    int result = errno ? fail_reading(walk, err) : 0;
    closedir(folder);
    if (walk->entries > ENTRIES_MAX)
        return fail(err, E2BIG,
                    "it has more than %d entries to search for files to hide; --hide its largest "
                    "folders, or give a smaller one",
                    ENTRIES_MAX);
    strings_sort(names);
    return result;
}

static int visit(struct walk *walk, int dir_fd, const char *name, const struct manifest_entry *old,
                 unsigned depth, struct error *err);

/* `old` is the last survey's entry for the folder, or NULL. If it is `current`, its names are. */
static int read_folder(struct walk *walk, int fd, const struct manifest_entry *old, bool current,
                       unsigned depth, struct error *err)
{
    size_t length = walk->path.length;
    scoped_strings names = { 0 };
    const struct manifest_entry *next = old ? manifest_skip(old, old->size) : NULL,
                                *end = old ? manifest_skip(old, old->tree_size) : NULL;
    for (const struct manifest_entry *one = next; current && one < end;
         one = manifest_skip(one, one->tree_size)) {
        step_into(walk, length, manifest_name(one));
        is_suspect(walk, manifest_name(one), S_ISDIR(one->stamp.mode), depth); /* To count it. */
        strings_add(&names, manifest_name(one));
    }
    if (!current && list_suspects(walk, fd, depth, &names, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < names.count; i++) {
        while (next < end && strcmp(manifest_name(next), names.items[i]) < 0)
            next = manifest_skip(next, next->tree_size);
        bool known = next < end && text_equal(manifest_name(next), names.items[i]);
        step_into(walk, length, names.items[i]);
        if (visit(walk, fd, names.items[i], known ? next : NULL, depth + 1, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* These two return 1 for what must be hidden. */

static int judge_folder(struct walk *walk, int dir_fd, const char *name,
                        const struct manifest_entry *old, bool current, unsigned depth,
                        struct error *err)
{
    if ((current && old->tree_size == old->size) ||
        !project_may_hide_within(walk->record, buffer_text(&walk->path)))
        return 0;
    if (depth > DEPTH_MAX)
        return 1;
    scoped_fd fd = folder_open(dir_fd, name);
    if (fd >= 0 && faccessat(fd, ".", X_OK, AT_EACCESS) == 0)
        return read_folder(walk, fd, old, current, depth, err);
    if (errno == EACCES)
        return 1;
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : fail_reading(walk, err);
}

static int judge_file(struct walk *walk, int dir_fd, const char *name, const struct stat *found)
{
    scoped_buffer bytes = { 0 };
    if (project_read_file(dir_fd, name, TOKENS_FILE_MAX, &bytes) == 0)
        return project_hides_contents(walk->record, buffer_text(&walk->path), buffer_bytes(&bytes));
    /* The sandbox can read what is the user's whatever its mode, and no more of others' files. */
    bool harmless = errno == EACCES ? found->st_uid != geteuid()
                                    : errno == ENOENT || errno == EFBIG || errno == ELOOP;
    return !harmless && !project_shows(walk->record, buffer_text(&walk->path));
}

static int visit(struct walk *walk, int dir_fd, const char *name, const struct manifest_entry *old,
                 unsigned depth, struct error *err)
{
    struct stat found;
    size_t length = walk->path.length;
    if (fstatat(dir_fd, name, &found, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_reading(walk, err);
    /* All else that decides which of a folder's names are suspects. */
    uint64_t terms = (depth < EXAMINED_DEPTH ? 2 * walk->examined : 0) + walk->generated;
    bool same = old && manifest_vouches(old, &found);
    size_t offset = manifest_add(
        &walk->seen,
        (struct manifest_entry){ stamp_of(&found), terms, stamp_doubt(&found, walk->began_ns) },
        depth ? name : "", "");
    int hides = depth && project_hides_entry(walk->record, buffer_text(&walk->path), false);
    if (!hides && S_ISDIR(found.st_mode))
        hides = judge_folder(walk, dir_fd, name, old, same && old->rewritten == terms, depth, err);
    else if (!hides && !same)
        hides = judge_file(walk, dir_fd, name, &found);
    struct manifest_entry *entry = manifest_at(&walk->seen, offset);
    entry->tree_size = walk->seen.length - offset;
    entry->flags |= hides ? MANIFEST_UNSETTLED : 0;
    walk->path.length = length;
    return hides > 0 ? hide(walk, dir_fd, name, err) : hides;
}

static void remember(struct buffer *seen, const struct manifest *last, int cache_fd,
                     const char *name)
{
    const size_t skipped = sizeof *last->header;
    if (last->header && last->header->size == seen->length &&
        memcmp(last->header + 1, seen->data + skipped, seen->length - skipped) == 0)
        return;
    scoped_free char *draft = random_name("draft-", 12);
    if (manifest_save(seen, cache_fd, draft, CUBBY_VERSION, 0, 0) < 0 ||
        renameat(cache_fd, draft, cache_fd, name) < 0)
        unlinkat(cache_fd, draft, 0);
}

int survey_live_folder(const struct box_spec *spec, const char *folder,
                       const struct strings *mounts, struct strings *hidden, struct error *err)
{
    const struct record *record = spec->record;
    scoped_free char *absolute = path_join(record->project, folder);
    /* An overlay would show what lies under a mount, which the walk cannot see. */
    for (size_t i = 0; i < mounts->count; i++)
        if (path_beneath(mounts->items[i], absolute) && !text_equal(mounts->items[i], absolute))
            strings_add(hidden, path_beneath(mounts->items[i], record->project));
    if (!project_may_hide_within(record, folder))
        return 0;
    scoped_free char *cache = base_cache_path(record, err);
    if (!cache)
        return error_result(err);
    scoped_fd cache_fd = folder_open(spec->store->fd, cache);
    scoped_free char *name = xformat("live-%.32s", sha256_of(bytes_of(folder)).text);
    scoped_free char *tag = path_join(absolute, "CACHEDIR.TAG");
    scoped_manifest last = { 0 };
    manifest_load(&last, cache_fd, name);
    if (last.header && !text_equal(last.header->top, CUBBY_VERSION)) /* The rules may differ. */
        manifest_unmap(&last);
    struct walk walk = { record, hidden, .generated = access(tag, F_OK) == 0,
                         .began_ns = clock_wall_ms() * (uint64_t)1e6 };
    buffer_append_text(&walk.path, folder);
    buffer_append(&walk.seen, &(struct manifest_header){ 0 }, sizeof(struct manifest_header));
    const struct manifest_entry *top = manifest_begin(&last);
    int result = visit(&walk, AT_FDCWD, absolute, top < manifest_end(&last) ? top : NULL, 0, err);
    if (result == 0)
        remember(&walk.seen, &last, cache_fd, name);
    buffer_fini(&walk.path);
    buffer_fini(&walk.seen);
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
