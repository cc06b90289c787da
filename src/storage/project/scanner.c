/* The comparison of a sandbox's layers with the host's folder. It runs in a helper that can read
 * the project and nothing else, and asks a second helper about the layers. */
#include "storage/project/review.h"

#include "base/clock.h"
#include "storage/project/caution.h"
#include "storage/project/hiding.h"
#include "storage/project/host.h"
#include "storage/project/ignore.h"
#include "storage/project/layer_reader.h"
#include "storage/project/ledger.h"

#define DEPTH_MAX 100
#define PATH_LENGTH_MAX 3000
#define READER_PATIENCE_MS (2 * MINUTE_MS)
#define IGNORE_FILE ".gitignore"

struct scan {
    struct wire *caller;
    const struct record *record;
    const struct scan_options *options;
    struct changes *changes;
    struct wire *reader;
    const json_t *applied;
    const json_t *applied_folders; /* Keys: the folders in or beneath which an apply wrote. */
    size_t visited;
    uint64_t deadline_ms;
};

/* The index of the host repository that holds a folder, asked for on first use. */
struct tracked {
    const char *folder;
    bool asked;
    json_t *paths; /* Keys: the files in the folder, and their folders. NULL if it is unknown. */
};

enum side { HOST, SANDBOX };

struct folder {
    const char *path;
    struct layer_listing listing;
    struct ignore rules[2]; /* By side. */
    bool ignored[2];
    struct tracked own_index, *index;
    bool is_repository; /* It is, or is in, a git folder that goes by another name. */
    bool host_changed;  /* Its entries, or those of the nearest folder that the host has. */
    bool moved_in;      /* The host may have moved it here, old files and all. */
};

struct entry {
    char *path;
    const char *name;
    const struct layer_entry *layer; /* NULL if an opaque folder is all that removes it. */
    mode_t mode;                     /* In the sandbox. */
    struct host_entry host;
    bool ignored[2];
};

static void folder_fini(struct folder *folder)
{
    layer_listing_fini(&folder->listing);
    ignore_fini(&folder->rules[HOST]);
    ignore_fini(&folder->rules[SANDBOX]);
    json_decref(folder->own_index.paths);
}

static bool is_file(mode_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode);
}

/* In the sandbox, or on the host if the sandbox has nothing there. */
static bool is_folder(const struct entry *entry)
{
    return S_ISDIR(entry->mode ? entry->mode : entry->host.mode);
}

static bool has_enough(const struct scan *scan)
{
    return scan->options->first_only && scan->changes->count;
}

static int omit(struct scan *scan, enum omission why, const struct entry *entry)
{
    strings_adopt(&scan->changes->omitted[why],
                  xformat("%s%s", entry->path, is_folder(entry) ? "/" : ""));
    return 0;
}

static mode_t host_mode(const struct scan *scan, const struct folder *folder, const char *name)
{
    scoped_free char *path = path_join(folder->path, name);
    struct host_entry entry;
    host_look(scan->changes->project_fd, path, &entry, &(struct error){ 0 });
    return entry.mode;
}

static bool either_has(const struct scan *scan, const struct folder *folder, const char *name)
{
    return layer_listing_find(&folder->listing, name) || host_mode(scan, folder, name);
}

/* Rules that cannot be read are no rules, which only shows more. */
static void add_host_rules(const struct scan *scan, struct folder *folder, const char *name,
                           bool both_sides)
{
    scoped_free char *path = path_join(folder->path, name);
    scoped_buffer text = { 0 };
    struct version version;
    if (host_read(scan->changes->project_fd, path, &version, &text, &(struct error){ 0 }) < 0 ||
        !S_ISREG(version.mode))
        return;
    ignore_add(&folder->rules[HOST], text.data, text.length);
    if (both_sides)
        ignore_add(&folder->rules[SANDBOX], text.data, text.length);
}

