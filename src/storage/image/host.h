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
/* Those of them that exist. */
void host_add_private_folders(struct strings *masks);

void host_image_environment(struct strings *env);
int host_image_open(struct image *image, const struct store *store, const struct idmap *ids,
                    struct error *err);
void host_image_sweep(const struct store *store);

/* Adds the path of the layer that packages need over /usr (host_packages.c), making it if need be.
 */
int host_image_add_packages(const struct image *image, const struct store *store,
                            const struct idmap *ids, struct strings *layers, struct error *err);

/* Copies what every user may read of a path from the host's root, if it is there. */
struct skeleton;
int host_copy_path(const struct skeleton *skeleton, int host_fd, const char *path,
                   struct error *err);
