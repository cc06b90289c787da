/* Finds what must be hidden in a project's live folders, each time that its sandbox starts.
 */
#pragma once

#include "store/store.h"

/* Adds paths from the top of the project. It follows no link, and hides whole a folder that it
 * cannot read, and the `mounts`, which are the host's. */
int survey_live_folder(const struct box_spec *spec, const char *folder,
                       const struct strings *mounts, struct strings *hidden, struct error *err);

/* A whiteout covers one spelling of a path's last name, and such a file system answers to all. */
bool survey_ignores_case(int dir_fd, const char *name);

/* The last survey is kept in the sandbox's folder, for front ends to report. */
void survey_save(const struct strings *hidden, int dir_fd);
void survey_load(int dir_fd, struct strings *hidden);
