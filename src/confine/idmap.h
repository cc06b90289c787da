/* Who a sandbox's users are on the host. Fixed when the sandbox is made, since its files carry it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct idmap {
    uint64_t uid, gid;         /* The sandbox's root. Never the host's. */
    uint64_t sub_uid, sub_gid; /* Its ids from 1 up. */
    uint64_t sub_count;        /* 0 when it has only root. */
};

/* True if this process may hand out ids other than its own, as the host's root may. */
bool idmap_privileged(void);

/* For root, a range that no account uses. For anybody else, just their own ids. */
int idmap_choose(struct idmap *map, struct error *err);

/* The same, with an ordinary user's subordinate ids if they have some that work. Those cost two
 * more programs at every start, so they are for images, whose files have several owners. */
int idmap_choose_wide(struct idmap *map, struct error *err);

/* Fills the maps of `pid`, a child that has just made a user namespace. */
int idmap_apply(const struct idmap *map, pid_t pid, struct error *err);

/* In that child, afterwards: becomes the sandbox's root. */
int idmap_become_root(struct error *err);

/* Makes a new folder that belongs to the sandbox's root, and opens it. Fails as a system call. */
int idmap_make_folder(const struct idmap *map, int dir_fd, const char *name, mode_t mode);

/* For the host's root: a detached copy of the mounts at `path` in which the files of the path's
 * owner belong to the sandbox's root. Where the file system cannot do that, a plain copy.
 * `path` must have no link in it. */
int idmap_open_tree(const struct idmap *map, const char *path, struct error *err);

/* The same, writable. Only the owner is mapped, so whatever the sandbox makes belongs to the owner.
 * It fails where the file system cannot do that. */
int idmap_open_writable_tree(const struct idmap *map, const char *path, struct error *err);

/* The ranges of ids that an administrator has lent to an ordinary user. */

/* The start of the first range of at least `count` ids that `table`, the text of /etc/subuid or
 * /etc/subgid, gives to the user. `user` is NULL if they have no name. */
bool subids_find(const char *table, const char *user, uint64_t uid, uint64_t count,
                 uint64_t *first);
