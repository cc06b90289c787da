/* Measures what a container has written, where its engine has no quota. The guest's reports of free
 * space say when to count, and the engine counts. It leaves volumes out, so those are counted
 * inside. */
#pragma once

#include "backend/container/site.h"
#include "backend/disk_gauge.h"

struct disk_count {
    const struct site *site;
    struct disk_gauge gauge;
    struct program program;
    int fd; /* Its output, while it runs. */
    struct buffer output;
    bool at_volumes; /* The count is at its second step. */
    uint64_t bytes;
    bool complete;
};

/* Before the container is started. It borrows `site`. */
void disk_count_init(struct disk_count *count, const struct site *site);
void disk_count_fini(struct disk_count *count);

/* As a backend's measure(). */
void disk_count_read(struct disk_count *count, const struct disk_signs *signs,
                     uint64_t wanted_bytes, struct box_usage *usage);