static void load_rules(const struct scan *scan, struct folder *folder)
{
    const struct layer_entry *own = layer_listing_find(&folder->listing, IGNORE_FILE);
    if (!*folder->path)
        add_host_rules(scan, folder, ".git/info/exclude", true);
    add_host_rules(scan, folder, IGNORE_FILE, !own || !own->mode);
    scoped_free char *path = path_join(folder->path, IGNORE_FILE);
    scoped_buffer text = { 0 };
    struct version version;
    if (own && S_ISREG(own->mode) &&
        layer_reader_read(scan->reader, path, own, &version, &text, &(struct error){ 0 }) == 0)
        ignore_add(&folder->rules[SANDBOX], text.data, text.length);
}

static void add_parents(json_t *set, char *path)
{
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        json_object_set_new_nocheck(set, path, json_true());
    }
}

static json_t *ask_for_index(struct wire *caller, const char *folder)
{
    scoped_buffer question = { 0 }, list = { 0 };
    struct message reply;
    struct error ignored;
    message_begin(&question, REVIEW_TRACKED);
    message_add_text(&question, FIELD_PATH, folder);
    if (wire_send(caller, &question, &ignored) < 0 || wire_receive(caller, &reply, &ignored) < 0 ||
        wire_read(caller, &list, message_number(&reply, FIELD_SIZE), &ignored) < 0)
        return NULL;
    json_t *paths = json_object();
    for (char *path = buffer_text(&list), *next; path < list.data + list.length; path = next) {
        next = path + strlen(path) + 1;
        json_object_set_new_nocheck(paths, path, json_true());
        add_parents(paths, path);
    }
    return paths;
}

/* Whether git tracks `path` or anything in it. True if that cannot be found out. */
static bool is_tracked(const struct scan *scan, struct tracked *index, const char *path)
{
    if (!index->asked)
        index->paths = ask_for_index(scan->caller, index->folder);
    index->asked = true;
    return !index->paths ||
           json_object_get(index->paths, *index->folder ? path + strlen(index->folder) + 1 : path);
}

/* True if it is to be left out. Rules that the sandbox wrote can hide only files that it added. */
static bool is_ignored(const struct scan *scan, const struct folder *folder, struct entry *entry)
{
    for (enum side side = HOST; side <= SANDBOX; side++)
        entry->ignored[side] = folder->ignored[side] ||
                               ignore_matches(&folder->rules[side], entry->path, is_folder(entry));
    if (scan->options->ignored || !entry->ignored[SANDBOX])
        return false;
    if (entry->host.mode)
        return entry->ignored[HOST] && !is_tracked(scan, folder->index, entry->path);
    /* New rules cannot hide themselves, except where tools mark their own caches that way. */
    return entry->ignored[HOST] || !text_equal(entry->name, IGNORE_FILE) ||
           (*folder->path &&
            (either_has(scan, folder, "CACHEDIR.TAG") || either_has(scan, folder, "pyvenv.cfg")));
}

static bool is_on_the_way(const struct strings *paths, const char *path)
{
    for (size_t i = 0; i < paths->count; i++)
        if (path_beneath(paths->items[i], path))
            return true;
    return paths_cover(paths, path);
}

/* An earlier apply wrote this, or replaced it and was undone. */
static bool is_ours(const struct scan *scan, const struct change *change)
{
    return ledger_says(scan->applied, change->path, "after", change->before.digest) ||
           ledger_says(scan->applied, change->path, "before", change->before.digest);
}

static int keep(struct scan *scan, struct change *change, const struct buffer *before,
                struct buffer *after, struct error *err)
{
    struct changes *changes = scan->changes;
    if (!change->caution)
        change->caution = caution_for_path(change->path);
    if (!change->caution && S_ISLNK(change->after.mode))
        change->caution =
            caution_for_link(scan->record, changes->project_fd, change->path, buffer_text(after));
    if (!change->caution)
        change->caution = caution_for_bytes(change, before, after);
    change->has_controls = caution_has_controls(before) || caution_has_controls(after);
    if (!scan->options->first_only &&
        (spool_add(changes->spool_fd, &change->before, before, err) < 0 ||
         spool_add(changes->spool_fd, &change->after, after, err) < 0))
        return error_result(err);
    changes_add(changes, change);
    return 0;
}

