/* Reads a tar archive, compressed or not, and takes the digest of its uncompressed bytes. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/memory.h"
#include "storage/image/tool/digest.h"

/* The most that one layer or archive may hold, compressed or not. */
#define TAR_MAX_BYTES (64 * GIB)

struct tar {
    struct archive *entries;
    struct archive *bytes; /* Decompresses for `entries`. */
    EVP_MD_CTX *hash;
    uint64_t length;
    char block[128 * KIB];
};

/* `tar` must be zeroed, and must not move. */
int tar_open(struct tar *tar, int fd, struct error *err);
void tar_fini(struct tar *tar);

/* 1 with the next entry, whose data is read from `tar->entries`, or 0 at the end. */
int tar_next(struct tar *tar, struct archive_entry **entry, struct error *err);
/* After the last entry. */
int tar_finish(struct tar *tar, struct digest *digest, struct error *err);
