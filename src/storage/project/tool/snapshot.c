/* Walks the host's project, decides what a sandbox sees of it, and writes what differs from the
 * last base into a new layer (storage/project/base.h). It follows no symlink in the project. */
#include "base/disk.h"
#include "base/sha256.h"
#include "base/tree.h"
#include "storage/project/base.h"
#include "storage/project/hiding.h"
#include "storage/project/ignore.h"
#include "storage/project/manifest.h"
#include "storage/project/tokens.h"
#include "storage/project/tool/copy.h"
#include "storage/project/tool/jobs.h"
#include "storage/project/tool/repository.h"

#define ENTRIES_MAX 2000000
#define DEPTH_MAX 200
#define SOURCE_LENGTH_MAX 3500
#define LIVE_ENTRIES 500 /* An ignored folder with more, or with more bytes, is not copied. */
#define LIVE_BYTES (32 * MIB)
#define LIVE_FOLDERS_MAX 64

struct snapshot {
    struct record record;
    struct base_facts facts;
    struct user_settings user;
    struct copier copier;
    struct buffer manifest;
    struct stat top;
    uint64_t began_ns, entries, whole_bytes;
    bool needs_whole;
};

/* The first is a working tree. The others are within a git folder. */
enum place { IN_FILES, IN_GIT, IN_MODULES, IN_OBJECTS, IN_LOGS, IN_OTHER };

struct folder {
    struct copy_folder out;
    const char *path;
    enum place place;
    struct ignore rules;
    bool ignored, in_live;
    bool secret; /* It would be hidden if git tracked nothing in it. */
    bool moved;  /* A git folder from outside the project. */
    const struct repository *repository;
    int fds[2]; /* A worktree's git folder is made of its own and of the common one. */
    const char *sources[2];
    const struct manifest_entry *old, *old_end; /* What the last base had in it. */
};

struct entry {
    const char *name, *path;
    const char *source; /* From the project, or absolute. */
    int dir_fd;
    struct stat stat;
    const struct manifest_entry *old; /* NULL unless the last base had it. */
    bool tracked;
};

static int fail_at(const struct entry *entry, struct error *err)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return fail(err, errno,
                    "the host's disk is nearly full, and has no room for a copy of '%.300s'; free "
                    "some space, or --hide the project's largest files",
                    entry->path);
    return fail(err, errno, "cannot copy '%.300s': %m", entry->path);
}

static size_t note(struct snapshot *self, const struct entry *entry, uint64_t flags)
{
    const struct stamp stamp = stamp_of(&entry->stat);
    flags |= stamp_doubt(&entry->stat, self->began_ns) | (entry->tracked ? MANIFEST_TRACKED : 0);
    return manifest_add(&self->manifest, (struct manifest_entry){ stamp, .flags = flags },
                        entry->name, entry->source);
}

/* The functions that take an entry return 1 if the base has it, and 0 if not. */

static int hide(struct snapshot *self, const struct entry *entry)
{
    strings_add(&self->facts.hidden, entry->path);
    note(self, entry, project_masks(&self->record, entry->path) ? MANIFEST_ONLY_INODE : 0);
    return 0;
}

static bool is_unchanged(const struct entry *entry)
{
    return manifest_vouches(entry->old, &entry->stat);
}

static uint64_t hash_of(const struct buffer *bytes)
{
    struct sha256 hash = sha256_of(buffer_bytes(bytes));
    hash.text[16] = '\0';
    return strtoull(hash.text, NULL, 16);
}

static int take_bytes(struct snapshot *self, struct folder *folder, const struct entry *entry,
                      struct buffer *bytes, struct error *err)
{
    uint64_t hash = hash_of(bytes);
    if (!(entry->old && entry->old->rewritten == hash) &&
        copy_file(&self->copier, &folder->out, entry->name, &entry->stat, -1, bytes) < 0)
        return fail_at(entry, err);
    size_t offset = note(self, entry, MANIFEST_IN_BASE);
    manifest_at(&self->manifest, offset)->rewritten = hash;
    return 1;
}

