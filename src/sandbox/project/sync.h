/* Giving a locked sandbox its project: at first, and as the host changes it. */
#pragma once

#include "sandbox/sandbox.h"
#include "storage/project/send.h"

/* For a sandbox with no files of its own: makes the project as it is now its base. The caller
 * saves the record. Does nothing if it has no project. */
int project_take_base(struct sandbox *sandbox, struct error *err);

/* For a running box: copies the base into it, unless that has been done. */
int project_send(struct sandbox *sandbox, struct error *err);

/* Once such a sandbox has started: gives git the user's name, if no repository does. */
void project_introduce_user(struct sandbox *sandbox);

/* For a box that has just started, and has a copy: leads the project's own path to it. */
void project_link_own_path(struct sandbox *sandbox);

struct sync_result {
    struct sending files;

    bool needs_restart; /* It would show more live folders. */
};
#define SYNC_RESULT_EMPTY ((struct sync_result){ { SENDING_EMPTY } })
void sync_result_fini(struct sync_result *result);
#define scoped_sync_result scoped(sync_result_fini) struct sync_result

/* Merges in what the host has changed since the last time. A file with a conflict stays as it is,
 * unless it is text and `markers` is set. The caller gets a notice of those. */
int project_sync(struct sandbox *sandbox, bool markers, struct sync_result *result,
                 struct error *err);
