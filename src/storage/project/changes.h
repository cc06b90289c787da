/* How one state of a project differs from another, as git would see it: files, symlinks and the
 * executable bit. The bytes are copied once, so they stay the same whatever the sandbox does next.
 */
#pragma once

#include "base/error.h"
#include "base/file.h"
#include "link/wire.h"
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
    uint64_t offset; /* In the spool. */
    char digest[72]; /* Git's mode, a colon and the SHA-256. */
};

static inline bool mode_is_file(uint64_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode);
}

/* As git records it: 0100644, 0100755, 0120000, or 0 if absent. */
unsigned version_git_mode(const struct version *version);
/* Sets the size and the digest. The mode must be set. */
void version_measure(struct version *version, const struct buffer *bytes);
bool version_equal(const struct version *a, const struct version *b);

/* Stands for an ancestor that is not known, so that any two other versions conflict. */
struct version version_unknown(void);
/* As git decides it. */
bool bytes_look_binary(const struct buffer *bytes);

/* What git would call a file with these bytes. */
struct blob_id {
    char text[41];
};
struct blob_id blob_id_of(const struct buffer *bytes);

/* An empty file with no name, on the disk that has `dir_fd`. */
int spool_open(int dir_fd, struct error *err);
/* Appends, and sets the offset. */
int spool_add(int spool_fd, struct version *version, const struct buffer *bytes, struct error *err);
/* Appends what another spool has. */
int spool_copy(int from_fd, int to_fd, struct version *version, struct error *err);
/* Replaces the contents of `bytes`, and checks them against the digest. */
int spool_get(int spool_fd, const struct version *version, struct buffer *bytes, struct error *err);

struct change {
    char *path;
    struct version before, after;  /* The ancestor's, and in a review the sandbox's. */
    struct version target, result; /* What the other side has, and is to get (merge.h). */
    bool conflict;
    bool has_controls;   /* Its text could redraw a terminal. */
    const char *caution; /* What it is, if it is applied only when named. */
    bool written;        /* The target has been given its result. */
};

/* Why something that the sandbox changed is not among the changes. */
enum omission {
    OMITTED_IGNORED,
    OMITTED_NEWLY_IGNORED,
    OMITTED_HIDDEN,
    OMITTED_SPECIAL,
    OMITTED_OVERSIZE,
    OMISSION_COUNT,
};

/* A ref of the sandbox's that its ancestor lacks. */
struct commit {
    char *repository; /* The git folder, from the top of the project. */
    char *ref;        /* "HEAD", a full name, or "stash/N". */
    char *object;
    bool at_home; /* The host has it too. */
};

struct changes {
    struct change *items; /* In order of path. */
    size_t count;
    int project_fd, spool_fd;
    json_t *folders; /* Its keys are the changed folders that the sandbox has, as raw bytes. */
    struct commit *commits;
    size_t commit_count;
    struct strings omitted[OMISSION_COUNT];
    struct strings cautions; /* What the items point to. */
};

#define CHANGES_EMPTY ((struct changes){ .project_fd = -1, .spool_fd = -1 })
void changes_fini(struct changes *changes);
#define scoped_changes scoped(changes_fini) struct changes

/* Copies the path and the caution. */
void changes_add(struct changes *changes, const struct change *change);
void changes_add_commit(struct changes *changes, const char *repository, const char *ref,
                        const char *object);
/* Moves those that `moves` picks to `to`, which has no spool of its own. */
void changes_move_if(struct changes *changes, struct changes *to,
                     bool (*moves)(const struct change *, const void *user), const void *user);
void changes_sort(struct changes *changes);
const struct change *changes_find(const struct changes *changes, const char *path);

/* "added", "modified" or "deleted". */
const char *change_kind(const struct change *change);
/* The first `limit` as { path, change, conflict?, caution? }. */
json_t *changes_json(const struct changes *changes, size_t limit);
/* "HEAD" or "refs/tags/v1", with its repository in front unless that is the top one. The caller
 * frees it. */
char *commit_name(const struct commit *commit);
/* A sentence for each kind of omission, and one for the commits that the host lacks. */
void changes_describe_omissions(const struct changes *changes, struct strings *notes);
/* "'a', 'b' and 7 more", each safe to print. The caller frees it. */
char *paths_describe(const struct strings *paths);

/* Adds a path as a user gave it to `paths`, as one from the top of the project ("" for all). */
int paths_add(struct strings *paths, const char *project, const char *given, struct error *err);
/* True if `path` is one of them or inside one, or there are none. */
bool paths_cover(const struct strings *paths, const char *path);

/* To and from a helper: the changes, folders, omissions and commits, and then CHANGES_END. */
enum { CHANGES_FILE = 220, CHANGES_FOLDER, CHANGES_OMISSION, CHANGES_COMMIT, CHANGES_END };
int changes_send(struct wire *wire, const struct changes *changes, struct error *err);
/* Adds what one message has, which it does not trust. */
int changes_take(struct changes *changes, const struct message *message, struct error *err);
int changes_receive(struct wire *wire, struct changes *changes, struct error *err);
