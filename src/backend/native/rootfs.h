/* Builds a box's root file system, from an allow list, in four steps. */
#pragma once

#include "backend/backend.h"
#include "backend/native/show.h"
#include "store/record.h"

struct rootfs;

/* 1. In the supervisor. NULL on failure. */
struct rootfs *rootfs_plan(const struct box_spec *spec, struct box_report *report,
                           struct error *err);
void rootfs_free(struct rootfs *rootfs);

/* 2. In the box, while it still has cubby's own user: opens every host path that it needs. */
int rootfs_open_sources(struct rootfs *rootfs, const struct strings *image_layers,
                        struct error *err);

/* 3. As the sandbox's root: mounts it all, and leaves the host's tree for good. */
int rootfs_enter(struct rootfs *rootfs, int ask_fd, struct error *err);

/* 4. In the supervisor again: takes the mounts that are to be kept current. */
void rootfs_collect(const struct rootfs *rootfs, struct refresh *refresh);
/* The project's live folders, of which those that the sandbox has deleted are not mounted. */
const struct strings *rootfs_live_folders(const struct rootfs *rootfs);