static int compare_file(struct scan *scan, const struct folder *folder, struct entry *entry,
                        struct error *err)
{
    int project_fd = scan->changes->project_fd;
    struct change change = { entry->path };
    scoped_buffer before = { 0 }, after = { 0 };
    if (is_file(entry->mode) && layer_reader_read(scan->reader, entry->path, entry->layer,
                                                  &change.after, &after, err) < 0) {
        if (err->code == EFBIG)
            return omit(scan, OMITTED_OVERSIZE, entry);
        /* A running sandbox has just moved it. To call that no change could lose it. */
        if (err->code == ENOENT || err->code == ELOOP || err->code == ENOTDIR || err->code == ENXIO)
            return fail(err, EBUSY, "'%.300s' changed while it was being read; try again",
                        entry->path);
        return error_result(err);
    }
    /* The times are read after the bytes, so that an edit in between counts as a conflict. */
    if (host_read(project_fd, entry->path, &change.before, &before, err) < 0 ||
        host_look(project_fd, entry->path, &entry->host, err) < 0)
        return err->code == EFBIG ? omit(scan, OMITTED_OVERSIZE, entry) : error_result(err);
    if (version_equal(&change.before, &change.after))
        return 0;
    /* The host took this very version, and has moved on from it. */
    if (ledger_says(scan->applied, entry->path, "taken", change.after.digest) &&
        !is_ours(scan, &change))
        return 0;
    uint64_t since_ms = scan->record->project_since_ms;
    bool newer = entry->host.changed_ms > since_ms || (!entry->layer && folder->moved_in);
    change.conflict = change.before.mode && newer && !is_ours(scan, &change);
    change.host_may_have_deleted = !entry->host.mode && change.after.copied_up &&
                                   folder->host_changed &&
                                   !json_object_get(scan->applied_folders, folder->path);
    if (change.conflict && !entry->layer && entry->host.born_ms > since_ms)
        return omit(scan, OMITTED_HOST_ADDED, entry);
    if (folder->is_repository)
        change.caution = "part of a git repository's own files";
    return keep(scan, &change, &before, &after, err);
}

static int scan_folder(struct scan *scan, struct folder *folder, struct error *err);

static int scan_subfolder(struct scan *scan, const struct folder *parent, const struct entry *entry,
                          struct error *err)
{
    scoped(folder_fini) struct folder folder = { .path = entry->path,
                                                 .listing.opaque = true,
                                                 .index = parent->index,
                                                 .is_repository = parent->is_repository };
    for (enum side side = HOST; side <= SANDBOX; side++) {
        folder.rules[side] = (struct ignore){ &parent->rules[side], parent->rules[side].depth + 1 };
        folder.ignored[side] = entry->ignored[side];
    }
    bool on_host = S_ISDIR(entry->host.mode);
    folder.host_changed =
        on_host ? entry->host.changed_ms > scan->record->project_since_ms : parent->host_changed;
    /* A move changes the times of the folder and of its new parent, and of nothing inside. */
    folder.moved_in = parent->moved_in ||
                      (parent->listing.opaque && parent->host_changed && folder.host_changed &&
                       !json_object_get(scan->applied_folders, entry->path));
    if (S_ISDIR(entry->mode)) {
        json_object_set_new_nocheck(scan->changes->folders, entry->path, json_null());
        if (layer_reader_list(scan->reader, entry->path, &folder.listing, err) < 0)
            return error_result(err);
    }
    return scan_folder(scan, &folder, err);
}

