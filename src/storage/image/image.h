/* Images: the read-only layers beneath a sandbox. */
#pragma once

#include "store/store.h"

#define IMAGE_HOST "host"

struct image {
    struct strings layers; /* Overlay lower folders, top first, from the state directory. */
    int lease_fd;          /* While open, the layers are not removed. */
};

#define IMAGE_CLOSED ((struct image){ .lease_fd = -1 })

/* Whoever is waiting for a pull, as in struct caller. */
struct image_watcher {
    int cancel_fd;
    void (*progress)(void *user, const char *text, uint64_t done, uint64_t total);
    void *user;
};

/* The operator's rule for a tool call: only the default image, and what --allow-image covers. */
struct reference;
bool image_tool_may_pull(const struct settings *settings, const char *default_image,
                         const struct reference *reference);

/* Pulls an image that is not here. `from_tool` applies that rule, and `watcher` may be NULL. */
int image_provide(const struct store *store, const struct settings *settings, const char *name,
                  bool from_tool, const struct image_watcher *watcher, struct error *err);

/* The same for a new sandbox, and then sets the record's image, image_id and ids, and the variables
 * that the image asks for. */
int image_choose(const struct store *store, const struct settings *settings, const char *name,
                 bool from_tool, const struct image_watcher *watcher, struct record *record,
                 struct error *err);

/* Then the host's /usr and its kin are shown over the layers. */
static inline bool image_is_host(const struct record *record)
{
    return !record->image_id;
}

/* For a box that is starting. */
int image_open(struct image *image, const struct store *store, const struct record *record,
               struct error *err);
void image_fini(struct image *image);
#define scoped_image scoped(image_fini) struct image

/* Adds the name of every image that is here. */
int image_list(const struct store *store, struct strings *names, struct error *err);

/* Removes what no image and no running box uses. */
void image_sweep(const struct store *store);

/* Pulling and importing, which the cubby-image program does for us.
 *
 * It runs as `cubby-image pull|import STATE_DIR NAME`, with what is to be imported as its standard
 * input. Its output is a series of struct fetch_news, of which the last has the result. */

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
