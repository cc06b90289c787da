/* What a sandbox has written, as layers. The newest is in its folder, and lies over
 * the frozen ones (frozen.h) from the record's `snapshot` down.
 *
 *   upper-XXXX/root       the upper layer of the root file system
 *   upper-XXXX/project    the upper layer of /workspace, if there is a project
 *   upper-XXXX/usr        the upper layer of the host image's /usr, once it installs packages
 *   upper-XXXX/work       the overlay's own scratch space, as are project-work and usr-work
 *
 * All of it belongs to the sandbox's root, and the host touches it only through a helper.
 * The functions are those of a backend and its storage table. */
#pragma once

#include "confine/helper.h"
#include "storage/layers/frozen.h"

#define LAYER_PARTS WORDS("root", "project", "usr")

/* Writes into `target_fd` one layer that means the same as the top `count` of `stack`. */
typedef int layer_merger(const struct box_spec *spec, const struct frozen_stack *stack,
                         size_t count, int target_fd, struct error *err);

/* `merge` is NULL for overlay layers. A backend whose layers are of its own kind gives one. */
int layers_reset(layer_merger *merge, const struct store *store, int dir_fd, struct record *record,
                 struct error *err);
int layers_freeze(layer_merger *merge, const struct store *store, int dir_fd, struct record *record,
                  struct error *err);
int layers_rewind(layer_merger *merge, const struct store *store, int dir_fd, struct record *record,
                  const char *snapshot, struct error *err);
int layers_compact(layer_merger *merge, const struct store *store, int dir_fd,
                   struct record *record, struct error *err);
struct copy_terms {
    uint64_t room_bytes;        /* With too little, it fails with REASON_NO_ROOM. */
    void (*copied)(void *user); /* The box may write again. */
    void *user;
};
int layers_copy_upper(const struct box_spec *spec, struct record *record,
                      const struct copy_terms *terms, struct error *err);
bool layers_settle(const struct box_spec *spec);
int layers_destroy(const struct box_spec *spec, struct error *err);

/* Sets the parent of an overlay layer that is about to go on `top`, which may be NULL. That can
 * be a merger of the top layers, which `spec->dir_fd` then holds. */
int layers_choose_parent(const struct box_spec *spec, const char *top, struct frozen *layer,
                         struct error *err);

/* Adds the paths of the frozen layers of `part`, one of LAYER_PARTS, top first, from the state
 * directory. */
int layers_list_frozen(const struct box_spec *spec, const char *part, struct strings *paths,
                       struct error *err);

/* Makes one overlay layer that means the same as several, out of hard links to their files. */
extern const struct helper_job helper_job_merge;
