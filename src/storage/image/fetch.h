/* Pulling and importing, which the cubby-image program does for us.
 *
 * It runs as `cubby-image pull|import STATE_DIR NAME`, with what is to be imported as its standard
 * input. Its output is a series of struct fetch_news, of which the last has the result. */
#pragma once

#include "storage/image/image.h"

struct fetch_news {
    uint64_t done, total;
    uint64_t last;
    struct error note; /* What is going on, or in the last one the failure, if its code is not 0. */
};

/* `name` is a reference's. `watcher` may be NULL. */
int fetch_pull(const struct store *store, const char *name, const struct image_watcher *watcher,
               struct error *err);
/* `source_fd` is an archive, or the folder of an unpacked one. */
int fetch_import(const struct store *store, const char *name, int source_fd,
                 const struct image_watcher *watcher, struct error *err);
