#include "confine/mounts.h"

#include <linux/openat2.h>
#include <mntent.h>

#include "base/file.h"

int mount_new(int target_fd, const char *type, const char *const *options, unsigned attributes)
{
    scoped_fd context = sys_fsopen(type);
    if (context < 0)
        return -1;
    for (; *options; options += 2)
        if (sys_fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, options[0],
                         options[1]) < 0)
            return -1;
    if (sys_fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL) < 0)
        return -1;
    scoped_fd root = sys_fsmount(context, attributes);
    return root < 0 || sys_move_mount(root, target_fd) < 0 ? -1 : fd_move(&root);
}

int mount_bind_read_only(int source_fd, int target_fd)
{
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };
    scoped_fd copy = sys_open_tree(source_fd, "", OPEN_TREE_CLONE);
    if (copy < 0 || sys_mount_setattr(copy, 0, &attributes) < 0)
        return -1;
    return sys_move_mount(copy, target_fd);
}

int mount_bind_tree(int source_fd, int target_fd)
{
    scoped_fd copy = sys_open_tree(source_fd, "", OPEN_TREE_CLONE | AT_RECURSIVE);
    return copy < 0 ? -1 : sys_move_mount(copy, target_fd);
}

int mount_overlay(const struct overlay *overlay, int target_fd)
{
    /* Layers are named by descriptor number, from within /proc/self/fd. Hundreds then fit in the
     * options, no name needs escaping, and the sandbox's mount table shows no host path. */
    scoped_buffer options = { 0 };
    buffer_append_text(&options, "userxattr,lowerdir=");
    for (size_t i = 0; i < overlay->lower_count; i++)
        buffer_printf(&options, "%s%d", i ? ":" : "", overlay->lower_fds[i]);
    if (overlay->upper_fd >= 0)
        buffer_printf(&options, ",upperdir=%d,workdir=%d,index=off%s", overlay->upper_fd,
                      overlay->work_fd, overlay->scratch ? ",volatile" : "");
    if (options.length >= 4096) { /* The kernel would cut them short without a word. */
        errno = E2BIG;
        return -1;
    }
    if (chdir("/proc/self/fd") < 0)
        return -1;
    return mount("overlay", fd_path(target_fd, NULL).text, "overlay",
                 MS_NOSUID | MS_NODEV | (overlay->upper_fd < 0 ? MS_RDONLY : 0),
                 buffer_text(&options));
}

int mount_point(int root_fd, const char *path, bool folder)
{
    const uint64_t resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
    if (folder)
        return folder_make_resolved(root_fd, path, 0755, resolve);
    scoped_free char *parent = NULL, *name = NULL;
    path_split(path, &parent, &name);
    scoped_fd parent_fd = folder_make_resolved(root_fd, parent, 0755, resolve);
    if (parent_fd < 0 || (mknodat(parent_fd, name, S_IFREG | 0644, 0) < 0 && errno != EEXIST))
        return -1;
    return file_open_resolved(root_fd, path, O_PATH, resolve);
}

int mount_list(struct strings *paths)
{
    char line[8 * PATH_MAX]; /* Two paths, with their escapes. */
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return -1;
    for (struct mntent entry; getmntent_r(table, &entry, line, sizeof line);)
        strings_add(paths, entry.mnt_dir);
    endmntent(table);
    return 0;
}
