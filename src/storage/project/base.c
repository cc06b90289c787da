#include "storage/project/base.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/sha256.h"
#include "base/tree.h"
#include "storage/layers/layers.h"
#include "storage/layers/overlay.h"
#include "storage/project/hiding.h"
#include "storage/project/host.h"
#include "storage/project/manifest.h"

#define BASES "bases"
#define FACTS_FILE "base.json"
#define PROJECT_LINK "project"
#define WHOLE_LEVEL 100 /* So that no merger takes in the layer with most of the files. */
#define STACK_DEPTH_MAX 32
#define STACK_SLACK_BYTES (64 * MIB)
#define TURN_MS (60 * MINUTE_MS)

static const struct document_format facts_format = { 1, 64 * MIB, "the project's base" };

void base_facts_fini(struct base_facts *facts)
{
    free(facts->origin);
    strings_fini(&facts->hidden);
    strings_fini(&facts->live);
    strings_fini(&facts->tracked);
    free(facts->ignore);
    free(facts->identity);
    *facts = (struct base_facts){ 0 };
}

int base_facts_read(int layer_fd, struct base_facts *facts, struct error *err)
{
    scoped_json *json = NULL;
    if (document_load(&facts_format, layer_fd, FACTS_FILE, &json, err) < 0)
        return error_result(err);
    facts->origin = json_name_value(json_object_get(json, "origin"));
    facts->ignore = json_name_value(json_object_get(json, "ignore"));
    facts->identity = json_name_value(json_object_get(json, "identity"));
    json_names_value(json_object_get(json, "hidden"), &facts->hidden);
    json_names_value(json_object_get(json, "live"), &facts->live);
    json_names_value(json_object_get(json, "tracked"), &facts->tracked);
    return facts->origin && facts->ignore ? 0
                                          : fail(err, EBADMSG, "%s is damaged", facts_format.what);
}

int base_facts_write(int layer_fd, const struct base_facts *facts, struct error *err)
{
    scoped_json *json = json_pack("{s:s, s:o, s:o, s:o}", "origin", facts->origin, "hidden",
                                  json_names(&facts->hidden), "live", json_names(&facts->live),
                                  "ignore", json_name(facts->ignore));
    json_put(json, "tracked", json_names(&facts->tracked));
    json_put(json, "identity", json_name(facts->identity));
    return document_save(&facts_format, layer_fd, FACTS_FILE, json, false, err);
}

int base_open_layer(const struct store *store, const char *name, struct error *err)
{
    scoped_free char *path = xformat("frozen/%s", name);
    int fd = folder_open(store->fd, path);
    return fd < 0 ? fail(err, EIO, "cannot open %.500s/%s: %s", store->path, path, strerror(errno))
                  : fd;
}

int base_facts_load(const struct store *store, const char *name, struct base_facts *facts,
                    struct error *err)
{
    scoped_fd fd = base_open_layer(store, name, err);
    return fd < 0 ? fd : base_facts_read(fd, facts, err);
}

/* Who owns the files of a sandbox's bases. */
static int base_ids(const struct record *record, struct idmap *ids, struct error *err)
{
    *ids = record->ids;
    if (record->project_sent && idmap_choose(ids, err) < 0)
        return error_result(err);
    *ids = (struct idmap){ .uid = ids->uid, .gid = ids->gid };
    return 0;
}

