/* Lets a box change a host folder or file. Only `cubby wrap` grants that.
 *
 * It takes a bind, which unlike an overlay passes on whatever is in the folder. So cubby's own
 * folders, and the credentials, sockets, FIFOs and set-id files that are there at the start, get
 * something mounted over them. What can appear later is the business of confine/filter.h. */
#pragma once

#include "backend/native/show.h"

/* In the box, as cubby's user: a detached copy of the mounts at `real_path`. */
int writable_open(const char *real_path, struct error *err);

/* Attaches such a copy and covers what it must not pass on. `credentials` are sorted host paths. */
int writable_mount(const struct show *show, const struct strings *credentials, int tree_fd,
                   const char *real_path, int target_fd, struct error *err);

/* Makes a mount point of each folder between `tree_fd` and `path`, which is inside it, so that the
 * box cannot rename one and put something of its own at `path`. */
int writable_pin(int tree_fd, const char *path, struct error *err);
