/* Packages in the host image. On first need, a writable overlay goes over the box's /usr:
 *
 *   upper-XXXX/usr, and the frozen ones    what the sandbox installed
 *   a mask                                 hides what no sandbox may see
 *   the host's folders, empty              they belong to the sandbox's root, so it can write there
 *   the host's /usr */
#pragma once

#include "backend/backend.h"

struct packages_plan {
    const struct box_spec *spec;
    const struct image *image;
    int user_fd, mounts_fd; /* The running box's namespaces. */
};

bool packages_were_installed(const struct box_spec *spec);

/* In a child of the supervisor, which this leaves inside the box. Does nothing a second time. */
int packages_mount(const struct packages_plan *plan, struct error *err);