int base_list_layers(const struct store *store, const char *top, struct strings *paths,
                     struct error *err)
{
    scoped_stack stack = { 0 };
    if (frozen_stack_load(&stack, store, top, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < stack.count; i++)
        strings_adopt(paths, frozen_path(stack.items[i].name, "project"));
    return 0;
}

int base_open_view(const struct store *store, const char *top, struct view *view, struct error *err)
{
    scoped_strings paths = { 0 };
    if (base_list_layers(store, top, &paths, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < paths.count; i++)
        if (view_add_layer(view, store->fd, paths.items[i]) < 0)
            return fail(err, EIO, "cannot open %.500s/%s: %s", store->path, paths.items[i],
                        strerror(errno));
    return 0;
}

static int open_holder(const struct box_spec *spec, struct error *err)
{
    int fd = folder_make(spec->dir_fd, BASES, 0700);
    return fd < 0 ? fail(err, errno, "cannot write to the state directory: %m") : fd;
}

static int hold(const struct box_spec *spec, const char *name, struct error *err)
{
    scoped_fd holder = open_holder(spec, err);
    return holder < 0 ? holder
                      : frozen_hold(spec->store, holder, name, !spec->record->temporary, err);
}

int base_hold(const struct box_spec *spec, struct error *err)
{
    if (!spec->record->ancestor)
        return 0;
    return hold(spec, spec->record->base, err) < 0 ? error_result(err)
                                                   : hold(spec, spec->record->ancestor, err);
}

void base_settle(const struct box_spec *spec)
{
    scoped_strings kept = { 0 };
    scoped_fd holder = folder_open(spec->dir_fd, BASES);
    const char *name, *base, *ancestor;
    json_t *saved;
    if (spec->record->base)
        words_add(&kept, WORDS(spec->record->base, spec->record->ancestor));
    json_object_foreach (spec->record->checkpoint_bases, name, saved) {
        if (json_unpack(saved, "{s:s, s:s}", "base", &base, "ancestor", &ancestor) == 0)
            words_add(&kept, WORDS(base, ancestor));
    }
    frozen_release(holder, &kept);
}

struct draft {
    struct frozen layer;
    int fd, files_fd;
};

static void draft_fini(struct draft *draft)
{
    fd_drop(&draft->fd);
    fd_drop(&draft->files_fd);
}

#define scoped_draft scoped(draft_fini) struct draft

/* An empty layer over `top`, or over nothing, which the folder `holder_fd` holds. */
static int draft_begin(struct draft *draft, const struct box_spec *spec, int holder_fd,
                       const char *top, struct error *err)
{
    struct record owner = { .temporary = true };
    *draft = (struct draft){ .layer.level = top ? 0 : WHOLE_LEVEL, .fd = -1, .files_fd = -1 };
    if (base_ids(spec->record, &owner.ids, err) < 0 ||
        layers_choose_parent(&(struct box_spec){ spec->store, &owner, holder_fd }, top,
                             &draft->layer, err) < 0)
        return error_result(err);
    draft->layer.ids = owner.ids;
    if ((draft->fd = frozen_create(spec->store, holder_fd, &draft->layer, false, err)) < 0)
        return error_result(err);
    scoped_fd parts_fd = idmap_make_folder(&owner.ids, draft->fd, "files", 0700);
    if ((draft->files_fd = idmap_make_folder(&owner.ids, parts_fd, "project", 0755)) < 0)
        return fail(err, errno, "cannot make a layer in %.600s: %m", spec->store->path);
    return 0;
}

/* Taking a base */

/* Returns a SNAPSHOT_ value. */
static int run_snapshot(const struct box_spec *spec, const struct draft *draft, const int fds[2],
                        const char *last, const struct base_watcher *watcher, struct error *err)
{
    scoped_free char *path = program_path("cubby-git", err);
    scoped_free char *rules = project_rules_write(spec->record);
    scoped_strings argv = { 0 };
    scoped_program program = PROGRAM_NONE;
    scoped_wire wire = WIRE_CLOSED;
    scoped_fd theirs = -1;
    scoped_buffer request = { 0 };
    if (!path)
        return error_result(err);
    if (fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &wire.fd, &theirs) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    wire.cancel_fd = box_cancel_fd(spec);
    words_add(&argv, WORDS(path, "snapshot"));
    message_begin(&request, MESSAGE_OK);
    message_add_text(&request, FIELD_DATA, rules);
    message_add_bytes(&request, SNAPSHOT_IDS, &draft->layer.ids, sizeof draft->layer.ids);
    message_add_text(&request, FIELD_PATH, spec->store->path);
    message_add_text(&request, FIELD_NAME, draft->layer.name);
    message_add_text(&request, FIELD_TARGET, last);
    const int passed[SNAPSHOT_FDS] = { theirs,          -1,    error_log_fd(), fds[0], draft->fd,
                                       draft->files_fd, fds[1] };
    if (program_start(&(struct program_call){ &argv }, passed, SNAPSHOT_FDS, &program, err) < 0)
        return error_result(err);
    fd_drop(&theirs);
    if (wire_send(&wire, &request, err) < 0)
        return error_result(err);
    for (struct message news; wire_receive(&wire, &news, err) == 0;) {
        if (news.type == MESSAGE_OK)
            return (int)message_number(&news, FIELD_CODE);
        if (watcher && watcher->progress)
            watcher->progress(watcher->user, "copying the project",
                              message_number(&news, FIELD_OFFSET), 0);
    }
    return error_result(err);
}

/* Each layer slows every lookup a little, and keeps the files that later ones replaced. */
static bool is_worth_extending(const struct store *store, const struct manifest_header *last)
{
    scoped_stack stack = { 0 };
    return last && last->stack_bytes <= 2 * last->whole_bytes + STACK_SLACK_BYTES &&
           frozen_stack_load(&stack, store, last->top, &(struct error){ 0 }) == 0 &&
           stack.count < STACK_DEPTH_MAX;
}

/* `fds` are the cache's folder and the project's. */
static char *take_new(const struct box_spec *spec, const int fds[2], const char *last,
                      const struct base_watcher *watcher, struct error *err)
{
    scoped_draft draft;
    int result = draft_begin(&draft, spec, fds[0], last, err) < 0
                     ? -1
                     : run_snapshot(spec, &draft, fds, last, watcher, err);
    if (result == SNAPSHOT_NEEDS_WHOLE && last)
        return take_new(spec, fds, NULL, watcher, err);
    if (result < 0)
        return NULL;
    if (renameat(fds[0], MANIFEST_DRAFT, fds[0], MANIFEST_FILE) < 0) {
        error_set(err, errno, "cannot write to the state directory: %m");
        return NULL;
    }
    return xstrdup(result == SNAPSHOT_SAME && last ? last : draft.layer.name);
}

char *base_cache_path(const struct record *record, struct error *err)
{
    struct idmap ids;
    if (base_ids(record, &ids, err) < 0)
        return NULL;
    scoped_strings masks = { 0 };
    for (size_t i = 0; i < record->masks.count; i++)
        if (path_beneath(record->masks.items[i], record->project))
            strings_add(&masks, record->masks.items[i]);
    scoped_json *key = json_pack("[oooooII]", json_name(record->project),
                                 json_name(getenv("HOME") ? getenv("HOME") : ""),
                                 json_names(&record->hide), json_names(&record->show),
                                 json_names(&masks), (json_int_t)ids.uid, (json_int_t)ids.gid);
    scoped_free char *text = json_dumps(key, JSON_COMPACT);
    return xformat(BASES "/%.32s", sha256_of(bytes_of(text)).text);
}

static int open_cache(const struct box_spec *spec, struct error *err)
{
    const struct record *record = spec->record;
    scoped_free char *path = base_cache_path(record, err);
    if (!path)
        return error_result(err);
    for (;;) {
        struct stat held;
        scoped_fd fd = folder_make(spec->store->fd, path, 0700);
        if (fd < 0)
            return fail(err, errno, "cannot write to the state directory: %m");
        if (store_await_lock(fd, TURN_MS, box_cancel_fd(spec), err) < 0)
            return error_result(err);
        if (fstat(fd, &held) == 0 && !held.st_nlink)
            continue; /* A sweep had the lock. */
        if (symlinkat(record->project, fd, PROJECT_LINK) < 0)
            futimens(fd, NULL);
        return fd_move(&fd);
    }
}

char *base_take(const struct box_spec *spec, const struct base_watcher *watcher, struct error *err)
{
    scoped_fd project_fd = host_open_project(spec->record->project, err);
    if (project_fd < 0 || host_check_project(spec, project_fd, err) < 0)
        return NULL;
    scoped_fd cache_fd = open_cache(spec, err);
    scoped_manifest manifest = { 0 };
    scoped_strings kept = { 0 };
    if (cache_fd < 0)
        return NULL;
    manifest_load(&manifest, cache_fd, MANIFEST_FILE);
    scoped_free char *last = manifest.header ? xstrdup(manifest.header->top) : NULL;
    scoped_free char *name =
        last && manifest_holds(&manifest, project_fd) && hold(spec, last, err) == 0
            ? xstrdup(last)
            : take_new(spec, (const int[]){ cache_fd, project_fd },
                       is_worth_extending(spec->store, manifest.header) ? last : NULL, watcher,
                       err);
    if (name || last)
        strings_add(&kept, name ? name : last);
    frozen_release(cache_fd, &kept);
    if (name && hold(spec, name, err) < 0)
        free(take(name));
    flock(cache_fd, LOCK_UN);
    return take(name);
}

/* Amending one. These two fail as system calls do. */

/* A folder takes the place of a whiteout, but not of a file: that already hides what was in it. */
static int make_parents(const struct draft *draft, const char *path, const char **name)
{
    scoped_fd fd = folder_open(draft->files_fd, ".");
    *name = path;
    for (const char *slash; fd >= 0 && (slash = strchr(*name, '/')); *name = slash + 1) {
        scoped_free char *step = xstrndup(*name, (size_t)(slash - *name));
        struct stat found;
        if (fstatat(fd, step, &found, AT_SYMLINK_NOFOLLOW) == 0 && overlay_is_whiteout(&found))
            unlinkat(fd, step, 0);
        int next = idmap_make_folder(&draft->layer.ids, fd, step, 0755);
        fd_replace(&fd, next < 0 && errno == EEXIST ? folder_open(fd, step) : next);
    }
    return fd_move(&fd);
}

static int put(const struct draft *draft, const struct change *change, struct buffer *bytes)
{
    const char *name;
    mode_t mode = change->after.mode;
    scoped_fd fd = make_parents(draft, change->path, &name);
    if (fd < 0)
        return !mode && (errno == ENOTDIR || errno == ELOOP) ? 0 : -1;
    if ((!mode ? overlay_add_whiteout(fd, name)
         : S_ISLNK(mode)
             ? symlinkat(buffer_text(bytes), fd, name)
             : file_write(fd, name, bytes->data, bytes->length, 0600 | (mode & S_IXUSR))) < 0)
        return -1;
    return fchownat(fd, name, (uid_t)draft->layer.ids.uid, (gid_t)draft->layer.ids.gid,
                    AT_SYMLINK_NOFOLLOW);
}

char *base_amend(const struct box_spec *spec, const char *top, const struct changes *changes,
                 struct error *err)
{
    scoped_draft draft = { .fd = -1, .files_fd = -1 };
    scoped_fd holder = open_holder(spec, err), top_fd = base_open_layer(spec->store, top, err);
    if (holder < 0 || top_fd < 0 || draft_begin(&draft, spec, holder, top, err) < 0)
        return NULL;
    int result = linkat(top_fd, FACTS_FILE, draft.fd, FACTS_FILE, 0);
    for (size_t i = 0; i < changes->count && result == 0; i++) {
        scoped_buffer bytes = { 0 };
        if (spool_get(changes->spool_fd, &changes->items[i].after, &bytes, err) < 0)
            return NULL;
        result = put(&draft, &changes->items[i], &bytes);
    }
    if (result == 0)
        return xstrdup(draft.layer.name);
    error_set(err, errno, "cannot write to the state directory: %m");
    return NULL;
}

int base_amend_ancestor(const struct box_spec *spec, struct record *record,
                        const struct changes *changes, struct error *err)
{
    char *amended = changes->count ? base_amend(spec, record->ancestor, changes, err)
                                   : xstrdup(record->ancestor);
    if (!amended)
        return error_result(err);
    base_assign(&record->ancestor, amended);
    if (record_save(record, spec->dir_fd, err) < 0)
        return error_result(err);
    base_settle(spec);
    return 0;
}

void base_sweep(const struct store *store)
{
    scoped_fd all = folder_open(store->fd, BASES);
    scoped_strings keys = { 0 };
    folder_list(all, &keys);
    for (size_t i = 0; i < keys.count; i++) {
        struct stat cache, manifest;
        scoped_fd fd = folder_open(all, keys.items[i]);
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &cache) < 0)
            continue;
        if (faccessat(fd, PROJECT_LINK, F_OK, 0) < 0 ||
            fstatat(fd, MANIFEST_FILE, &manifest, 0) < 0 ||
            (uint64_t)cache.st_mtime * SECOND_MS + BASE_CACHED_DAYS * DAY_MS < clock_wall_ms())
            tree_remove(all, keys.items[i], &(struct error){ 0 });
        /* By then the kernel has written it, and flushing takes no time. */
        else if ((uint64_t)manifest.st_mtime * SECOND_MS + MINUTE_MS < clock_wall_ms())
            manifest_settle(fd);
    }
}
