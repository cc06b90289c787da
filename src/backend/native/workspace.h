/* Shows a project as /workspace: an overlay of its own, in the three steps of rootfs.h.
 *
 *   upper-XXXX/project    what the sandbox has done since its last checkpoint
 *   frozen layers         what it did before
 *   whiteouts             for the hidden files; in memory, and made afresh at each start
 *   the host's folder     only ever a lower layer, so never written */
#pragma once

#include "backend/backend.h"
#include "backend/native/show.h"
#include "confine/mounts.h"
#include "store/record.h"

struct workspace;

/* `masks` are the host paths that no sandbox may see, and `mounts` the host's mount points. */
struct workspace *workspace_plan(const struct box_spec *spec, const struct strings *masks,
                                 const struct strings *mounts, struct error *err);
void workspace_free(struct workspace *workspace);

int workspace_open_source(struct workspace *workspace, struct error *err);

/* `written` has the upper layer and the frozen ones, which may be none. */
int workspace_mount(const struct workspace *workspace, const struct overlay *written,
                    int scratch_fd, int root_fd, struct error *err);

/* Finds what must be hidden in a project, each time that its sandbox starts. */

struct survey {
    struct strings hidden; /* From the top of the project. None is inside another. */
    char *foreign;         /* The first entry seen whose owner or group the sandbox lacks. */
};

void survey_fini(struct survey *survey);
#define scoped_survey scoped(survey_fini) struct survey

/* A whiteout covers one spelling of a path's last name, and such a file system answers to all. */
bool survey_ignores_case(int dir_fd, const char *name);

/* The last survey is kept in the sandbox's folder, for front ends to report. */
void survey_save(const struct survey *survey, int dir_fd);
void survey_load(int dir_fd, struct strings *hidden, char **foreign);
