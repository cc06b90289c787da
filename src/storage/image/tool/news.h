/* What cubby-image tells the cubby that started it (storage/image/image.h). */
#pragma once

#include <stdint.h>

#include "base/error.h"

void news_progress(const char *text, uint64_t done, uint64_t total);
/* `failure` is NULL for success. */
void news_finish(const struct error *failure);
