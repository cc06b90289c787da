/* From an image's documents to stored layers, wherever its blobs come from. */
#pragma once

#include "storage/image/catalog.h"

#define DOCUMENT_MAX (4 * MIB)

enum blob_kind { BLOB_MANIFEST, BLOB_DATA };

struct blob {
    enum blob_kind kind;
    const char *name; /* A digest. In a docker-archive it is a path, and `size` is 0. */
    uint64_t size;
    const char *label; /* For the progress bar, or NULL. */
};

struct source {
    /* A file with the blob's bytes, at its start. The caller checks them. */
    int (*open)(void *user, const struct blob *blob, struct error *err);
    void *user;
    bool by_path;
};

/* Parses a file of JSON. `digest` may be NULL. */
int oci_read_document(int fd, const char *digest, json_t **document, struct error *err);

/* Stores the layers of a manifest, or of the one for this machine in an index, and adds them and
 * the image's variables to `manifest`, whose ids are set. */
int oci_assemble(const struct store *store, const struct source *source, json_t *document,
                 struct manifest *manifest, struct error *err);
