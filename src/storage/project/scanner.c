/* The helper's side of scanner.h. It can read the layers and nothing else. */
#include "storage/project/scanner.h"

#include "base/clock.h"
#include "storage/project/base.h"
#include "storage/project/caution.h"
#include "storage/project/hiding.h"
#include "storage/project/ignore.h"
#include "storage/project/refs.h"

#define DEPTH_MAX 100
#define PATH_LENGTH_MAX 3000
#define TOUCHED_MAX 200000
#define COMMITS_MAX 2000
#define GUEST_PATIENCE_MS (2 * MINUTE_MS)
#define IGNORE_FILE ".gitignore"

enum side { ANCESTOR, SANDBOX };

struct scan {
    struct wire *caller;
    struct record record;
    struct base_facts facts;
    struct scan_options options;
    struct changes changes;
    struct view views[2]; /* By side, as are the pairs below. */
    size_t touched;
    uint64_t deadline_ms;
};

/* The index of the host repository that holds a folder, asked for on first use. */
struct tracked {
    const char *folder;
    bool asked;
    json_t *paths; /* Keys: the files in the folder, and their folders. NULL if it is unknown. */
};

struct folder {
    const char *path;
    struct view_folders both;
    struct ignore rules[2];
    bool ignored[2];
    struct tracked own_index, *index;
    bool is_repository; /* It is, or is in, a git folder that goes by another name. */
};

struct entry {
    char *path;
    struct view_entry in[2];
    bool ignored[2];
};

static void folder_fini(struct folder *folder)
{
    view_folders_fini(&folder->both);
    ignore_fini(&folder->rules[ANCESTOR]);
    ignore_fini(&folder->rules[SANDBOX]);
    json_decref(folder->own_index.paths);
}

/* In the sandbox, or in the ancestor if the sandbox has nothing there. */
static bool is_folder(const struct entry *entry)
{
    return S_ISDIR(entry->in[entry->in[SANDBOX].is.mode ? SANDBOX : ANCESTOR].is.mode);
}

static int omit(struct scan *scan, enum omission why, const struct entry *entry)
{
    strings_adopt(&scan->changes.omitted[why],
                  xformat("%s%s", entry->path, is_folder(entry) ? "/" : ""));
    return 0;
}

static bool has(const struct folder *folder, enum side side, const char *name)
{
    return view_listing_find(&folder->both.listings[side], name).is.mode;
}

static bool either_has(const struct folder *folder, const char *name)
{
    return has(folder, ANCESTOR, name) || has(folder, SANDBOX, name);
}

/* Rules that cannot be read are no rules, which only shows more. A sandbox that has no file of its
 * own goes by the ancestor's. */
static void load_rules(struct scan *scan, struct folder *folder)
{
    scoped_free char *path = path_join(folder->path, IGNORE_FILE);
    scoped_buffer text = { 0 };
    struct version version;
    struct error ignored;
    for (enum side side = ANCESTOR; side <= SANDBOX; side++) {
        enum side from = has(folder, side, IGNORE_FILE) ? side : ANCESTOR;
        struct view_entry file = view_listing_find(&folder->both.listings[from], IGNORE_FILE);
        if (!*folder->path) {
            ignore_add(&folder->rules[side], scan->facts.ignore, strlen(scan->facts.ignore));
            if (view_read_path(&scan->views[ANCESTOR], ".git/info/exclude", &version, &text,
                               &ignored) == 0)
                ignore_add(&folder->rules[side], text.data, text.length);
        }
        if (S_ISREG(file.is.mode) &&
            view_read(&scan->views[from], path, &file, &version, &text, &ignored) == 0)
            ignore_add(&folder->rules[side], text.data, text.length);
    }
}

static json_t *ask_for_index(struct wire *caller, const char *folder)
{
    scoped_buffer question = { 0 }, list = { 0 };
    struct message reply;
    struct error ignored;
    message_begin(&question, SCAN_TRACKED);
    message_add_text(&question, FIELD_PATH, folder);
    if (wire_send(caller, &question, &ignored) < 0 || wire_receive(caller, &reply, &ignored) < 0 ||
        wire_read(caller, &list, message_number(&reply, FIELD_SIZE), &ignored) < 0)
        return NULL;
    json_t *paths = json_object();
    for (char *path = buffer_text(&list), *next; path < list.data + list.length; path = next) {
        next = path + strlen(path) + 1;
        for (char *end = next - 1; end; end = strrchr(path, '/')) {
            *end = '\0';
            json_object_set_new_nocheck(paths, path, json_true());
        }
    }
    return paths;
}

