/* The layers are laid onto the target from the bottom up, each as the overlay would read it:
 * a folder joins the folder beneath it unless it is opaque, and anything else replaces what is
 * there. Whiteouts and opaque marks stay, since more layers lie beneath the result. */
#include "storage/layers/merge.h"

#include <sys/xattr.h>

#include "base/file.h"
#include "base/folder_attributes.h"
#include "base/tree.h"
#include "confine/helper.h"

#define OPAQUE "user.overlay.opaque"
#define ORIGIN "user.overlay.origin"

struct merge {
    const struct landlock_rule *folders; /* The sources, top first, and then the target. */
    size_t count;
    int at; /* The target's folder that answers to the one being read. */
};

static bool is_opaque(int fd)
{
    char value;
    return fgetxattr(fd, OPAQUE, &value, 1) == 1 && value == 'y';
}

/* Made anew, since an overlay's whiteouts share one inode, which may have no links to spare.
 * In a folder that only one layer has, they are listed as files unless it has an origin. */
static int add_whiteout(int dir_fd, const char *name)
{
    return fsetxattr(dir_fd, ORIGIN, "", 0, 0) < 0 ? -1 : mknodat(dir_fd, name, S_IFCHR, 0);
}

static int enter_folder(struct merge *merge, const struct tree_entry *entry, struct error *err)
{
    struct stat beneath;
    scoped_fd source = folder_open(entry->dir_fd, entry->name);
    bool exists = fstatat(merge->at, entry->name, &beneath, AT_SYMLINK_NOFOLLOW) == 0;
    bool covers = entry->depth > 1 && (is_opaque(source) || (exists && !S_ISDIR(beneath.st_mode)));
    if (covers && tree_remove(merge->at, entry->name, err) < 0)
        return error_result(err);
    if (source < 0 || (mkdirat(merge->at, entry->name, 0700) < 0 && errno != EEXIST))
        return fail(err, errno, "cannot merge '%.300s': %m", entry->path);
    fd_replace(&merge->at, folder_open(merge->at, entry->name));
    if (merge->at < 0 || (covers && fsetxattr(merge->at, OPAQUE, "y", 1, 0) < 0))
        return fail(err, errno, "cannot merge '%.300s': %m", entry->path);
    return TREE_CONTINUE;
}

static int enter(void *user, const struct tree_entry *entry, struct error *err)
{
    struct merge *merge = user;
    if (entry->depth == 0)
        return TREE_CONTINUE;
    if (entry->depth == 1 && !text_equal(entry->name, "root") &&
        !text_equal(entry->name, "project"))
        return TREE_SKIP;
    if (S_ISDIR(entry->stat.st_mode))
        return enter_folder(merge, entry, err);
    if (tree_remove(merge->at, entry->name, err) < 0)
        return error_result(err);
    bool whiteout = S_ISCHR(entry->stat.st_mode) && entry->stat.st_rdev == 0;
    if ((whiteout ? add_whiteout(merge->at, entry->name)
                  : linkat(entry->dir_fd, entry->name, merge->at, entry->name, 0)) < 0)
        return fail(err, errno, "cannot link '%.300s': %m", entry->path);
    return TREE_CONTINUE;
}

static int leave(void *user, const struct tree_entry *entry, struct error *err)
{
    struct merge *merge = user;
    if (entry->depth == 0)
        return 0;
    scoped_fd source = folder_open(entry->dir_fd, entry->name);
    scoped_fd done = fd_move(&merge->at);
    merge->at = folder_open(done, "..");
    if (source < 0 || merge->at < 0 || folder_copy_attributes(source, &entry->stat, done) < 0)
        return fail(err, errno, "cannot merge '%.300s': %m", entry->path);
    return 0;
}

static int merge_all(void *user, struct buffer *result, struct error *err)
{
    (void)result;
    struct merge *merge = user;
    const struct tree_visitor visitor = { .enter = enter, .leave = leave, .user = merge };
    merge->at = folder_open(merge->folders[merge->count].fd, ".");
    for (size_t i = merge->count; i-- > 0;)
        if (tree_walk(merge->folders[i].fd, ".", &visitor, err) < 0)
            return error_result(err);
    return 0;
}

int merge_layers(const struct store *store, const struct frozen_stack *stack, size_t count,
                 int target_fd, struct error *err)
{
    /* All writable, because Landlock refuses a link that would give a file more rights. */
    scoped_free struct landlock_rule *folders = xrealloc(NULL, count + 1, sizeof *folders);
    int result = 0;
    for (size_t i = 0; i < count; i++) {
        scoped_free char *path = frozen_path(stack->items[i].name, NULL);
        folders[i] = (struct landlock_rule){ folder_open(store->fd, path), true };
        if (folders[i].fd < 0)
            result = fail(err, errno, "cannot open %s: %m", path);
    }
    folders[count] = (struct landlock_rule){ target_fd, true };
    struct merge merge = { folders, count, -1 };
    const struct helper helper = { .ids = &stack->items[0].ids,
                                   .folders = folders,
                                   .folder_count = count + 1,
                                   .work = merge_all,
                                   .user = &merge };
    if (result == 0)
        result = helper_run(&helper, NULL, err);
    for (size_t i = 0; i < count; i++)
        fd_drop(&folders[i].fd);
    return result;
}
