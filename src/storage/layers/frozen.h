/* Frozen layers: former uppers that never change again, and that any number of sandboxes share.
 *
 *   frozen/NAME/files     as in an upper (layers.h); it belongs to the sandbox's root
 *   frozen/NAME/info      a link whose text is the format's version and a struct frozen
 *   frozen/NAME/size      a link whose text is the bytes in `files`, once they have been counted
 *   frozen/NAME/ref       an empty file
 *   frozen/NAME/parent    a hard link to the `ref` of the layer beneath
 *   sandboxes/ID/holds/NAME    a hard link to `ref`
 *
 * So the link count of `ref` is the layer's reference count, and no crash can leave it wrong.
 * A hold is only ever taken on a new layer, or on one that a locked sandbox holds already. */
#pragma once

#include "store/store.h"

#define FROZEN_NAME_LENGTH 16

struct frozen {
    char name[FROZEN_NAME_LENGTH + 1];
    char parent[FROZEN_NAME_LENGTH + 1]; /* "" at the bottom. */
    char source[FROZEN_NAME_LENGTH + 1]; /* If merged: the layer whose files it repeats. */
    unsigned level;                      /* How many rounds of merging made it. */
    struct idmap ids;
};

/* A layer and all that lie beneath it, top first. */
struct frozen_stack {
    struct frozen *items;
    size_t count;
};

void frozen_stack_fini(struct frozen_stack *stack);
#define scoped_stack scoped(frozen_stack_fini) struct frozen_stack

/* A NULL `top` gives an empty stack. */
int frozen_stack_load(struct frozen_stack *stack, const struct store *store, const char *top,
                      struct error *err);

/* The path of "files" or of `part` within it, from the state directory. The caller frees it. */
char *frozen_path(const char *name, const char *part);

/* Names and makes a layer that has no files yet, held by the sandbox in `dir_fd`.
 * Returns its folder. */
int frozen_create(const struct store *store, int dir_fd, struct frozen *layer, bool durable,
                  struct error *err);
int frozen_hold(const struct store *store, int dir_fd, const char *name, bool durable,
                struct error *err);
/* Lets go of all but `kept`, and returns how many that was. */
size_t frozen_release(int dir_fd, const struct strings *kept);

/* Deletes the layers that nothing refers to. It can take long. */
void frozen_collect(const struct store *store);

/* Adds up the layers that a sandbox keeps in being. Those not yet counted go in `uncounted`. */
uint64_t frozen_bytes(const struct store *store, const struct strings *holds,
                      struct strings *uncounted);
void frozen_list_holds(int dir_fd, struct strings *holds);
void frozen_set_bytes(const struct store *store, const char *name, uint64_t bytes);
