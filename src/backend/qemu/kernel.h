/* Finds a distribution's kernel and its modules. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

struct kernel {
    char *path, *version;
    char *modules; /* NULL if there is no such folder, which suits a kernel that needs none. */
};

void kernel_fini(struct kernel *kernel);
#define scoped_kernel scoped(kernel_fini) struct kernel

/* Fills a zeroed struct. `path` and `modules` are the settings, or NULL. */
int kernel_find(struct kernel *kernel, const char *path, const char *modules, struct error *err);

/* The version in the start of a bzImage, for the caller to free. NULL if it is not one. */
char *kernel_parse_version(const char *data, size_t size);

/* The first file system of a machine: the guest as /init, and the modules that it needs to find its
 * disk, its ports and its network card. */

/* Appends an uncompressed cpio archive. */
int initramfs_build(const struct kernel *kernel, const char *guest_path, struct buffer *archive,
                    struct error *err);

/* Adds the names of the modules that this one, uncompressed, says it depends on. */
void initramfs_parse_depends(const char *module, size_t size, struct strings *names);
