/* Reading the host's copy of a project. No path here follows a link or leaves the project. */
#pragma once

#include "link/project.h"
#include "storage/project/changes.h"
#include "store/store.h"

int host_open_project(const char *project, struct error *err);
/* Fails for what may never be a project: cubby's own state, the root, or the kernel's files. */
int host_check_project(const struct box_spec *spec, int project_fd, struct error *err);

/* False if a sandbox needs the project's own path for its home, its workspace or its system. */
bool host_path_fits_inside(const struct record *record);

struct host_entry {
    mode_t mode; /* 0 if there is nothing. */
    uid_t uid;
    gid_t gid;
    uint64_t size;
    uint64_t changed_ms;
};

int host_look(int project_fd, const char *path, struct host_entry *entry, struct error *err);

/* Whatever is neither a file nor a link reads as absent. EFBIG past REVIEW_FILE_MAX. */
int host_read(int project_fd, const char *path, struct version *version, struct buffer *bytes,
              struct error *err);

/* Its repositories, as libgit2 reads them. */

/* Appends each file in `folder` that git tracks, with a NUL. */
int host_git_tracked(const struct box_spec *spec, const char *folder, struct buffer *list,
                     struct error *err);

/* Whether the git folder `repository` has `object`: for a tag's full `name` as that tag or its
 * fetched form, for ":PATH" as that file of the branch cubby/ID (or with ""
 * as no file), and for any other name anywhere. Each answer is a '1' or a '0'. */
void host_git_add_question(struct buffer *questions, const char *project, const char *repository,
                           const char *name, const char *object);
int host_git_ask(const struct box_spec *spec, const struct buffer *questions,
                 struct buffer *answers, struct error *err);

/* If the top repository's HEAD shares with the commit `head` a newer one than `since`: appends its
 * id and a NUL, and for each file that it changed, "MODE SIZE PATH", a NUL and the bytes. */
int host_git_merged(const struct box_spec *spec, const char *since, const char *head,
                    struct buffer *out, struct error *err);
