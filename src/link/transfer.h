/* A file or a folder as a stream of messages, for copies in both directions.
 *
 * The receiver trusts nothing. Entries carry single names, never paths, and it creates them
 * through directory descriptors under a hidden name, so the sender cannot reach anything else.
 * Only a complete copy is moved into place. */
#pragma once

#include "link/wire.h"

#define TRANSFER_FILES_MAX 100000
#define TRANSFER_DEPTH_MAX 256

struct transfer_totals {
    uint64_t files, bytes, skipped;
};

struct transfer {
    struct wire *wire;
    uint64_t max_bytes;
    int journal_fd; /* Receiving: see base/staging.h. */
    bool durable;   /* Receiving: reach the disk before replacing anything. */
    /* Optional. Runs as bytes pass. */
    void (*progress)(void *user, uint64_t bytes, uint64_t total_bytes);
    /* Optional. Receiving: runs when all has arrived, before anything is replaced. */
    int (*before_commit)(void *user, struct error *err);
    /* Optional. Receiving: has transfer_unpack() run in another process. */
    int (*unpack)(struct transfer *transfer, int staging_fd, struct error *err);
    void *user;
    struct transfer_totals totals;
    bool mid_file; /* After a failure: the peer still expects raw bytes. */
};

/* Counts what transfer_send() would send, into `totals`, and fails if that is over the limits.
 * `source_fd` is a file or a folder, open for reading. */
int transfer_measure(struct transfer *transfer, int source_fd, struct error *err);

/* Sends a source that has just been measured. */
int transfer_send(struct transfer *transfer, int source_fd, struct error *err);

/* Receives to `name` in `dir_fd`. A folder is merged into one that is there. A file that meets a
 * folder goes inside it as `file_name`. `totals` counts what was kept and what was left out. */
int transfer_receive(struct transfer *transfer, int dir_fd, const char *name, const char *file_name,
                     struct error *err);

/* The part of that which reads what is sent. It writes only in the empty folder `staging_fd`. */
int transfer_unpack(struct transfer *transfer, int staging_fd, struct error *err);

/* True if a link at `depth` (1 for the top folder's own entries) cannot lead out of the copy. */
bool transfer_link_stays_inside(const char *target, size_t depth);
