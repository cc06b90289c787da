/* The native backend's box, for the files of this folder. */
#pragma once

#include "backend/backend.h"
#include "backend/native/cgroup.h"
#include "backend/native/launch.h"
#include "backend/native/refresh.h"
#include "storage/image/image.h"

struct native_box {
    struct box box;
    const struct box_spec *spec;
    struct image image;
    struct cgroup cgroup;
    struct launched guest;
    struct rootfs *rootfs; /* While it starts. */
    int link_fd;
    /* Hold the overlays past the box's end. Unmounting one may sync the host's whole disk. */
    int root_fd, workspace_fd;
    struct meter *meter;
    struct refresh refresh;
    struct nat *nat;
};
