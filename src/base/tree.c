#include "base/tree.h"

#include <stdio.h>

#include "base/file.h"
#include "base/random.h"

/* Deeper folders are closed on the way down and found again through "..". */
#define HELD_LEVELS 64

struct level {
    int fd;
    struct stat stat;
    struct strings names;
    size_t next;
    size_t path_length;
};

/* levels[0] is the caller's folder, with the top of the walk as its only name. */
struct walk {
    const struct tree_visitor *visitor;
    struct level *levels;
    size_t count, capacity;
    struct buffer path;
};

static void pop_level(struct walk *walk)
{
    struct level *level = &walk->levels[--walk->count];
    if (walk->count)
        fd_drop(&level->fd);
    strings_fini(&level->names);
}

static void walk_fini(struct walk *walk)
{
    while (walk->count)
        pop_level(walk);
    free(walk->levels);
    buffer_fini(&walk->path);
}

static struct level *push_level(struct walk *walk, int fd)
{
    if (walk->count == walk->capacity) {
        walk->capacity = walk->capacity * 2 + 16;
        walk->levels = xrealloc(walk->levels, walk->capacity, sizeof *walk->levels);
    }
    struct level *level = &walk->levels[walk->count++];
    *level = (struct level){ .fd = fd, .path_length = walk->path.length };
    return level;
}

static int leave(struct walk *walk, const struct tree_entry *entry, struct error *err)
{
    return walk->visitor->leave ? walk->visitor->leave(walk->visitor->user, entry, err) : 0;
}

static int descend(struct walk *walk, const struct tree_entry *entry, struct error *err)
{
    scoped_fd fd = folder_open(entry->dir_fd, entry->name);
    scoped_strings names = { 0 };
    struct stat opened;
    if (fd < 0 || fstat(fd, &opened) < 0 || folder_list(fd, &names) < 0) {
        if (errno == ENOENT || walk->visitor->lenient)
            return leave(walk, entry, err);
        return fail(err, errno, "cannot read the folder '%.300s': %m",
                    entry->depth ? entry->path : entry->name);
    }
    if (walk->count > HELD_LEVELS)
        fd_drop(&walk->levels[walk->count - 1].fd);
    struct level *level = push_level(walk, fd_move(&fd));
    level->stat = opened;
    strings_sort(&names);
    level->names = names;
    names = (struct strings){ 0 };
    return 0;
}

static int ascend(struct walk *walk, struct error *err)
{
    struct level *done = &walk->levels[walk->count - 1], *parent = done - 1;
    if (parent->fd < 0 && walk->count > 2) {
        struct stat found;
        parent->fd = folder_open(done->fd, "..");
        if (parent->fd < 0 || fstat(parent->fd, &found) < 0 ||
            found.st_ino != parent->stat.st_ino || found.st_dev != parent->stat.st_dev)
            return fail(err, EBUSY, "a folder moved while it was being read; try again");
    }
    walk->path.length = done->path_length;
    struct tree_entry entry = { .dir_fd = parent->fd,
                                .name = parent->names.items[parent->next - 1],
                                .path = buffer_text(&walk->path),
                                .depth = walk->count - 2,
                                .stat = done->stat };
    pop_level(walk);
    return leave(walk, &entry, err);
}

static int visit_next(struct walk *walk, struct error *err)
{
    struct level *level = &walk->levels[walk->count - 1];
    struct tree_entry entry = { .dir_fd = level->fd,
                                .name = level->names.items[level->next++],
                                .depth = walk->count - 1 };
    walk->path.length = level->path_length;
    if (entry.depth > 1)
        buffer_append_text(&walk->path, "/");
    if (entry.depth > 0)
        buffer_append_text(&walk->path, entry.name);
    entry.path = buffer_text(&walk->path);
    if (fstatat(entry.dir_fd, entry.name, &entry.stat, AT_SYMLINK_NOFOLLOW) < 0) {
        if (entry.depth && (errno == ENOENT || walk->visitor->lenient))
            return TREE_CONTINUE;
        return fail(err, errno, "cannot read '%.300s': %m", entry.depth ? entry.path : entry.name);
    }
    int verdict = walk->visitor->enter(walk->visitor->user, &entry, err);
    if (verdict == TREE_CONTINUE && S_ISDIR(entry.stat.st_mode))
        return descend(walk, &entry, err);
    return verdict;
}

int tree_walk(int dir_fd, const char *name, const struct tree_visitor *visitor, struct error *err)
{
    scoped(walk_fini) struct walk walk = { .visitor = visitor };
    strings_add(&push_level(&walk, dir_fd)->names, name);
    for (;;) {
        const struct level *level = &walk.levels[walk.count - 1];
        bool more = level->next < level->names.count;
        if (!more && walk.count == 1)
            return 0;
        int verdict = more ? visit_next(&walk, err) : ascend(&walk, err);
        if (verdict < 0 || verdict == TREE_STOP)
            return MIN(verdict, 0);
    }
}

static int unlink_entry(const struct tree_entry *entry, int flags, struct error *err)
{
    if (unlinkat(entry->dir_fd, entry->name, flags) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot remove '%.300s': %m",
                    entry->depth ? entry->path : entry->name);
    return TREE_CONTINUE;
}

struct removal {
    int top_fd;
    bool hoisted;
};

/* The kernel's checks take time in proportion to the depth, so a very deep tree is cut into pieces
 * that move up to the top and wait for another pass. */
static bool hoist(struct removal *removal, const struct tree_entry *entry)
{
    scoped_free char *name = random_name("deep-", 16);
    bool moved = renameat(entry->dir_fd, entry->name, removal->top_fd, name) == 0;
    removal->hoisted |= moved;
    return moved;
}

static int remove_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    struct removal *removal = user;
    if (!S_ISDIR(entry->stat.st_mode))
        return unlink_entry(entry, 0, err);
    if ((entry->stat.st_mode & S_IRWXU) != S_IRWXU &&
        fchmodat(entry->dir_fd, entry->name, S_IRWXU, AT_SYMLINK_NOFOLLOW) < 0 && errno == EROFS)
        return fail(err, errno, "cannot remove '%.300s': %m", entry->name);
    if (entry->depth == 1)
        removal->top_fd = entry->dir_fd;
    return entry->depth == HELD_LEVELS - 1 && hoist(removal, entry) ? TREE_SKIP : TREE_CONTINUE;
}

static int remove_folder(void *user, const struct tree_entry *entry, struct error *err)
{
    const struct removal *removal = user;
    if (!entry->depth && (removal->hoisted || text_equal(entry->name, ".")))
        return 0;
    return unlink_entry(entry, AT_REMOVEDIR, err);
}

int tree_remove(int dir_fd, const char *name, struct error *err)
{
    struct removal removal;
    const struct tree_visitor visitor = { remove_entry, remove_folder, &removal };
    int result;
    do {
        removal = (struct removal){ .top_fd = -1 };
        result = tree_walk(dir_fd, name, &visitor, err);
    } while (result == 0 && removal.hoisted);
    return result == -ENOENT ? 0 : result;
}

static int pass_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)user, (void)entry, (void)err;
    return TREE_CONTINUE;
}

static int remove_if_empty(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)user, (void)err;
    unlinkat(entry->dir_fd, entry->name, AT_REMOVEDIR);
    return TREE_CONTINUE;
}

bool tree_remove_empty(int dir_fd, const char *name)
{
    tree_walk(dir_fd, name, &(struct tree_visitor){ pass_entry, remove_if_empty },
              &(struct error){ 0 });
    return faccessat(dir_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
}
