/* Follows a box's use of disk between counts of its files, which are slow, and says when the next
 * count is due. The backend does the counting. */
#pragma once

#include "backend/backend.h"

/* Two cheap signs of growth. Neither is proof: others use the file system too, and what a box
 * writes may replace what it had. */
struct disk_signs {
    struct disk_space space;
    uint64_t written_bytes; /* By the box, ever. 0 if unknown. */
};

struct disk_gauge {
    uint64_t limit_bytes, recount_ms;
    bool uncounted; /* It may have files that no count has seen. */
    bool counting, pressing;
    uint64_t bytes, counts;
    struct disk_signs before_count, after_count;
    uint64_t count_began_ms, recount_at_ms;
};

/* `recount_ms` is the least time between counts that no sign calls for. */
void disk_gauge_init(struct disk_gauge *gauge, uint64_t limit_bytes, uint64_t recount_ms,
                     const struct disk_signs *now);

/* True if no count is under way and one should be, given that `wanted_bytes` are to be written. */
bool disk_gauge_is_due(struct disk_gauge *gauge, const struct disk_signs *now,
                       uint64_t wanted_bytes);
void disk_gauge_begin_count(struct disk_gauge *gauge, const struct disk_signs *now);
/* A count that is not `complete` can only raise the figure. */
void disk_gauge_end_count(struct disk_gauge *gauge, const struct disk_signs *now, uint64_t bytes,
                          bool complete);

/* Sets the members of `usage` that are about the disk. */
void disk_gauge_read(const struct disk_gauge *gauge, const struct disk_signs *now,
                     struct box_usage *usage);
