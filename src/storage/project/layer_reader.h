/* A sandbox's project layers, read by a confined helper that answers one question at a time.
 * The caller never opens anything that the sandbox wrote. */
#pragma once

#include "confine/helper.h"
#include "storage/layers/layers.h"
#include "storage/project/changes.h"

#define REVIEW_ENTRIES_MAX 200000

/* The caller holds the sandbox's lock. Questions go over the helper's wire. */
int layer_reader_start(struct helper *reader, const struct box_spec *spec, struct error *err);
extern const struct helper_job helper_job_read_layers;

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
int layer_reader_list(struct wire *reader, const char *path, struct layer_listing *out,
                      struct error *err);
const struct layer_entry *layer_listing_find(const struct layer_listing *listing, const char *name);

/* Reads a file or a link. EFBIG past REVIEW_FILE_MAX; ENOENT if it is no longer there. */
int layer_reader_read(struct wire *reader, const char *path, const struct layer_entry *entry,
                      struct version *version, struct buffer *bytes, struct error *err);
