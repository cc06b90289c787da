/* What is slow to make and the same for many machines, as files in the state directory's qemu/:
 *
 *   disk-IMAGE-HASH    an image as a file system. Each sandbox on it has a hard link to it.
 *   kernel-HASH        a copy that QEMU's user can read
 *   initrd-HASH        the guest and the kernel's modules
 *   booted-HASH        a saved machine of one size, just after its kernel started init
 *
 * A hash covers the format's version and all that the file was made from. A file never changes. */
#pragma once

#include "base/buffer.h"
#include "store/store.h"

#define CACHE_FOLDER "qemu"
#define CACHE_DISK "disk-"
#define CACHE_BOOTED "booted-"

/* Adds what tells one version of a file from the next to a recipe. */
void cache_stamp(struct buffer *recipe, const char *path);
/* The path, from the state directory, for what is made from `recipe`. The caller frees it. */
char *cache_path(const char *prefix, const char *recipe);

/* Writes the empty file `fd`, which is at `path`. */
typedef int cache_filler(void *user, int fd, const char *path, struct error *err);

/* Makes the file if it is missing, or waits for whoever is making it, and marks it as used. */
int cache_provide(const struct store *store, const char *path, cache_filler *fill, void *user,
                  int cancel_fd, struct error *err);

void cache_sweep(const struct store *store);
