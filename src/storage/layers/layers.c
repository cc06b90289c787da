#include "storage/layers/layers.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"
#include "storage/layers/delta.h"
#include "storage/layers/overlay.h"

#define UPPER_PREFIX "upper-"
#define LIST_PREFIX "list-" /* The name of the copy that it describes follows. */
#define FUSE_MAGIC 0x65735546

/* Layers merge as the digits of a counter carry, so a stack grows with the logarithm of its
 * history, and each file is linked anew only a few times. */
#define MERGE_WIDTH 16
/* Where merging fails. It leaves room for an image's layers, and for their descriptors. */
#define UNMERGED_MAX 200

/* The layers are laid onto the target from the bottom up, each as the overlay would read it:
 * a folder joins the folder beneath it unless it is opaque, and anything else replaces what is
 * there. Whiteouts and opaque marks stay, since more layers lie beneath the result. */

/* `*at` is the target's folder that answers to the one being read. */
static int enter_folder(int *at, const struct tree_entry *entry, struct error *err)
{
    struct stat beneath;
    scoped_fd source = folder_open(entry->dir_fd, entry->name);
    bool exists = fstatat(*at, entry->name, &beneath, AT_SYMLINK_NOFOLLOW) == 0;
    bool covers =
        entry->depth > 1 && (overlay_is_opaque(source) || (exists && !S_ISDIR(beneath.st_mode)));
    if (covers && tree_remove(*at, entry->name, err) < 0)
        return error_result(err);
    if (source < 0 || (mkdirat(*at, entry->name, 0700) < 0 && errno != EEXIST))
        return fail(err, errno, "cannot merge '%.300s': %m", entry->path);
    fd_replace(at, folder_open(*at, entry->name));
    if (*at < 0 || (covers && overlay_make_opaque(*at) < 0))
        return fail(err, errno, "cannot merge '%.300s': %m", entry->path);
    return TREE_CONTINUE;
}

static int enter(void *user, const struct tree_entry *entry, struct error *err)
{
    int *at = user;
    if (entry->depth == 0)
        return TREE_CONTINUE;
    if (entry->depth == 1 && text_index(LAYER_PARTS, entry->name) < 0)
        return TREE_SKIP;
    if (S_ISDIR(entry->stat.st_mode))
        return enter_folder(at, entry, err);
    if (tree_remove(*at, entry->name, err) < 0)
        return error_result(err);
    /* Whiteouts are made anew, since they share one inode, which may have no links to spare. */
    if (overlay_is_whiteout(&entry->stat)
            ? overlay_mark_copied_up(*at) < 0 || overlay_add_whiteout(*at, entry->name) < 0
            : linkat(entry->dir_fd, entry->name, *at, entry->name, 0) < 0)
        return fail(err, errno, "cannot link '%.300s': %m", entry->path);
    return TREE_CONTINUE;
}

static int leave(void *user, const struct tree_entry *entry, struct error *err)
{
    int *at = user;
    if (entry->depth == 0)
        return 0;
    scoped_fd source = folder_open(entry->dir_fd, entry->name);
    scoped_fd done = fd_move(at);
    *at = folder_open(done, "..");
    if (source < 0 || *at < 0 || folder_copy_attributes(source, &entry->stat, done) < 0)
        return fail(err, errno, "cannot merge '%.300s': %m", entry->path);
    return 0;
}

/* Its folders are the sources, top first, and then the target. */
static int merge_all(struct helper_task *task, struct error *err)
{
    int at = folder_open(task->fds[task->fd_count - 1], ".");
    const struct tree_visitor visitor = { enter, leave, &at };
    for (size_t i = task->fd_count - 1; i-- > 0;)
        if (tree_walk(task->fds[i], ".", &visitor, err) < 0)
            return error_result(err);
    return 0;
}

const struct helper_job helper_job_merge = { "merge", merge_all };

/* Merges the top `count` layers of `stack` into the empty folder `target_fd`, in a helper. */
static int merge_layers(const struct store *store, const struct frozen_stack *stack, size_t count,
                        int target_fd, struct error *err)
{
    /* All writable, because Landlock refuses a link that would give a file more rights. */
    scoped_free struct helper_file *folders = xrealloc(NULL, count + 1, sizeof *folders);
    int result = 0;
    for (size_t i = 0; i < count; i++) {
        scoped_free char *path = frozen_path(stack->items[i].name, NULL);
        folders[i] = (struct helper_file){ folder_open(store->fd, path), HELPER_WRITE };
        if (folders[i].fd < 0)
            result = fail(err, errno, "cannot open %s: %m", path);
    }
    folders[count] = (struct helper_file){ target_fd, HELPER_WRITE };
    const struct helper_plan plan = { "merge", NULL, &stack->items[0].ids, folders, count + 1 };
    if (result == 0)
        result = helper_run(&plan, err);
    for (size_t i = 0; i < count; i++)
        fd_drop(&folders[i].fd);
    return result;
}