/* Whether git tracks `path` or anything in it, or did. True if that cannot be found out. */
static bool is_tracked(const struct scan *scan, struct tracked *index, const char *path)
{
    if (paths_any_within(&scan->facts.tracked, path))
        return true;
    if (!index->asked)
        index->paths = ask_for_index(scan->caller, index->folder);
    index->asked = true;
    return !index->paths ||
           json_object_get(index->paths, *index->folder ? path + strlen(index->folder) + 1 : path);
}

/* True if it is to be left out. Rules that the sandbox wrote can hide only files that it added. */
static bool is_ignored(const struct scan *scan, const struct folder *folder, struct entry *entry)
{
    for (enum side side = ANCESTOR; side <= SANDBOX; side++)
        entry->ignored[side] = folder->ignored[side] ||
                               ignore_matches(&folder->rules[side], entry->path, is_folder(entry));
    if (scan->options.ignored || !entry->ignored[SANDBOX])
        return false;
    if (entry->in[ANCESTOR].is.mode)
        return entry->ignored[ANCESTOR] && !is_tracked(scan, folder->index, entry->path);
    /* New rules cannot hide themselves, except where tools mark their own caches that way. */
    return entry->ignored[ANCESTOR] || !text_equal(entry->in[SANDBOX].name, IGNORE_FILE) ||
           (*folder->path &&
            (either_has(folder, "CACHEDIR.TAG") || either_has(folder, "pyvenv.cfg")));
}

/* For a file that cubby copied from the host, and that the sandbox seems not to have touched. In
 * a layer of the sandbox's, that is believed only of one that is too large to compare. */
static bool looks_the_same(const struct scan *scan, const struct entry *entry)
{
    const struct project_entry *old = &entry->in[ANCESTOR].is, *own = &entry->in[SANDBOX].is;
    return (entry->in[SANDBOX].layer >= scan->views[SANDBOX].written ||
            own->size > REVIEW_FILE_MAX) &&
           mode_is_file(own->mode) && !((old->mode ^ own->mode) & (S_IFMT | S_IXUSR)) &&
           old->size == own->size && old->modified_ns == own->modified_ns;
}

static int compare_file(struct scan *scan, const struct folder *folder, const struct entry *entry,
                        struct error *err)
{
    struct change change = { entry->path };
    scoped_buffer before = { 0 }, after = { 0 };
    if (view_read(&scan->views[SANDBOX], entry->path, &entry->in[SANDBOX], &change.after, &after,
                  err) < 0 ||
        view_read(&scan->views[ANCESTOR], entry->path, &entry->in[ANCESTOR], &change.before,
                  &before, err) < 0)
        return err->code == EFBIG ? omit(scan, OMITTED_OVERSIZE, entry) : error_result(err);
    if (version_equal(&change.before, &change.after))
        return 0;
    change.caution =
        folder->is_repository ? CAUTION_GIT_FOLDER : caution_for_bytes(&change, &before, &after);
    change.has_controls = caution_has_controls(&before) || caution_has_controls(&after);
    if (spool_add(scan->changes.spool_fd, &change.before, &before, err) < 0 ||
        spool_add(scan->changes.spool_fd, &change.after, &after, err) < 0)
        return error_result(err);
    changes_add(&scan->changes, &change);
    return 0;
}

/* Repositories */

static void add_objects(json_t *set, json_t *refs, const char *prefix)
{
    const char *name;
    json_t *object;
    json_object_foreach (refs, name, object) {
        if (text_starts(name, prefix))
            json_object_set_new(set, json_string_value(object), json_true());
    }
}

/* What a remote has is not the sandbox's work. A new name for an old commit is, if it is a tag. */
static int find_commits(struct scan *scan, const char *repository, struct error *err)
{
    scoped_free char *old_branch = NULL, *branch = NULL;
    scoped_json *old = refs_read(&scan->views[ANCESTOR], repository, &old_branch, err);
    scoped_json *own = old ? refs_read(&scan->views[SANDBOX], repository, &branch, err) : NULL;
    scoped_json *known = json_object();
    const char *name;
    json_t *object;
    if (!own)
        return error_result(err);
    add_objects(known, old, "");
    add_objects(known, own, "refs/remotes/");
    /* A clone's tags came with it. */
    bool cloned = !json_object_size(old) && json_object_size(known);
    json_object_foreach (own, name, object) {
        bool is_new = text_starts(name, "refs/tags/")
                          ? !cloned && !json_equal(object, json_object_get(old, name))
                          : !json_object_get(known, json_string_value(object));
        is_new |= scan->options.heads && text_equal(name, "HEAD");
        /* The branch that is checked out goes by HEAD. */
        if (is_new && !(branch && text_equal(name, branch)) &&
            scan->changes.commit_count < COMMITS_MAX)
            changes_add_commit(&scan->changes, repository, name, json_string_value(object));
    }
    return 0;
}

