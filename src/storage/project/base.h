/* A base is a project as it was at one moment, without its secrets: a stack of frozen layers with
 * only the part "project". A sandbox's record names two stacks.
 *
 *   base        what its files started as. It changes only with a reset or a restore.
 *   ancestor    what it and the host last had in common: the base of its last sync, with a layer
 *               for each apply since. Its changes are what differs from this.
 *
 *   frozen/NAME/base.json        the facts below, in the top layer of each
 *   sandboxes/ID/bases/holds/    the sandbox's references to them, and its checkpoints'
 *   bases/KEY/                   the newest base of one project with one set of --hide and --show,
 *                                its manifest, and one for each live folder. The next base is a
 *                                layer of what changed since. */
#pragma once

#include "storage/layers/frozen.h"
#include "storage/project/view.h"

#define BASE_CACHED_DAYS 7

struct base_facts {
    char *origin;           /* The layer that they were first written for. */
    struct strings hidden;  /* None is inside another. */
    struct strings live;    /* Large ignored folders. The base has only what git does not ignore. */
    struct strings tracked; /* The files that git tracks although its rules cover them. */
    char *ignore;           /* Rules from outside the project's own files. */
    char *identity;         /* The user's git settings, if no repository at the top has them. */
};

void base_facts_fini(struct base_facts *facts);
#define scoped_base_facts scoped(base_facts_fini) struct base_facts
int base_facts_load(const struct store *store, const char *name, struct base_facts *facts,
                    struct error *err);
int base_facts_read(int layer_fd, struct base_facts *facts, struct error *err);
int base_facts_write(int layer_fd, const struct base_facts *facts, struct error *err);
/* The folder that has a layer's facts. */
int base_open_layer(const struct store *store, const char *name, struct error *err);

struct base_watcher {
    void (*progress)(void *user, const char *text, uint64_t done, uint64_t total); /* Optional. */
    void *user;
};

/* The functions below are for a locked sandbox. A name is for the caller to free, and is held
 * until base_settle() finds that the record lacks it. */

/* The project as it is now. */
char *base_take(const struct box_spec *spec, const struct base_watcher *watcher, struct error *err);
/* A stack like `top`, but with each change's `after` at its path. */
char *base_amend(const struct box_spec *spec, const char *top, const struct changes *changes,
                 struct error *err);
/* Makes that the ancestor and saves the record, which is the spec's. */
int base_amend_ancestor(const struct box_spec *spec, struct record *record,
                        const struct changes *changes, struct error *err);
/* Holds what the record names, which another locked sandbox holds too. */
int base_hold(const struct box_spec *spec, struct error *err);
/* Lets go of what the saved record no longer names. */
void base_settle(const struct box_spec *spec);
/* Sets one of the record's names, taking `name`. */
static inline void base_assign(char **slot, char *name)
{
    free(*slot);
    *slot = name;
}

/* Adds the paths of a stack's layers, top first, from the state directory. */
int base_list_layers(const struct store *store, const char *top, struct strings *paths,
                     struct error *err);
/* Puts that stack beneath what `view` has. */
int base_open_view(const struct store *store, const char *top, struct view *view,
                   struct error *err);

/* Its bases/KEY, which may not exist. The caller frees it. */
char *base_cache_path(const struct record *record, struct error *err);
/* Forgets the newest base of each project that is gone, or unused for BASE_CACHED_DAYS. */
void base_sweep(const struct store *store);

/* Between base_take() and `cubby-git snapshot`, whose descriptors from 3 up are these. */
enum { SNAPSHOT_CACHE = 3, SNAPSHOT_LAYER, SNAPSHOT_FILES, SNAPSHOT_PROJECT, SNAPSHOT_FDS };
enum { SNAPSHOT_IDS = 220 }; /* A field of its request: who is to own the files. */
/* Its last message has one of these as FIELD_CODE. */
enum { SNAPSHOT_CHANGED, SNAPSHOT_SAME, SNAPSHOT_NEEDS_WHOLE };