static int scan_entry(struct scan *scan, const struct folder *folder, const char *name,
                      struct error *err)
{
    scoped_free char *path = path_join(folder->path, name);
    struct entry entry = { path, name, layer_listing_find(&folder->listing, name) };
    entry.mode = entry.layer ? entry.layer->mode : 0;
    if (caution_is_git(name) || !is_on_the_way(&scan->options->paths, path))
        return 0;
    if (scan->visited > REVIEW_ENTRIES_MAX || clock_now_ms() > scan->deadline_ms)
        return fail(err, E2BIG,
                    "there is too much to compare (the limits are %d paths and five minutes); name "
                    "fewer paths, or add build output to .gitignore",
                    REVIEW_ENTRIES_MAX);
    if (project_hides(scan->record, path))
        return entry.mode ? omit(scan, OMITTED_HIDDEN, &entry) : 0;
    if (folder->rules[HOST].depth >= DEPTH_MAX || strlen(path) > PATH_LENGTH_MAX)
        return omit(scan, OMITTED_OVERSIZE, &entry);
    if (host_look(scan->changes->project_fd, path, &entry.host, err) < 0)
        return error_result(err);
    /* The sandbox is not shown what is mounted in the project, so it cannot have deleted that. */
    if (entry.host.is_mount)
        return entry.mode ? omit(scan, OMITTED_HIDDEN, &entry) : 0;
    if (!entry.mode && !entry.host.mode)
        return 0;
    if (is_ignored(scan, folder, &entry))
        return omit(scan, entry.ignored[HOST] ? OMITTED_IGNORED : OMITTED_NEWLY_IGNORED, &entry);
    if (entry.mode && !is_file(entry.mode) && !S_ISDIR(entry.mode))
        omit(scan, OMITTED_SPECIAL, &entry);
    if ((is_file(entry.mode) || is_file(entry.host.mode)) &&
        paths_cover(&scan->options->paths, path) && compare_file(scan, folder, &entry, err) < 0)
        return error_result(err);
    if (S_ISDIR(entry.mode) || S_ISDIR(entry.host.mode))
        return scan_subfolder(scan, folder, &entry, err);
    return 0;
}

static int scan_folder(struct scan *scan, struct folder *folder, struct error *err)
{
    scoped_strings names = { 0 };
    if (folder->listing.opaque) {
        scoped_fd fd = host_open(scan->changes->project_fd, folder->path, O_RDONLY | O_DIRECTORY);
        /* A folder that the user cannot read was hidden from the sandbox. */
        if ((fd < 0 || folder_list(fd, &names) < 0) && errno != ENOENT && errno != EACCES)
            return fail(err, errno, "cannot read the folder '%.300s' on the host: %m",
                        folder->path);
    }
    for (size_t i = 0; i < folder->listing.count; i++)
        strings_add(&names, folder->listing.entries[i].name);
    strings_sort(&names);
    scan->visited += names.count;
    load_rules(scan, folder);
    if (!folder->index || host_mode(scan, folder, ".git")) {
        folder->own_index.folder = folder->path;
        folder->index = &folder->own_index;
    }
    folder->is_repository |=
        either_has(scan, folder, "HEAD") &&
        (either_has(scan, folder, "objects") || either_has(scan, folder, "commondir"));
    for (size_t i = 0; i < names.count && !has_enough(scan); i++)
        if ((!i || !text_equal(names.items[i], names.items[i - 1])) &&
            scan_entry(scan, folder, names.items[i], err) < 0)
            return error_result(err);
    return 0;
}

/* An overlay leaves no mark when it deletes a file that it thinks is only its own. So a file that
 * was applied from this very layer, and of which the layers now say nothing, was deleted. */
