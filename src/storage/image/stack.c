#include "storage/image/stack.h"

#include <linux/limits.h>
#include <linux/openat2.h>

#include "base/file.h"

#define LINKS_MAX 40
#define DEPTH_MAX 256

enum observation { PRESENT, HIDDEN, NOT_MENTIONED };

static enum observation look_in_layer(int root_fd, const struct strings *parts, struct stat *found)
{
    enum observation missing = NOT_MENTIONED;
    scoped_fd held = -1;
    int dir_fd = root_fd;
    for (size_t i = 0; i < parts->count; i++) {
        if (fstatat(dir_fd, parts->items[i], found, AT_SYMLINK_NOFOLLOW) < 0)
            return missing;
        if (i + 1 == parts->count)
            return overlay_is_whiteout(found) ? HIDDEN : PRESENT;
        fd_replace(&held, folder_open(dir_fd, parts->items[i]));
        if ((dir_fd = held) < 0)
            return HIDDEN;
        if (overlay_is_opaque(dir_fd))
            missing = HIDDEN;
    }
    return fstat(root_fd, found) == 0 ? PRESENT : HIDDEN;
}

int stack_find(const struct stack *stack, const char *real_path, struct stat *found)
{
    scoped_strings parts = { 0 };
    strings_split(&parts, real_path, "/");
    for (size_t i = 0; i < stack->count; i++) {
        enum observation observation = look_in_layer(stack->fds[i], &parts, found);
        if (observation != NOT_MENTIONED)
            return observation == PRESENT ? (int)i : -1;
    }
    return -1;
}

static size_t depth_of(const char *real_path)
{
    size_t depth = 1;
    for (; (real_path = strchr(real_path, '/')); real_path++)
        depth++;
    return depth;
}

/* Moves `*real` along `path`. It recurses once for each link, and `links` bounds those. */
static int follow(const struct stack *stack, char **real, const char *path, unsigned *links)
{
    scoped_strings parts = { 0 };
    strings_split(&parts, path, "/");
    if (*path == '/')
        **real = '\0';
    for (size_t i = 0; i < parts.count; i++) {
        if (text_equal(parts.items[i], "..")) {
            char *slash = strrchr(*real, '/');
            *(slash ? slash : *real) = '\0';
        }
        if (!path_is_name(parts.items[i]))
            continue;
        struct stat found;
        scoped_free char *next = path_join(*real, parts.items[i]);
        if (strlen(next) >= PATH_MAX || depth_of(next) > DEPTH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int layer = stack_find(stack, next, &found);
        if (layer < 0 || !S_ISLNK(found.st_mode)) {
            free(*real);
            *real = take(next);
            continue;
        }
        scoped_free char *target = file_read_link(stack->fds[layer], next);
        if (++*links > LINKS_MAX) {
            errno = ELOOP;
            return -1;
        }
        if (!target || follow(stack, real, target, links) < 0)
            return -1;
    }
    return 0;
}

char *stack_resolve(const struct stack *stack, const char *path)
{
    scoped_free char *real = xstrdup("");
    return follow(stack, &real, path, &(unsigned){ 0 }) < 0 ? NULL : take(real);
}

int stack_open_folder(const struct stack *stack, size_t layer, const char *real_path)
{
    return file_open_resolved(stack->fds[layer], *real_path ? real_path : ".",
                              O_RDONLY | O_DIRECTORY, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int stack_white_out(int dir_fd, const char *name)
{
    if (overlay_add_whiteout(dir_fd, name) == 0)
        return 0;
    if (errno != EEXIST)
        return -1;
    scoped_fd fd = folder_open(dir_fd, name);
    return fd < 0 ? 0 : overlay_make_opaque(fd);
}

int stack_set_attributes(const struct stack *stack, int dir_fd, const char *name,
                         const struct stat *like)
{
    if (stack->owners &&
        fchownat(dir_fd, name, like->st_uid, like->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISLNK(like->st_mode))
        return 0;
    return fchmodat(dir_fd, name, like->st_mode & (S_ISDIR(like->st_mode) ? 03777 : 0777), 0);
}

static int make_one_folder(const struct stack *stack, int parent_fd, const char *name,
                           const char *real_path, mode_t mode)
{
    struct stat like;
    int fd = folder_open(parent_fd, name);
    if (fd >= 0)
        return fd;
    if (stack_find(stack, real_path, &like) < 0 || !S_ISDIR(like.st_mode))
        like = (struct stat){ .st_mode = S_IFDIR | mode };
    if (stack->folders_made)
        ++*stack->folders_made;
    /* What was there hid the lower layers, and so must the folder. */
    bool replaces = unlinkat(parent_fd, name, 0) == 0;
    scoped_fd made = -1;
    if (mkdirat(parent_fd, name, 0700) < 0 || (made = folder_open(parent_fd, name)) < 0 ||
        (replaces && overlay_make_opaque(made) < 0) ||
        stack_set_attributes(stack, parent_fd, name, &like) < 0)
        return -1;
    return fd_move(&made);
}

int stack_make_folder(const struct stack *stack, const char *real_path, mode_t mode)
{
    scoped_fd fd = stack_open_folder(stack, 0, real_path);
    if (fd >= 0)
        return fd_move(&fd);
    scoped_strings parts = { 0 };
    scoped_buffer so_far = { 0 };
    strings_split(&parts, real_path, "/");
    fd = stack_open_folder(stack, 0, "");
    for (size_t i = 0; i < parts.count && fd >= 0; i++) {
        buffer_printf(&so_far, "%s%s", i ? "/" : "", parts.items[i]);
        fd_replace(&fd, make_one_folder(stack, fd, parts.items[i], buffer_text(&so_far),
                                        i + 1 == parts.count ? mode : 0755));
    }
    return fd_move(&fd);
}
