/*
 * A project's live folders (storage/project/base.h). Each is an overlay of its own, mounted on its
 * place in the workspace, and writes to its place in the workspace's upper layer:
 *
 *   upper and frozen layers   what the sandbox has done there
 *   the base                  what git tracks there
 *   whiteouts                 for the hidden files; in memory, and made afresh at each start
 *   the host's folder         only ever a lower layer, so never written
 */
#pragma once

#include "confine/mounts.h"
#include "store/store.h"

struct live_folders {
    const struct record *record;
    struct strings folders, hidden; /* From the top of the project. */
    struct strings in_base;         /* The others became live with a sync. */
    int host_fd;
    bool detached; /* `host_fd` is an id-mapped copy that root made for us. */
};
void live_fini(struct live_folders *live);

/* In the supervisor. `masks` are the host paths that no sandbox may see. */
int live_plan(struct live_folders *live, const struct box_spec *spec, const struct strings *masks,
              const struct strings *mounts, struct error *err);
/* In the box, while it still has cubby's own user. */
int live_open_source(struct live_folders *live, struct error *err);

/* The workspace's layers. */
struct project_layers {
    const int *fds; /* The frozen ones and then the base's, top first. */
    size_t frozen_count, count;
    int upper_fd, work_fd, scratch_fd;
};

/* Mounts each in the scratch space. That must come before the workspace, whose upper holds theirs.
 */
int live_mount(struct live_folders *live, const struct project_layers *layers, struct error *err);
/* Opens two layers for the workspace that empty the base at each folder that was not live in it.
 * Fails as a system call does. */
int live_make_places(const struct live_folders *live, int scratch_fd, int fds[2]);
int live_attach(const struct live_folders *live, int scratch_fd, int workspace_fd,
                struct error *err);
