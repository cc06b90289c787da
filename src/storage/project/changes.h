/* How a sandbox's project differs from the host's copy, as git would see it: files, links and the
 * executable bit. The bytes are copied once, so they stay the same whatever the sandbox does next.
 */
#pragma once

#include "base/error.h"
#include "base/file.h"
#include "store/json.h"

/* What is at one path on one side, and the private file in which its bytes wait. */

#define REVIEW_FILE_MAX (100 * MIB)
#define REVIEW_TOTAL_MAX (2 * GIB)

/* Zero is an absent file. */
struct version {
    mode_t mode; /* A regular file or a link, whose bytes are its target. */
    uid_t uid;
    gid_t gid;
    uint64_t size;
    uint64_t offset;    /* In the spool. */
    uint64_t copied_up; /* It began as a file of a lower layer or the host, under some name. */
    char digest[72];    /* Git's mode, a colon and the SHA-256. */
};

/* As git records it: 0100644, 0100755, 0120000, or 0 if absent. */
unsigned version_git_mode(const struct version *version);
/* Sets the size and the digest. The mode must be set. */
void version_measure(struct version *version, const struct buffer *bytes);
bool version_equal(const struct version *a, const struct version *b);

/* As git decides it. */
bool bytes_look_binary(const struct buffer *bytes);

/* An empty file with no name, on the disk that has `dir_fd`. */
int spool_open(int dir_fd, struct error *err);
/* Appends, and sets the offset. */
int spool_add(int spool_fd, struct version *version, const struct buffer *bytes, struct error *err);
/* Replaces the contents of `bytes`, and checks them against the digest. */
int spool_get(int spool_fd, const struct version *version, struct buffer *bytes, struct error *err);

struct change {
    char *path;
    struct version before, after; /* The host's and the sandbox's. */
    bool conflict;                /* The host's changed after the sandbox was made. */
    bool has_controls;            /* Its text could redraw a terminal. */
    bool host_may_have_deleted;
    const char *caution; /* What it is, if it is applied only when named. */
};

/* Why something that the sandbox changed is not among the changes. */
enum omission {
    OMITTED_IGNORED,
    OMITTED_NEWLY_IGNORED,
    OMITTED_HIDDEN,
    OMITTED_SPECIAL,
    OMITTED_HOST_ADDED,
    OMITTED_OVERSIZE,
    OMITTED_COMMITS,
    OMISSION_COUNT,
};

struct changes {
    struct change *items; /* In order of path. */
    size_t count;
    int project_fd, spool_fd;
    json_t *folders; /* Its keys are the folders that the layers have, as raw bytes. */
    struct strings omitted[OMISSION_COUNT];
    struct strings cautions; /* What the items point to. */
};

#define CHANGES_EMPTY ((struct changes){ .project_fd = -1, .spool_fd = -1 })
void changes_fini(struct changes *changes);
#define scoped_changes scoped(changes_fini) struct changes

/* Copies the path and the caution. */
void changes_add(struct changes *changes, const struct change *change);
void changes_sort(struct changes *changes);
const struct change *changes_find(const struct changes *changes, const char *path);

/* "added", "modified" or "deleted". */
const char *change_kind(const struct change *change);
/* The first `limit` as { path, change, conflict?, caution? }. */
json_t *changes_json(const struct changes *changes, size_t limit);
/* A sentence for each kind of omission. */
void changes_describe_omissions(const struct changes *changes, struct strings *notes);
/* "'a', 'b' and 7 more", each safe to print. The caller frees it. */
char *paths_describe(const struct strings *paths);

/* Adds a path as a user gave it to `paths`, as one from the top of the project ("" for all). */
int paths_add(struct strings *paths, const char *project, const char *given, struct error *err);
/* True if `path` is one of them or inside one, or there are none. */
bool paths_cover(const struct strings *paths, const char *path);
