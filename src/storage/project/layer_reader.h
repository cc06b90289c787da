/* A sandbox's project layers, read by a confined helper that answers one question at a time.
 * The caller never opens anything that the sandbox wrote. */
#pragma once

#include "confine/helper.h"
#include "storage/layers/layers.h"
#include "storage/project/changes.h"

#define REVIEW_ENTRIES_MAX 200000

struct layer_reader {
    struct helper_child child;
    int fd, cancel_fd;
};

#define LAYER_READER_CLOSED ((struct layer_reader){ .fd = -1, .cancel_fd = -1 })

/* The caller holds the sandbox's lock. */
int layer_reader_open(struct layer_reader *reader, const struct box_spec *spec, struct error *err);
void layer_reader_fini(struct layer_reader *reader);

struct layer_entry {
    char name[256];
    uint32_t mode; /* 0 for a deletion. */
    uint32_t layer;
};

/* What the layers, merged, say about one folder. */
struct layer_listing {
    struct layer_entry *entries; /* In name order. */
    size_t count;
    bool opaque; /* The host's files do not show through. */
};

void layer_listing_fini(struct layer_listing *listing);
#define scoped_listing scoped(layer_listing_fini) struct layer_listing

/* `path` is "" for the top. */
int layer_reader_list(struct layer_reader *reader, const char *path, struct layer_listing *out,
                      struct error *err);
const struct layer_entry *layer_listing_find(const struct layer_listing *listing, const char *name);

/* Reads a file or a link. EFBIG past REVIEW_FILE_MAX; ENOENT if it is no longer there. */
int layer_reader_read(struct layer_reader *reader, const char *path,
                      const struct layer_entry *entry, struct version *version,
                      struct buffer *bytes, struct error *err);
