/* Shows a host folder or file inside a box, read-only.
 *
 * A folder is shown through an overlay and never a bind, because a socket or a FIFO still connects
 * through a read-only bind. An overlay cannot reach over a mount, so a folder with mounts inside
 * is rebuilt entry by entry, each with an overlay of its own. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/strings.h"

struct show {
    int scratch_fd;               /* A tmpfs that the sandbox will never see. */
    const struct strings *masks;  /* Host paths to leave out. They need not exist. */
    const struct strings *mounts; /* The host's mount points, where known. */
    bool best_effort;             /* Pass over inner parts that cannot be shown. */
    unsigned serial, pieces;
};

/* `source_fd` is the host's `real_path`, which has no links in it. */
int show_path(struct show *show, int source_fd, const char *real_path, int target_fd,
              struct error *err);

/* Opens a new lower layer, in the scratch space, that hides the masks beneath `real_path`. */
int show_make_mask(struct show *show, const char *real_path, struct error *err);

/* Fails for what may never be shown: a masked path, the root, or the kernel's own files. */
int show_check(const struct strings *masks, int source_fd, const char *real_path,
               struct error *err);

/* Whether any of `paths` is inside `folder`. */
bool show_any_beneath(const struct strings *paths, const char *folder);

/* Keeps a wrapped server's read-only folders current.
 *
 * An overlay remembers each name that it has looked up, so a file that the host creates or replaces
 * afterwards would never show. Reconfiguring it, even with no change, makes it forget. The box
 * opens a handle for that before it drops its privileges, and passes it to the supervisor, which
 * owns the box's user namespace and so may use it. */

struct refresh {
    int *fds;
    size_t count;
    uint64_t last_ms;
};

/* In the box: passes on the mount whose root is `mount_fd`. Fails as a system call does. */
int refresh_offer(int socket_fd, int mount_fd);

/* In the supervisor, once the box has started. */
void refresh_collect(struct refresh *refresh, int socket_fd);
/* Does nothing if it was done a moment ago. */
void refresh_tick(struct refresh *refresh);
void refresh_fini(struct refresh *refresh);
