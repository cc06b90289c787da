/* A pile of layer folders seen as an overlay would show it, with no mount, so that the top one can
 * be written to suit those beneath. For use in a confined helper, as the sandbox's root.
 *
 * Paths start at the image's root. A "real" one has no link, "." or ".." among its folders, and the
 * root's is "". Functions fail as system calls do. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "storage/layers/overlay.h"

struct stack {
    const int *fds; /* Top first. Only the top is written. */
    size_t count;
    bool owners;            /* The id map has more than root. */
    uint64_t *folders_made; /* Optional. Counts them. */
};

/* The index of the layer that supplies a real path, or -1 if nothing shows there. */
int stack_find(const struct stack *stack, const char *real_path, struct stat *found);

/* Follows every link, never above the root. What is missing stays as written. The caller frees. */
char *stack_resolve(const struct stack *stack, const char *path);

/* Opens a folder of one layer, through no link. */
int stack_open_folder(const struct stack *stack, size_t layer, const char *real_path);

/* Opens a folder of the top layer, making what is missing. Each folder made looks like the one
 * beneath it; with none there, the last gets `mode`. Whatever else is in the way is replaced. */
int stack_make_folder(const struct stack *stack, const char *real_path, mode_t mode);

/* Hides what the lower layers have at `name`, whose folder is open in the top layer. What the top
 * layer has there stays. */
int stack_white_out(int dir_fd, const char *name);

/* Gives an entry the owner and mode of `like`. A file never gets a set-id bit. */
int stack_set_attributes(const struct stack *stack, int dir_fd, const char *name,
                         const struct stat *like);
