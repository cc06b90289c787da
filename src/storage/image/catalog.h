/* Which images there are. In the state directory's images/ folder:
 *
 *   ID.image    what an image is made of. It never changes, and a lock on it is a lease.
 *   HASH.name   the image that a name means now.
 *
 * An image stays for as long as a name, a sandbox's record or a lease refers to it. */
#pragma once

#include "storage/image/layer.h"

#define CATALOG_VERSION 1

struct manifest {
    struct chain chain;
    char *skeleton;     /* The key of the layer that cubby lays on top. */
    struct strings env; /* NAME=VALUE */
};

void manifest_fini(struct manifest *manifest);
#define scoped_manifest scoped(manifest_fini) struct manifest

/* Adds or replaces a variable. One with no value is refused: a record would take it from us. */
int manifest_set_variable(struct manifest *manifest, const char *assignment, struct error *err);

/* Keeps sweeps away until the descriptor is closed. Held from before an image's first layer is
 * looked for until catalog_add() has returned. */
int catalog_hold(const struct store *store, struct error *err);

/* Lays the skeleton on the manifest's chain, and makes `name` mean the result. */
int catalog_add(const struct store *store, const char *name, struct manifest *manifest,
                struct error *err);

/* The id that a stored name has, for the caller to free. ENOENT if there is none. */
int catalog_find(const struct store *store, const char *name, char **id, struct error *err);

/* Fills a zeroed manifest, and returns the lease. */
int catalog_open(const struct store *store, const char *id, struct manifest *manifest,
                 struct error *err);

/* An array of { name, id, added_ms }, in order of name. */
int catalog_list(const struct store *store, json_t **entries, struct error *err);

/* EBUSY if a sandbox uses the image. */
int catalog_remove(const struct store *store, const char *name, struct error *err);

void catalog_sweep(const struct store *store);

/* For catalog_add(). */
extern const struct helper_job helper_job_skeleton;