/* For a git folder, or a folder of submodules' git folders. */
static int scan_git(struct scan *scan, const char *path, unsigned depth, struct error *err)
{
    scoped_view_folders both = { { &scan->views[ANCESTOR], &scan->views[SANDBOX] } };
    if (view_folders_list(&both, path, (bool[]){ true, true }, err) < 0)
        return error_result(err);
    bool is_repository = view_listing_find(&both.listings[SANDBOX], "HEAD").is.mode,
         refs_touched = false;
    for (struct view_entry in[2]; view_folders_next(&both, in);) {
        const char *name = in[SANDBOX].name;
        scoped_free char *inner = path_join(path, name);
        refs_touched |= text_index(WORDS("HEAD", "refs", "packed-refs", "worktrees"), name) >= 0;
        /* Refs in that format cannot be read, so any change counts. */
        if (is_repository && text_equal(name, "reftable") &&
            in[SANDBOX].layer < scan->views[SANDBOX].written)
            changes_add_commit(&scan->changes, path, "HEAD", "HEAD");
        if (S_ISDIR(in[SANDBOX].is.mode) && depth < DEPTH_MAX && strlen(inner) < PATH_LENGTH_MAX &&
            (!is_repository || text_equal(name, "modules")) &&
            scan_git(scan, inner, depth + 1, err) < 0)
            return error_result(err);
    }
    return is_repository && refs_touched ? find_commits(scan, path, err) : 0;
}

/* The walk */

static int scan_folder(struct scan *scan, struct folder *folder, const bool is_there[2],
                       struct error *err);

static int scan_subfolder(struct scan *scan, const struct folder *parent, const struct entry *entry,
                          struct error *err)
{
    scoped(folder_fini) struct folder folder = { .path = entry->path,
                                                 .index = parent->index,
                                                 .is_repository = parent->is_repository };
    bool is_there[2];
    for (enum side side = ANCESTOR; side <= SANDBOX; side++) {
        folder.rules[side] = (struct ignore){ &parent->rules[side], parent->rules[side].depth + 1 };
        folder.ignored[side] = entry->ignored[side];
        is_there[side] = S_ISDIR(entry->in[side].is.mode);
    }
    return scan_folder(scan, &folder, is_there, err);
}

/* Its place in the upper layer is made for it. */
static bool is_unused_live_folder(const struct scan *scan, const struct entry *entry)
{
    scoped_listing inside = { 0 };
    const struct view *own = &scan->views[SANDBOX];
    const struct view written = { own->fds, own->written, .guest = own->guest };
    return S_ISDIR(entry->in[SANDBOX].is.mode) && strings_contain(&scan->facts.live, entry->path) &&
           view_list(&written, entry->path, &inside, &(struct error){ 0 }) == 0 && !inside.count;
}