static bool can_hold_upper_layer(int dir_fd)
{
    static const uint32_t unfit[] = { OVERLAYFS_SUPER_MAGIC, NFS_SUPER_MAGIC, V9FS_MAGIC,
                                      ECRYPTFS_SUPER_MAGIC, FUSE_MAGIC };
    struct statfs fs;
    for (size_t i = 0; i < COUNT_OF(unfit); i++)
        if (fstatfs(dir_fd, &fs) == 0 && (uint32_t)fs.f_type == unfit[i])
            return false;
    return true;
}

/* Saving the record is what freezes an upper. Whoever comes next moves it to its layer. */
static int finish_freezing(const struct box_spec *spec, struct error *err)
{
    const struct record *record = spec->record;
    if (!record->frozen_upper || !record->snapshot)
        return 0;
    scoped_free char *path = frozen_path(record->snapshot, NULL);
    if (renameat(spec->dir_fd, record->frozen_upper, spec->store->fd, path) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot move the checkpoint's files to %s: %m", path);
    return 0;
}

int layers_reset(layer_merger *merge, const struct store *store, int dir_fd, struct record *record,
                 struct error *err)
{
    if (finish_freezing(&(struct box_spec){ store, record, dir_fd }, err) < 0)
        return error_result(err);
    record->files_in_memory = !merge && !can_hold_upper_layer(dir_fd);
    if (record->files_in_memory && (!record->temporary || record->project))
        return fail(err, ENOTSUP,
                    "%.600s is on an overlay or a network file system, which cannot hold a "
                    "%s; put --state-dir on a local disk or a volume",
                    store->path, record->project ? "project's changes" : "persistent sandbox");
    scoped_free char *name = random_name(UPPER_PREFIX, 12);
    scoped_fd fd = idmap_make_folder(&record->ids, dir_fd, name, 0700);
    if (fd < 0)
        return fail(err, errno, "cannot make the sandbox's storage: %m");
    free(record->upper);
    record->upper = take(name);
    free(take(record->snapshot));
    free(take(record->frozen_upper));
    free(take(record->upper_copy));
    return 0;
}

int layers_rewind(layer_merger *merge, const struct store *store, int dir_fd, struct record *record,
                  const char *snapshot, struct error *err)
{
    scoped_free char *name = xstrdup(snapshot);
    if (frozen_hold(store, dir_fd, name, !record->temporary, err) < 0 ||
        layers_reset(merge, store, dir_fd, record, err) < 0)
        return error_result(err);
    record->snapshot = take(name);
    return 0;
}

/* How many layers at the top are due to become one, and its level. */
static size_t count_mergeable(const struct frozen_stack *stack, unsigned *level)
{
    size_t count = 0;
    for (*level = 0;; ++*level) {
        size_t end = count;
        while (end < stack->count && stack->items[end].level <= *level)
            end++;
        if (end - count + (count > 0) < MERGE_WIDTH)
            return count;
        count = end;
    }
}

/* Makes `merged`, whose level is set, of the top `count` layers. The sandbox holds it. */
static int merge_top(layer_merger *merge, const struct box_spec *spec,
                     const struct frozen_stack *stack, size_t count, struct frozen *merged,
                     struct error *err)
{
    merged->ids = spec->record->ids;
    memcpy(merged->parent, stack->items[count - 1].parent, sizeof merged->parent);
    memcpy(merged->source, stack->items[0].name, sizeof merged->source);
    scoped_fd fd = frozen_create(spec->store, spec->dir_fd, merged, !spec->record->temporary, err);
    if (fd < 0)
        return fd;
    scoped_fd files = idmap_make_folder(&merged->ids, fd, "files", 0700);
    if (files < 0)
        return fail(err, errno, "cannot make a layer: %m");
    return merge ? merge(spec, stack, count, files, err)
                 : merge_layers(spec->store, stack, count, files, err);
}

/* Sets the parent of the layer that is about to go on `top`, which may be NULL. */
static int choose_parent(layer_merger *merge, const struct box_spec *spec, const char *top,
                         struct frozen *layer, struct error *err)
{
    scoped_stack stack = { 0 };
    struct frozen merged = { 0 };
    if (frozen_stack_load(&stack, spec->store, top, err) < 0)
        return error_result(err);
    if (!stack.count)
        return 0;
    size_t count = count_mergeable(&stack, &merged.level);
    bool done = count && merge_top(merge, spec, &stack, count, &merged, err) == 0;
    if (count && !done && stack.count >= UNMERGED_MAX)
        return fail_context(err, "the sandbox has %d layers, and they cannot be merged",
                            UNMERGED_MAX);
    memcpy(layer->parent, done ? merged.name : stack.items[0].name, sizeof layer->parent);
    return 0;
}

int layers_choose_parent(const struct box_spec *spec, const char *top, struct frozen *layer,
                         struct error *err)
{
    return choose_parent(NULL, spec, top, layer, err);
}

int layers_compact(layer_merger *merge, const struct store *store, int dir_fd,
                   struct record *record, struct error *err)
{
    const struct box_spec spec = { store, record, dir_fd };
    const struct strings *named = &record->checkpoint_snapshots;
    scoped_stack stack = { 0 };
    struct frozen merged = { 0 };
    size_t count = 0;
    /* What a running box lies over must stay. */
    char **top = record->upper_copy ? &record->upper_copy : &record->snapshot;
    const char *mounted = record->upper_copy && record->snapshot ? record->snapshot : "";
    if (finish_freezing(&spec, err) < 0 || frozen_stack_load(&stack, store, *top, err) < 0)
        return error_result(err);
    for (; count < stack.count && !strings_contain(named, stack.items[count].name) &&
           !strings_contain(named, stack.items[count].source) &&
           !text_equal(mounted, stack.items[count].name);
         count++)
        merged.level = MAX(merged.level, stack.items[count].level);
    if (count < 2)
        return 0;
    if (merge_top(merge, &spec, &stack, count, &merged, err) < 0)
        return error_result(err);
    scoped_free char *old_list = xformat(LIST_PREFIX "%s", *top);
    scoped_free char *new_list = xformat(LIST_PREFIX "%s", merged.name);
    if (record->upper_copy && linkat(dir_fd, old_list, dir_fd, new_list, 0) < 0)
        return fail(err, errno, "cannot keep the list of files: %m");
    free(take(record->frozen_upper));
    free(*top);
    *top = xstrdup(merged.name);
    return 0;
}

int layers_freeze(layer_merger *merge, const struct store *store, int dir_fd, struct record *record,
                  struct error *err)
{
    const struct box_spec spec = { store, record, dir_fd };
    scoped_free char *root = xformat("%s/root", record->upper);
    if (finish_freezing(&spec, err) < 0)
        return error_result(err);
    /* It has not run since its last snapshot, which therefore still says it all. */
    if (record->snapshot && faccessat(dir_fd, root, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
        errno == ENOENT)
        return 0;
    struct frozen layer = { .ids = record->ids };
    if (choose_parent(merge, &spec, record->snapshot, &layer, err) < 0)
        return error_result(err);
    scoped_fd fd = frozen_create(store, dir_fd, &layer, !record->temporary, err);
    scoped_free char *upper = xstrdup(record->upper);
    if (fd < 0 || layers_reset(merge, store, dir_fd, record, err) < 0)
        return error_result(err);
    record->snapshot = xstrdup(layer.name);
    record->frozen_upper = take(upper);
    return 0;
}

/* Fills the folder `draft` and writes `list`. True if it lies over the last copy. */
static int copy_changes(const struct box_spec *spec, const char *draft, const char *list,
                        uint64_t room, struct error *err)
{
    const struct record *record = spec->record;
    scoped_free char *old_list =
        xformat(LIST_PREFIX "%s", record->upper_copy ? record->upper_copy : "none");
    scoped_fd upper_fd = folder_open(spec->dir_fd, record->upper);
    scoped_fd old_fd = openat(spec->dir_fd, old_list, O_RDONLY | O_CLOEXEC);
    scoped_fd draft_fd = idmap_make_folder(&record->ids, spec->dir_fd, draft, 0700);
    scoped_fd new_fd = openat(spec->dir_fd, list, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (upper_fd < 0 || draft_fd < 0 || new_fd < 0)
        return fail(err, errno, "cannot make a layer: %m");
    const struct helper_file files[] = {
        [DELTA_UPPER] = { upper_fd, HELPER_READ },
        [DELTA_TARGET] = { draft_fd, HELPER_WRITE },
        [DELTA_NEW_LIST] = { new_fd, HELPER_USE },
        [DELTA_OLD_LIST] = { old_fd, HELPER_USE },
    };
    scoped_buffer request = { 0 };
    message_begin(&request, MESSAGE_OK);
    message_add_number(&request, FIELD_SIZE, room);
    const struct helper_plan plan = {
        "delta",  NULL,           &record->ids, files, COUNT_OF(files) - (old_fd < 0),
        &request, spec->cancel_fd
    };
    if (helper_run(&plan, err) == 0)
        return old_fd >= 0;
    err->reason = err->code == EDQUOT || err->code == ENOSPC ? REASON_NO_ROOM : REASON_NONE;
    return error_result(err);
}

int layers_copy_upper(const struct box_spec *spec, struct record *record,
                      const struct copy_terms *terms, struct error *err)
{
    /* Named as an upper, so that layers_settle() removes it after a failure. */
    scoped_free char *draft = random_name(UPPER_PREFIX, 12), *list = random_name(LIST_PREFIX, 12);
    int on_last = copy_changes(spec, draft, list, terms->room_bytes, err);
    terms->copied(terms->user);
    struct frozen layer = { .ids = record->ids };
    if (on_last < 0 ||
        choose_parent(NULL, spec, on_last ? record->upper_copy : record->snapshot, &layer, err) < 0)
        return error_result(err);
    scoped_fd fd = frozen_create(spec->store, spec->dir_fd, &layer, !record->temporary, err);
    if (fd < 0)
        return fd;
    scoped_free char *named_list = xformat(LIST_PREFIX "%s", layer.name);
    if (renameat(spec->dir_fd, draft, fd, "files") < 0 ||
        renameat(spec->dir_fd, list, spec->dir_fd, named_list) < 0 ||
        (!record->temporary && syncfs(fd) < 0))
        return fail(err, errno, "cannot keep the layer: %m");
    free(record->upper_copy);
    record->upper_copy = xstrdup(layer.name);
    return 0;
}

static void remove_old_lists(const struct box_spec *spec)
{
    const char *kept = spec->record->upper_copy;
    scoped_strings names = { 0 };
    folder_list(spec->dir_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (text_starts(names.items[i], LIST_PREFIX) &&
            !(kept && text_equal(names.items[i] + strlen(LIST_PREFIX), kept)))
            unlinkat(spec->dir_fd, names.items[i], 0);
}

static void list_uppers(int dir_fd, struct strings *uppers)
{
    scoped_strings names = { 0 };
    folder_list(dir_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (text_starts(names.items[i], UPPER_PREFIX))
            strings_add(uppers, names.items[i]);
}

/* As a layer that nothing refers to, it is deleted with no lock held and nobody waiting. */
static void abandon_upper(const struct box_spec *spec, const char *name)
{
    struct error ignored;
    struct frozen layer = { .ids = spec->record->ids };
    if (unlinkat(spec->dir_fd, name, AT_REMOVEDIR) == 0)
        return;
    scoped_fd fd = frozen_create(spec->store, spec->dir_fd, &layer, false, &ignored);
    if (fd < 0 || renameat(spec->dir_fd, name, fd, "files") < 0) /* As on a full disk. */
        helper_remove(&layer.ids, spec->dir_fd, name, &ignored);
}

bool layers_settle(const struct box_spec *spec)
{
    const struct record *record = spec->record;
    scoped_strings uppers = { 0 }, kept = { 0 };
    if (finish_freezing(spec, &(struct error){ 0 }) < 0)
        return false;
    list_uppers(spec->dir_fd, &uppers);
    for (size_t i = 0; i < uppers.count; i++)
        if (!text_equal(uppers.items[i], record->upper) &&
            !(record->frozen_upper && text_equal(uppers.items[i], record->frozen_upper)))
            abandon_upper(spec, uppers.items[i]);
    strings_extend(&kept, &record->checkpoint_snapshots);
    if (record->snapshot)
        strings_add(&kept, record->snapshot);
    if (record->upper_copy)
        strings_add(&kept, record->upper_copy);
    remove_old_lists(spec);
    return frozen_release(spec->dir_fd, &kept) > 0;
}

int layers_list_frozen(const struct box_spec *spec, const char *part, struct strings *paths,
                       struct error *err)
{
    scoped_stack stack = { 0 };
    if (finish_freezing(spec, err) < 0 ||
        frozen_stack_load(&stack, spec->store, spec->record->snapshot, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < stack.count; i++) {
        scoped_free char *files = frozen_path(stack.items[i].name, NULL);
        scoped_free char *path = frozen_path(stack.items[i].name, part);
        /* An upper that was never mounted is empty. */
        if (faccessat(spec->store->fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            strings_adopt(paths, take(path));
        else if (errno != ENOENT || faccessat(spec->store->fd, files, F_OK, 0) < 0)
            return fail(err, EIO, "cannot open %.500s/%s: %s", spec->store->path, files,
                        strerror(errno));
    }
    return 0;
}

int layers_destroy(const struct box_spec *spec, struct error *err)
{
    scoped_strings uppers = { 0 };
    if (finish_freezing(spec, err) < 0)
        return error_result(err);
    list_uppers(spec->dir_fd, &uppers);
    for (size_t i = 0; i < uppers.count; i++)
        if (helper_remove(&spec->record->ids, spec->dir_fd, uppers.items[i], err) < 0)
            return error_result(err);
    if (frozen_release(spec->dir_fd, &(struct strings){ 0 }))
        frozen_collect(spec->store);
    return 0;
}
