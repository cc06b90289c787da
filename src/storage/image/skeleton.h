/* What every sandbox's root has, whatever its image: mount points, writable folders, and the files
 * that name the machine and its resolver. */
#pragma once

#include "base/strings.h"
#include "confine/idmap.h"
#include "storage/image/stack.h"

/* Part of the name of any cached copy, so change it with the contents. */
#define SKELETON_VERSION "2"

struct skeleton {
    int root_fd; /* A folder that only cubby has written. */
    const struct idmap *ids;
};

int skeleton_build(const struct skeleton *skeleton, struct error *err);

/* Each adds one entry, owned by the sandbox's root, and fails as a system call does. */
int skeleton_add_folder(const struct skeleton *skeleton, const char *path, mode_t mode);
int skeleton_add_file(const struct skeleton *skeleton, const char *path, const void *data,
                      size_t size, mode_t mode);
int skeleton_add_link(const struct skeleton *skeleton, const char *path, const char *target);

/* Writes the skeleton into the empty top of an image's stack, keeping the image's own folders and
 * the links that lead to them. */
int skeleton_fit(const struct stack *stack, struct error *err);

/* The variables that every sandbox starts with. */
void skeleton_environment(struct strings *env);