static int scan_entry(struct scan *scan, const struct folder *folder, struct entry *entry,
                      struct error *err)
{
    const char *path = entry->path, *name = entry->in[SANDBOX].name;
    uint64_t mode = entry->in[SANDBOX].is.mode, old_mode = entry->in[ANCESTOR].is.mode;
    const struct strings *wanted = &scan->options.paths;
    if ((!paths_cover(wanted, path) && !paths_any_within(wanted, path)) ||
        looks_the_same(scan, entry))
        return 0;
    /* The base's copy of a folder that a sync has since left on the host. */
    if (!old_mode && !S_ISDIR(mode) && !scan->views[SANDBOX].guest &&
        entry->in[SANDBOX].layer >= scan->views[SANDBOX].written &&
        path_within_any(path, &scan->facts.live))
        return 0;
    if (caution_is_git(name))
        return text_equal(name, ".git") && S_ISDIR(mode) ? scan_git(scan, path, 0, err) : 0;
    if (++scan->touched > TOUCHED_MAX || clock_now_ms() > scan->deadline_ms)
        return fail(err, E2BIG,
                    "there is too much to compare (the limits are %d paths and five minutes); name "
                    "fewer paths, or add build output to .gitignore",
                    TOUCHED_MAX);
    if (!old_mode &&
        (project_bars(&scan->record, path) || strings_contain(&scan->facts.hidden, path)))
        return omit(scan, OMITTED_HIDDEN, entry);
    if (folder->rules[ANCESTOR].depth >= DEPTH_MAX || strlen(path) > PATH_LENGTH_MAX)
        return omit(scan, OMITTED_OVERSIZE, entry);
    if (is_ignored(scan, folder, entry))
        return is_unused_live_folder(scan, entry)
                   ? 0
                   : omit(scan, entry->ignored[ANCESTOR] ? OMITTED_IGNORED : OMITTED_NEWLY_IGNORED,
                          entry);
    if (mode && !mode_is_file(mode) && !S_ISDIR(mode))
        omit(scan, OMITTED_SPECIAL, entry);
    if ((mode_is_file(mode) || mode_is_file(old_mode)) && paths_cover(wanted, path) &&
        compare_file(scan, folder, entry, err) < 0)
        return error_result(err);
    return S_ISDIR(mode) || S_ISDIR(old_mode) ? scan_subfolder(scan, folder, entry, err) : 0;
}

static int scan_folder(struct scan *scan, struct folder *folder, const bool is_there[2],
                       struct error *err)
{
    size_t changes_before = scan->changes.count;
    folder->both = (struct view_folders){ { &scan->views[ANCESTOR], &scan->views[SANDBOX] } };
    if (view_folders_list(&folder->both, folder->path, is_there, err) < 0)
        return error_result(err);
    load_rules(scan, folder);
    if (!folder->index || has(folder, ANCESTOR, ".git")) {
        folder->own_index.folder = folder->path;
        folder->index = &folder->own_index;
    }
    folder->is_repository |= either_has(folder, "HEAD") &&
                             (either_has(folder, "objects") || either_has(folder, "commondir"));
    for (struct entry entry = { 0 }; view_folders_next(&folder->both, entry.in);) {
        scoped_free char *path = path_join(folder->path, entry.in[SANDBOX].name);
        entry.path = path;
        if (scan_entry(scan, folder, &entry, err) < 0)
            return error_result(err);
    }
    if (is_there[SANDBOX] && scan->changes.count > changes_before)
        json_object_set_new_nocheck(scan->changes.folders, folder->path, json_null());
    return 0;
}

static struct scan scan;

static int load_own_files(struct helper_task *task, struct error *err)
{
    scoped_fd facts_fd = fd_move(&task->fds[SCAN_FACTS]);
    project_rules_read(message_text(&task->request, FIELD_RULES), &scan.record);
    return base_facts_read(facts_fd, &scan.facts, err);
}

static int scan_project(struct helper_task *task, struct error *err)
{
    static struct wire guest;
    const struct message *request = &task->request;
    size_t own = message_number(request, FIELD_OWN_LAYERS),
           shared = message_number(request, FIELD_SHARED_LAYERS);
    scoped(folder_fini) struct folder top = { .path = "" };
    wire_init(&guest, task->fds[SCAN_GUEST], -1, GUEST_PATIENCE_MS);
    scan.caller = &task->wire;
    scan.options.ignored = message_number(request, FIELD_IGNORED);
    scan.options.heads = message_number(request, FIELD_HEADS);
    message_list(request, FIELD_PATH, &scan.options.paths);
    scan.changes = (struct changes){ .spool_fd = task->fds[SCAN_SPOOL], .folders = json_object() };
    scan.views[SANDBOX] =
        (struct view){ task->fds + SCAN_LAYERS, own, message_number(request, FIELD_WRITTEN_LAYERS),
                       shared, .guest = guest.fd < 0 ? NULL : &guest };
    scan.views[ANCESTOR] = (struct view){ task->fds + SCAN_LAYERS + own,
                                          task->fd_count - SCAN_LAYERS - own, 0, shared };
    scan.deadline_ms = clock_now_ms() + SCAN_MAX_MS;
    return scan_folder(&scan, &top, (bool[]){ true, true }, err) < 0
               ? error_result(err)
               : changes_send(&task->wire, &scan.changes, err);
}

const struct helper_job helper_job_scan = { "scan", scan_project, load_own_files };
