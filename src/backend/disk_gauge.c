#include "backend/disk_gauge.h"

#include "base/clock.h"

/* Free space can hide growth, when the host deletes as fast as the box writes. So count anyway,
 * but spend no more than a twentieth of the time on it. */
#define RECOUNT_SHARE 20
#define NOISE_BYTES (256 * KIB)

static uint64_t excess(uint64_t value, uint64_t base)
{
    return value - MIN(value, base);
}

static uint64_t most_grown(const struct disk_gauge *gauge, const struct disk_signs *now)
{
    const struct disk_signs *then = &gauge->before_count;
    return MAX(excess(then->space.unused_bytes, now->space.unused_bytes),
               excess(now->written_bytes, then->written_bytes));
}

void disk_gauge_init(struct disk_gauge *gauge, uint64_t limit_bytes, uint64_t recount_ms,
                     const struct disk_signs *now)
{
    *gauge = (struct disk_gauge){ .limit_bytes = limit_bytes,
                                  .recount_ms = recount_ms,
                                  .before_count = *now,
                                  .after_count = *now,
                                  .recount_at_ms = clock_now_ms() + recount_ms };
}

bool disk_gauge_is_due(struct disk_gauge *gauge, const struct disk_signs *now,
                       uint64_t wanted_bytes)
{
    uint64_t grown = most_grown(gauge, now), most = gauge->bytes + grown;
    /* No write is refused on an old figure. */
    bool changed =
        wanted_bytes || grown > NOISE_BYTES ||
        excess(now->space.unused_bytes, gauge->before_count.space.unused_bytes) > NOISE_BYTES;
    bool may_be_over = most + wanted_bytes > gauge->limit_bytes ||
                       disk_room(&now->space, most) < (int64_t)wanted_bytes;
    gauge->pressing =
        (gauge->counting && gauge->pressing) || gauge->uncounted || (may_be_over && changed);
    return !gauge->counting && (gauge->pressing || clock_now_ms() >= gauge->recount_at_ms);
}

void disk_gauge_begin_count(struct disk_gauge *gauge, const struct disk_signs *now)
{
    gauge->counting = true;
    gauge->count_began_ms = clock_now_ms();
    gauge->before_count = *now;
}

void disk_gauge_end_count(struct disk_gauge *gauge, const struct disk_signs *now, uint64_t bytes,
                          bool complete)
{
    uint64_t now_ms = clock_now_ms();
    gauge->counting = gauge->uncounted = false;
    gauge->counts++;
    gauge->bytes = complete ? bytes : MAX(bytes, gauge->bytes);
    gauge->after_count = *now;
    gauge->recount_at_ms =
        now_ms + MAX(gauge->recount_ms, RECOUNT_SHARE * (now_ms - gauge->count_began_ms));
}

void disk_gauge_read(const struct disk_gauge *gauge, const struct disk_signs *now,
                     struct box_usage *usage)
{
    const struct disk_signs *then = &gauge->after_count;
    uint64_t likely = gauge->bytes + MIN(excess(then->space.unused_bytes, now->space.unused_bytes),
                                         excess(now->written_bytes, then->written_bytes));
    /* A writer outruns the count of a large tree. So once both signs say that the box is well
     * over, they are believed. */
    bool outrun = gauge->counting && (likely > gauge->limit_bytes + gauge->limit_bytes / 4 ||
                                      disk_room(&now->space, likely) <
                                          -(int64_t)disk_reserve(&now->space, likely) / 4);
    usage->space = now->space;
    usage->disk_bytes = outrun ? likely : gauge->bytes;
    usage->disk_bytes_at_most = gauge->bytes + most_grown(gauge, now);
    usage->disk_counts = gauge->counts;
    usage->counting = gauge->counting;
    usage->in_doubt = gauge->pressing;
}
