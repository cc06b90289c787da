/* The layer store: layers/KEY/tree holds one layer as an overlay wants it.
 *
 * A layer is unpacked to suit those beneath it and the id map, so its key is a hash of its content,
 * their keys and that map. It is written in the trash and renamed in, and never changes after. */
#pragma once

#include "confine/helper.h"
#include "storage/image/stack.h"
#include "store/store.h"

#define LAYERS_MAX 200

/* The layers of an image, as it is put together from the bottom up. */
struct chain {
    struct idmap ids;
    struct strings keys;
};

/* The key that a layer with this content has on top of `chain`. */
char *layer_key(const struct chain *chain, const char *content);
/* Its files, from the state directory. */
char *layer_path(const char *key);
bool layer_exists(const struct store *store, const char *key);
uint64_t layer_size(const struct store *store, const char *key);

/* ENOSPC unless the file system of `fd` can take this much and have some room left. */
int layer_check_room(int fd, uint64_t bytes, struct error *err);

struct layer_draft {
    const struct store *store;
    const struct idmap *ids;
    char *name; /* In the trash. */
    int fd, tree_fd;
};

/* A new, empty layer. `draft` must be zeroed. */
int layer_draft_init(struct layer_draft *draft, const struct store *store, const struct idmap *ids,
                     struct error *err);
/* Removes it, unless it was published. */
void layer_draft_fini(struct layer_draft *draft);
#define scoped_layer_draft scoped(layer_draft_fini) struct layer_draft

/* Makes a folder that the sandbox's root owns the empty draft's files, by moving it. */
int layer_draft_adopt(struct layer_draft *draft, int dir_fd, const char *path, struct error *err);

/* Starts a helper that can write the draft and read the chain, and has `input_fd` unless it is -1.
 * There, the next two give it those. */
int layer_draft_start(const struct layer_draft *draft, const struct chain *chain, const char *job,
                      int input_fd, struct helper *helper, struct error *err);
struct stack layer_task_stack(const struct helper_task *task);
int layer_task_input(const struct helper_task *task);

/* Durable. It is no failure if another process has published the same layer. */
int layer_draft_publish(struct layer_draft *draft, const char *key, struct error *err);

/* Moves every layer that is not listed to the trash. */
void layer_discard_others(const struct store *store, const struct strings *keys);
/* Deletes the layers in the trash that nobody is working on. */
void layer_empty_trash(const struct store *store);
