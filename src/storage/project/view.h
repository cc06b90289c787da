/* One state of a project's files, read folder by folder: a stack of overlay layers as it would be
 * mounted, or the workspace as a guest reports it. A view with neither is empty. */
#pragma once

#include "link/project.h"
#include "link/wire.h"
#include "storage/project/changes.h"

struct view_entry {
    const char *name;
    struct project_entry is;
    size_t layer; /* The topmost that has it. */
};

struct view_listing {
    struct view_entry *entries; /* In name order. */
    size_t count;
    struct buffer bytes; /* What the names point into. */
};

void view_listing_fini(struct view_listing *listing);
#define scoped_listing scoped(view_listing_fini) struct view_listing

struct view {
    int *fds; /* Top first. */
    size_t count;
    size_t written;       /* So many at the top are a sandbox's. Only a helper may read those. */
    size_t shared;        /* So many at the bottom are also in the view that it is compared with. */
    struct strings paths; /* Of the layers, where they were opened by path. */
    struct wire *guest;   /* Borrowed: a GUEST_PROJECT channel. */
    char *last_folder;    /* For view_look(). */
    struct view_listing last_listing;
};

void view_fini(struct view *view);
#define scoped_view scoped(view_fini) struct view

/* Puts a layer beneath those that it has. Fails as a system call does. */
int view_add_layer(struct view *view, int dir_fd, const char *path);
/* Sets `shared` in both. */
void view_pair(struct view *one, struct view *other);

/* `path` is "" for the top. A folder that is not there is empty. */
int view_list(const struct view *view, const char *path, struct view_listing *out,
              struct error *err);
/* An entry whose mode is 0 if there is none. */
struct view_entry view_listing_find(const struct view_listing *listing, const char *name);
/* The same by path, with no name. It is quickest for paths in order. */
int view_look(struct view *view, const char *path, struct view_entry *out, struct error *err);

/* Whatever is neither a file nor a symlink reads as absent. EFBIG past REVIEW_FILE_MAX. */
int view_read(const struct view *view, const char *path, const struct view_entry *entry,
              struct version *version, struct buffer *bytes, struct error *err);
/* Both, for a file that need not exist. */
int view_read_path(struct view *view, const char *path, struct version *version,
                   struct buffer *bytes, struct error *err);

/* One folder in two views, for stepping through the names at which they may differ. */
struct view_folders {
    const struct view *views[2];
    struct view_listing listings[2];
    size_t next[2];
};

void view_folders_fini(struct view_folders *folders);
#define scoped_view_folders scoped(view_folders_fini) struct view_folders

/* Lists `path` in each of `folders->views` for which `is_folder` says so. */
int view_folders_list(struct view_folders *folders, const char *path, const bool is_folder[2],
                      struct error *err);
/* Both entries get the name. False at the end. */
bool view_folders_next(struct view_folders *folders, struct view_entry entries[2]);