static int scan_applied(struct scan *scan, struct error *err)
{
    scoped_listing listing = { 0 };
    scoped_free char *listed = NULL;
    const char *key;
    json_t *value;
    json_object_foreach (ledger_files(scan->applied), key, value) {
        scoped_free char *path = ledger_path(key), *parent = NULL, *name = NULL;
        if (!ledger_says(scan->applied, path, "upper", scan->record->upper) ||
            !paths_cover(&scan->options->paths, path))
            continue;
        path_split(path, &parent, &name);
        if (!listed || !text_equal(listed, parent)) {
            free(take(listing.entries));
            free(listed);
            listed = take(parent);
            if (layer_reader_list(scan->reader, strchr(path, '/') ? listed : "", &listing, err) < 0)
                return error_result(err);
        }
        if (listing.opaque || layer_listing_find(&listing, name))
            continue;
        struct change change = { path };
        scoped_buffer before = { 0 }, after = { 0 };
        if (host_read(scan->changes->project_fd, path, &change.before, &before, err) < 0 ||
            (change.before.mode && is_ours(scan, &change) &&
             keep(scan, &change, &before, &after, err) < 0))
            return error_result(err);
    }
    return 0;
}

static json_t *folders_of(const json_t *ledger)
{
    json_t *folders = json_object(), *value;
    const char *key;
    json_object_foreach (ledger_files(ledger), key, value) {
        scoped_free char *path = ledger_path(key);
        json_object_set_new(folders, "", json_true());
        add_parents(folders, path);
    }
    return folders;
}

/* The cautions that depend on more than the one file. */
static void add_cautions(const char *project, struct changes *changes)
{
    scoped_strings targets = { 0 };
    /* A file that the sandbox renamed looks deleted by the host, but leaves a deletion. */
    bool may_be_renamed = false;
    for (size_t i = 0; i < changes->count; i++)
        may_be_renamed |= !changes->items[i].after.mode;
    if (changes->count)
        caution_find_link_targets(project, changes->project_fd, &targets);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        if (!change->caution && targets.count && is_on_the_way(&targets, change->path))
            change->caution = "the target of a link among the host's hooks or settings";
        if (!change->caution && change->host_may_have_deleted && !may_be_renamed)
            change->caution = "a file that the host seems to have deleted";
    }
}

static struct {
    struct record record;
    json_t *applied;
} stored;

static int load_own_files(struct helper_task *task, struct error *err)
{
    scoped_fd dir_fd = fd_move(&task->fds[SCAN_SANDBOX]);
    if (record_load(&stored.record, dir_fd, err) < 0)
        return error_result(err);
    return (stored.applied = ledger_load(dir_fd, LEDGER_APPLIED, err)) ? 0 : error_result(err);
}

static int scan_project(struct helper_task *task, struct error *err)
{
    struct scan_options options = { .ignored = message_number(&task->request, REVIEW_IGNORED),
                                    .first_only = task->fds[SCAN_SPOOL] < 0 };
    struct changes changes = { .project_fd = task->fds[SCAN_PROJECT],
                               .spool_fd = task->fds[SCAN_SPOOL],
                               .folders = json_object() };
    struct wire reader;
    struct folder top = { .path = "" };
    struct host_entry host;
    message_list(&task->request, FIELD_PATH, &options.paths);
    wire_init(&reader, task->fds[SCAN_READER], -1, READER_PATIENCE_MS);
    if (layer_reader_list(&reader, "", &top.listing, err) < 0 ||
        host_look(changes.project_fd, "", &host, err) < 0)
        return error_result(err);
    top.host_changed = host.changed_ms > stored.record.project_since_ms;
    struct scan scan = { &task->wire,
                         &stored.record,
                         &options,
                         &changes,
                         &reader,
                         stored.applied,
                         folders_of(stored.applied),
                         .deadline_ms = clock_now_ms() + SCAN_MAX_MS };
    if (scan_folder(&scan, &top, err) < 0 || (!has_enough(&scan) && scan_applied(&scan, err) < 0))
        return error_result(err);
    if (paths_cover(&options.paths, "") &&
        branches_find(&reader, changes.project_fd, &changes.omitted[OMITTED_COMMITS], err) < 0)
        return error_result(err);
    add_cautions(stored.record.project, &changes);
    return changes_send(&task->wire, &changes, err);
}

const struct helper_job helper_job_scan = { "scan", scan_project, load_own_files };
