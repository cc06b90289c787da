/* What is at one path on one side, and the private file in which its bytes wait. */
#pragma once

#include "base/error.h"
#include "base/file.h"

#define REVIEW_FILE_MAX (100 * MIB)
#define REVIEW_TOTAL_MAX (2 * GIB)

/* Zero is an absent file. */
struct version {
    mode_t mode; /* A regular file or a link, whose bytes are its target. */
    uid_t uid;
    gid_t gid;
    uint64_t size;
    uint64_t offset; /* In the spool. */
    bool copied_up;  /* It began as a file of a lower layer or the host, under some name. */
    char digest[72]; /* Git's mode, a colon and the SHA-256. */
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
