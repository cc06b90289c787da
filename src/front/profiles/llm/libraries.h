/* KEEP_TEMPLATE: an image that a call had to pull can go when the call ends. */
#pragma once

#include "store/store.h"

/* False too if that cannot be told, or the backend's images are not on this machine. */
bool template_is_missing(const struct store *store, const struct settings *settings,
                         const char *image);
/* Never by force: an image that a sandbox still uses stays. */
void template_remove(const struct store *store, const struct settings *settings, const char *image);
