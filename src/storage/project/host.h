/* Reading the host's copy of a project. No path here follows a link or leaves the project. */
#pragma once

#include "storage/project/changes.h"

int host_open_project(const char *project, struct error *err);

/* As openat(). A path through a link or a file is ENOENT, and "" is the project itself. */
int host_open(int project_fd, const char *path, int flags);

struct host_entry {
    mode_t mode; /* 0 if there is nothing. */
    uid_t uid;
    gid_t gid;
    uint64_t size;
    uint64_t changed_ms;
    uint64_t born_ms; /* 0 where the file system does not say. */
    bool is_mount;
};

int host_look(int project_fd, const char *path, struct host_entry *entry, struct error *err);

/* Whatever is neither a file nor a link reads as absent. EFBIG past REVIEW_FILE_MAX. */
int host_read(int project_fd, const char *path, struct version *version, struct buffer *bytes,
              struct error *err);
