#pragma once

#include "storage/image/catalog.h"
#include "storage/image/reference.h"

/* Stores an image from its registry and describes it in `manifest`, whose ids are set. */
int pull_image(const struct store *store, const struct reference *reference,
               struct manifest *manifest, struct error *err);