static int take_config(struct snapshot *self, struct folder *folder, const struct entry *entry,
                       struct error *err)
{
    scoped_buffer bytes = { 0 };
    scoped_free char *ignore = xformat(WORKSPACE "/%s/" OUTSIDE_IGNORE_FILE, folder->path);
    const struct fd_path source = fd_path(entry->dir_fd, entry->name);
    if (text_equal(entry->name, "config")) {
        buffer_append_text(&bytes, buffer_text(&self->user.config));
        config_append(&bytes, "core.excludesFile", ignore);
        /* The index has the host's inodes and owners, and git would read every file again. */
        buffer_append_text(&bytes, "\tcheckStat = minimal\n\ttrustctime = false\n");
    }
    if (project_shows(&self->record, entry->path))
        file_read(AT_FDCWD, source.text, MIB, &bytes);
    else
        repository_copy_config(source.text, folder->moved, &bytes);
    return take_bytes(self, folder, entry, &bytes, err);
}

static int take_file(struct snapshot *self, struct folder *folder, const struct entry *entry,
                     struct error *err)
{
    scoped_buffer bytes = { 0 }, stripped = { 0 };
    bool in_git = folder->place == IN_GIT, symlink = S_ISLNK(entry->stat.st_mode);
    if (!symlink && folder->place != IN_FILES &&
        (text_equal(entry->name, "config.worktree") ||
         (in_git && text_equal(entry->name, "config"))))
        return take_config(self, folder, entry, err);
    self->whole_bytes += DISK_ENTRY_BYTES + (uint64_t)entry->stat.st_size;
    if (is_unchanged(entry) && entry->tracked == ((entry->old->flags & MANIFEST_TRACKED) != 0))
        return note(self, entry, MANIFEST_IN_BASE | (entry->old->flags & MANIFEST_UNWATCHED)), 1;
    scoped_fd fd = symlink ? -1
                           : openat(entry->dir_fd, entry->name,
                                    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool has_urls = folder->place == IN_LOGS || (in_git && text_equal(entry->name, "FETCH_HEAD"));
    bool examined = !entry->tracked && folder->place != IN_OBJECTS &&
                    (uint64_t)entry->stat.st_size <= TOKENS_FILE_MAX;
    bool read_whole = symlink || has_urls || examined;
    if ((fd < 0 && !symlink) ||
        (read_whole && project_read_file(entry->dir_fd, entry->name, GIB, &bytes) < 0))
        return errno == EACCES ? hide(self, entry) : errno == ENOENT ? 0 : fail_at(entry, err);
    if (examined && !has_urls &&
        project_hides_contents(&self->record, entry->path, buffer_bytes(&bytes)))
        return hide(self, entry);
    if (has_urls)
        tokens_strip_urls(buffer_bytes(&bytes), &stripped);
    if (copy_file(&self->copier, &folder->out, entry->name, &entry->stat, read_whole ? -1 : fd,
                  has_urls ? &stripped : &bytes) < 0)
        return fail_at(entry, err);
    note(self, entry,
         MANIFEST_IN_BASE |
             (folder->place == IN_OBJECTS && !strstr(entry->path, "/info/") ? MANIFEST_UNWATCHED
                                                                            : 0));
    return 1;
}

/* Folders */

static void folder_fini(struct folder *folder)
{
    copy_end_folder(&folder->out);
    ignore_fini(&folder->rules);
    fd_drop(&folder->fds[0]);
    fd_drop(&folder->fds[1]);
}

static void add_rules(struct folder *folder, const char *name)
{
    scoped_buffer text = { 0 };
    if (project_read_file(folder->fds[0], name, IGNORE_FILE_MAX, &text) == 0)
        ignore_add(&folder->rules, text.data, text.length);
}

static bool has(const struct folder *folder, const char *name)
{
    return faccessat(folder->fds[0], name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool ignores(const struct folder *folder, const char *name, bool is_folder)
{
    scoped_free char *path = path_join(folder->path, name);
    return folder->ignored || ignore_matches(&folder->rules, path, is_folder);
}

struct tally {
    const struct folder *folder;
    uint64_t entries, bytes;
};

static bool is_large(const struct tally *tally)
{
    return tally->entries > LIVE_ENTRIES || tally->bytes > LIVE_BYTES;
}

static int count_ignored(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    struct tally *tally = user;
    if (entry->depth == 1 && !ignores(tally->folder, entry->name, S_ISDIR(entry->stat.st_mode)))
        return TREE_SKIP;
    tally->entries++;
    tally->bytes += S_ISREG(entry->stat.st_mode) ? (uint64_t)entry->stat.st_size : 0;
    return is_large(tally) ? TREE_STOP : TREE_CONTINUE;
}

/* It is ignored, or by a rule that ends in a star, whatever is put in it is, and that is much. */
static bool stays_on_host(const struct snapshot *self, const struct folder *folder)
{
    struct tally tally = { folder };
    scoped_free char *absolute = path_join(self->record.project, folder->path);
    if (folder->in_live || folder->secret || *folder->sources[0] == '/' ||
        self->facts.live.count == LIVE_FOLDERS_MAX || !ignores(folder, "\001", false) ||
        paths_any_within(&self->record.masks, absolute))
        return false;
    tree_walk(folder->fds[0], ".",
              &(struct tree_visitor){ count_ignored, .user = &tally, .lenient = true },
              &(struct error){ 0 });
    return is_large(&tally);
}

static enum place place_of(const struct folder *parent, const struct folder *folder,
                           const char *name)
{
    static const struct {
        const char *name;
        enum place place;
    } parts[] = { { "modules", IN_MODULES },
                  { "objects", IN_OBJECTS },
                  { "lfs", IN_OBJECTS },
                  { "logs", IN_LOGS } };
    if (parent->place == IN_FILES)
        return text_equal(name, ".git") ? IN_GIT : IN_FILES;
    if (parent->place == IN_MODULES)
        return has(folder, "HEAD") ? IN_GIT : IN_MODULES;
    for (size_t i = 0;
         parent->place != IN_OBJECTS && parent->place != IN_LOGS && i < COUNT_OF(parts); i++)
        if (text_equal(name, parts[i].name) &&
            (parent->place == IN_GIT || parts[i].place == IN_LOGS))
            return parts[i].place;
    return parent->place == IN_GIT ? IN_OTHER : parent->place;
}

static int walk(struct snapshot *self, struct folder *folder, struct error *err);

static bool is_dependencies(const struct folder *folder, const char *name)
{
    return text_equal(name, "node_modules") || has(folder, "pyvenv.cfg") ||
           has(folder, "CACHEDIR.TAG");
}

/* `elsewhere` has the two folders that a ".git" file stands for, or is NULL. */
static int take_folder(struct snapshot *self, struct folder *parent, const struct entry *entry,
                       char *const *elsewhere, struct error *err)
{
    const struct manifest_entry *old =
        entry->old && S_ISDIR(entry->old->stamp.mode) ? entry->old : NULL;
    scoped_repository own = { 0 };
    scoped(folder_fini) struct folder folder = {
        .out = { &parent->out, entry->name, &entry->stat, -1 },
        .path = entry->path,
        .rules = { &parent->rules, parent->rules.depth + 1 },
        .in_live = parent->in_live,
        .secret = parent->secret ||
                  (entry->tracked && project_hides_entry(&self->record, entry->path, false)),
        .moved = elsewhere != NULL,
        .repository = parent->repository,
        .fds = { elsewhere ? folder_open(AT_FDCWD, elsewhere[0])
                           : folder_open(entry->dir_fd, entry->name),
                 -1 },
        .sources = { entry->source, elsewhere ? elsewhere[1] : NULL },
        .old = old ? manifest_skip(old, old->size) : NULL,
        .old_end = old ? manifest_skip(old, old->tree_size) : NULL,
    };
    if (folder.fds[0] < 0 ||
        (folder.sources[1] && (folder.fds[1] = folder_open(AT_FDCWD, folder.sources[1])) < 0))
        return errno == EACCES ? hide(self, entry) : errno == ENOENT ? 0 : fail_at(entry, err);
    folder.place = place_of(parent, &folder, entry->name);
    if (folder.place == IN_FILES) {
        folder.ignored = ignores(parent, entry->name, true) ||
                         (!entry->tracked && is_dependencies(&folder, entry->name));
        add_rules(&folder, ".gitignore");
    } else {
        folder.ignored = parent->place == IN_GIT ? text_equal(entry->name, "lfs") : parent->in_live;
    }
    bool live = (folder.place == IN_FILES || folder.ignored) && stays_on_host(self, &folder);
    bool skipped =
        live && !entry->tracked && (folder.place != IN_FILES || ignores(parent, entry->name, true));
    if (live)
        strings_add(&self->facts.live, entry->path);
    /* Whiteouts for its earlier copy would hide the host's files. */
    self->needs_whole |= live && old && !(old->flags & MANIFEST_LIVE);
    folder.in_live |= live;
    if ((!old || old->stamp.mode != entry->stat.st_mode) &&
        copy_make_folder(&self->copier, &folder.out) < 0)
        return fail_at(entry, err);
    if (folder.place == IN_FILES && !skipped && has(&folder, ".git")) {
        scoped_free char *absolute = path_join(self->record.project, entry->path);
        repository_open(&own, absolute);
        folder.repository = &own;
    }
    size_t offset = note(self, entry,
                         MANIFEST_IN_BASE | (live ? MANIFEST_LIVE : 0) |
                             (folder.place == IN_GIT && !elsewhere ? MANIFEST_BY_NAMES : 0) |
                             (skipped ? MANIFEST_ONLY_INODE : 0));
    if (!skipped && walk(self, &folder, err) < 0)
        return error_result(err);
    manifest_at(&self->manifest, offset)->tree_size = self->manifest.length - offset;
    return 1;
}

static void watch(struct snapshot *self, const char *source)
{
    struct entry entry = { "", .source = source };
    if (fstatat(SNAPSHOT_PROJECT, source, &entry.stat, AT_EMPTY_PATH) < 0)
        entry.stat = (struct stat){ 0 };
    note(self, &entry, MANIFEST_FOLLOW);
}

/* A worktree's or a submodule's git folder outside the project is brought in as ".git". */
static int take_git_file(struct snapshot *self, struct folder *folder, struct entry *entry,
                         struct error *err)
{
    scoped_free char *work_tree = path_join(self->record.project, folder->path);
    scoped_free char *own = NULL, *common = NULL;
    if (!repository_find_elsewhere(work_tree, &own, &common) ||
        path_beneath(own, self->record.project) || stat(own, &entry->stat) < 0)
        return take_file(self, folder, entry, err);
    watch(self, entry->source);
    if (common)
        watch(self, common);
    entry->source = own;
    return take_folder(self, folder, entry, (char *[]){ own, common }, err);
}

/* Root reads anything, and shows only what the project's owner could read. */
static bool is_closed_to_owner(const struct snapshot *self, const struct stat *entry)
{
    return !geteuid() && entry->st_uid != self->top.st_uid && !S_ISLNK(entry->st_mode) &&
           !(entry->st_mode & (entry->st_gid == self->top.st_gid ? S_IRGRP : S_IROTH));
}

static bool is_mount(const struct entry *entry)
{
    struct statx found;
    return statx(entry->dir_fd, entry->name, AT_SYMLINK_NOFOLLOW, 0, &found) == 0 &&
           found.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int take_entry(struct snapshot *self, struct folder *folder, struct entry *entry,
                      struct error *err)
{
    const struct record *record = &self->record;
    if (++self->entries > ENTRIES_MAX)
        return fail(
            err, E2BIG,
            "it has more than %d files; --hide its largest folders, or add them to .gitignore",
            ENTRIES_MAX);
    if (fstatat(entry->dir_fd, entry->name, &entry->stat, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : errno == EACCES ? hide(self, entry) : fail_at(entry, err);
    bool is_folder = S_ISDIR(entry->stat.st_mode), in_files = folder->place == IN_FILES;
    scoped_free char *absolute = path_join(record->project, entry->path);
    entry->tracked = in_files && repository_tracks(folder->repository, absolute);
    if ((!is_folder && !mode_is_file(entry->stat.st_mode)) ||
        (!in_files && text_equal(entry->name + MAX(strlen(entry->name), 5) - 5, ".lock")) ||
        (folder->in_live && !entry->tracked && !text_equal(entry->name, ".gitignore") &&
         ignores(folder, entry->name, is_folder)))
        return 0;
    if (project_masks(record, entry->path) || is_closed_to_owner(self, &entry->stat) ||
        (folder->secret && !entry->tracked && !project_shows(record, entry->path)) ||
        project_hides_entry(record, entry->path,
                            entry->tracked || (!in_files && text_equal(entry->name, "config"))) ||
        ((is_folder || !is_unchanged(entry)) && is_mount(entry)) ||
        (is_folder && folder->rules.depth >= DEPTH_MAX) ||
        strlen(entry->source) > SOURCE_LENGTH_MAX)
        return hide(self, entry);
    if (is_folder)
        return take_folder(self, folder, entry, NULL, err);
    if (entry->tracked && ignores(folder, entry->name, false))
        strings_add(&self->facts.tracked, entry->path);
    return in_files && text_equal(entry->name, ".git") ? take_git_file(self, folder, entry, err)
                                                       : take_file(self, folder, entry, err);
}

/* Which of a moved git folder's two parts a name comes from, or -1 for neither. */
static int part_for(const struct folder *folder, const char *name)
{
    if (!folder->sources[1])
        return 0;
    if (text_index(WORDS("commondir", "gitdir", "locked", "worktrees", "logs"), name) >= 0)
        return -1;
    return text_index(WORDS("objects", "refs", "packed-refs", "reftable", "config", "hooks", "lfs",
                            "shallow", "rr-cache"),
                      name) >= 0 ||
           (text_equal(name, "info") && !has(folder, "info/sparse-checkout"));
}

/* Objects come last, so that they are there for whatever a commit meanwhile has made refs say. */
static int compare_names(const char *a, const char *b)
{
    int order = text_equal(a, "objects") - text_equal(b, "objects");
    return order ? order : strcmp(a, b);
}

static int compare_items(const void *a, const void *b)
{
    return compare_names(*(char *const *)a, *(char *const *)b);
}

static int list(const struct folder *folder, struct strings *names, struct error *err)
{
    for (int part = 0; part < 2 && folder->fds[part] >= 0; part++) {
        scoped_strings found = { 0 };
        if (folder_list(folder->fds[part], &found) < 0)
            return fail(err, errno, "cannot read '%.300s': %m", folder->path);
        for (size_t i = 0; i < found.count; i++)
            if (part_for(folder, found.items[i]) == part &&
                !text_equal(found.items[i], OUTSIDE_IGNORE_FILE))
                strings_add(names, found.items[i]);
    }
    if (folder->place == IN_GIT)
        strings_add(names, OUTSIDE_IGNORE_FILE);
    if (names->count)
        qsort(names->items, names->count, sizeof(char *), compare_items);
    return 0;
}

/* Passes over what the last base had before `name`, or with NULL the rest, marking it deleted. */
static int advance(struct snapshot *self, struct folder *folder, const char *name,
                   const struct manifest_entry **same)
{
    *same = NULL;
    while (folder->old < folder->old_end && !*same) {
        const struct manifest_entry *old = folder->old;
        int order = name && *manifest_name(old) ? compare_names(manifest_name(old), name) : -1;
        if (order > 0)
            break;
        folder->old = manifest_skip(old, old->tree_size);
        if (!(old->flags & MANIFEST_IN_BASE))
            continue;
        if (!order)
            *same = old;
        else if (copy_whiteout(&self->copier, &folder->out, manifest_name(old)) < 0)
            return -1;
    }
    return 0;
}

static int take_outside_rules(struct snapshot *self, struct folder *folder, struct entry *entry,
                              struct error *err)
{
    size_t offset = self->manifest.length;
    entry->stat =
        (struct stat){ .st_mode = S_IFREG | 0644, .st_mtim = folder->out.source->st_mtim };
    int result = take_bytes(self, folder, entry, &self->user.ignore, err);
    if (result > 0)
        manifest_at(&self->manifest, offset)->flags |= MANIFEST_UNWATCHED;
    return result;
}

static int walk(struct snapshot *self, struct folder *folder, struct error *err)
{
    scoped_strings names = { 0 };
    if (list(folder, &names, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < names.count && !self->needs_whole; i++) {
        const char *name = names.items[i];
        int part = part_for(folder, name) > 0;
        scoped_free char *path = path_join(folder->path, name),
                         *source = path_join(folder->sources[part], name);
        struct entry entry = { name, path, source, folder->fds[part] };
        if (advance(self, folder, name, &entry.old) < 0)
            return fail_at(&entry, err);
        int taken = text_equal(name, OUTSIDE_IGNORE_FILE)
                        ? take_outside_rules(self, folder, &entry, err)
                        : take_entry(self, folder, &entry, err);
        if (taken < 0)
            return taken;
        if (!taken && entry.old && copy_whiteout(&self->copier, &folder->out, name) < 0)
            return fail_at(&entry, err);
    }
    struct entry rest = { .path = folder->path };
    return !self->needs_whole && advance(self, folder, NULL, &rest.old) < 0 ? fail_at(&rest, err)
                                                                            : 0;
}

static bool same_list(const struct strings *a, const struct strings *b)
{
    scoped_free char *one = strings_join(a, "//"), *other = strings_join(b, "//");
    return text_equal(one, other);
}

static bool has_same_facts(const struct base_facts *facts, const char *state, const char *last)
{
    scoped_free char *path = xformat("%s/frozen/%s", state, last);
    scoped_fd fd = folder_open(AT_FDCWD, path);
    scoped_base_facts old = { 0 };
    return base_facts_read(fd, &old, &(struct error){ 0 }) == 0 &&
           same_list(&old.hidden, &facts->hidden) && same_list(&old.live, &facts->live) &&
           same_list(&old.tracked, &facts->tracked) && text_equal(old.ignore, facts->ignore) &&
           text_equal(old.identity ? old.identity : "", facts->identity ? facts->identity : "");
}

static int walk_project(struct snapshot *self, const struct manifest *last, struct error *err)
{
    scoped_repository repository = { 0 };
    scoped(folder_fini) struct folder top = { .out.fd = SNAPSHOT_FILES,
                                              .path = "",
                                              .repository = &repository,
                                              .fds = { folder_open(SNAPSHOT_PROJECT, "."), -1 },
                                              .sources = { "" },
                                              .old = manifest_begin(last),
                                              .old_end = manifest_end(last) };
    buffer_append(&self->manifest, &(struct manifest_header){ 0 }, sizeof(struct manifest_header));
    fstat(SNAPSHOT_PROJECT, &self->top);
    watch(self, "");
    repository_open(&repository, self->record.project);
    user_settings_read(&self->user, &repository, self->record.project);
    if (repository.git && !has(&top, ".git"))
        strings_adopt(&self->user.files, path_join(git_repository_path(repository.git), "index"));
    for (size_t i = 0; i < self->user.files.count; i++)
        watch(self, self->user.files.items[i]);
    self->facts.ignore = buffer_text(&self->user.ignore);
    self->facts.identity =
        has(&top, ".git") || !self->user.config.length ? NULL : buffer_text(&self->user.config);
    ignore_add(&top.rules, self->user.ignore.data, self->user.ignore.length);
    add_rules(&top, ".git/info/exclude");
    add_rules(&top, ".gitignore");
    return walk(self, &top, err);
}

/* Returns a SNAPSHOT_ value. */
static int snapshot(struct wire *wire, struct error *err)
{
    static struct snapshot self;
    scoped_manifest last = { 0 };
    struct message request;
    struct timespec now;
    if (wire_receive(wire, &request, err) < 0)
        return error_result(err);
    const char *last_name = message_text(&request, FIELD_TARGET),
               *state = message_text(&request, FIELD_PATH);
    struct bytes ids = message_bytes(&request, SNAPSHOT_IDS);
    memcpy(&self.copier.ids, ids.data, MIN(ids.size, sizeof self.copier.ids));
    project_rules_read(message_text(&request, FIELD_DATA), &self.record);
    strings_add(&self.record.masks, state);
    self.facts.origin = xstrdup(message_text(&request, FIELD_NAME));
    self.copier.progress = wire;
    clock_gettime(CLOCK_REALTIME, &now);
    self.began_ns = timespec_ns(now);
    if (last_name)
        manifest_load(&last, SNAPSHOT_CACHE, MANIFEST_FILE);
    if (walk_project(&self, &last, err) < 0)
        return error_result(err);
    if (self.needs_whole)
        return SNAPSHOT_NEEDS_WHOLE;
    bool same = last_name && !self.copier.wrote && has_same_facts(&self.facts, state, last_name);
    if (manifest_save(&self.manifest, SNAPSHOT_CACHE, MANIFEST_DRAFT,
                      same ? last_name : self.facts.origin, self.whole_bytes,
                      self.copier.bytes + (last.header ? last.header->stack_bytes : 0)) < 0)
        return fail(err, errno, "cannot write to the state directory: %m");
    if (same)
        return SNAPSHOT_SAME;
    return base_facts_write(SNAPSHOT_LAYER, &self.facts, err) < 0 ? error_result(err)
                                                                  : SNAPSHOT_CHANGED;
}

int snapshot_main(void)
{
    scoped_wire wire = WIRE_CLOSED;
    scoped_buffer reply = { 0 };
    struct error err;
    wire_init(&wire, STDIN_FILENO, -1, 0);
    umask(0);
    fd_allow_many();
    int result = snapshot(&wire, &err);
    message_begin(&reply, MESSAGE_OK);
    message_add_number(&reply, FIELD_CODE, (uint64_t)result);
    if (result < 0)
        message_from_error(&reply, &err);
    return wire_send(&wire, &reply, &err) < 0;
}
