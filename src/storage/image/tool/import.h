#pragma once

#include "storage/image/catalog.h"

/* Stores what `fd` holds and describes it in `manifest`, whose ids are set. It is a docker-archive
 * or an OCI layout, as a tar archive or a folder, or else a tar archive of a root file system. */
int import_image(const struct store *store, int fd, struct manifest *manifest, struct error *err);
