/* The host image: this machine's system programs, without its data.
 *
 * The programs are shown in place, read-only. Beneath them lies one small layer with a copy of the
 * harmless parts of /etc, which is cached and made again when those change. */
#pragma once

#include "storage/image/image.h"

/* The host's folders of programs. Where one is a link into /usr, the layer has that link. */
extern const char *const host_program_folders[];
/* Parts of those that hold the machine's own configuration or data, and are not shown. */
extern const char *const host_private_folders[];

void host_image_environment(struct strings *env);
int host_image_open(struct image *image, const struct store *store, const struct idmap *ids,
                    struct error *err);
void host_image_sweep(const struct store *store);
