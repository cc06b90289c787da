#include "guest/thrash.h"

#include "base/clock.h"
#include "base/file.h"
#include "guest/census.h"

#define CACHE_MIN (8 * MIB) /* With more than this, it is only reading more than fits. */
#define PATIENCE_MS (3 * SECOND_MS)

static pid_t find_largest(void)
{
    pid_t largest = 0;
    uint64_t most = 0;
    scoped_census census;
    census_take(&census);
    for (const struct process *one = census.processes; one < census.processes + census.count;
         one++) {
        uint64_t bytes = one->reaper && one->reaper != one->pid ? census_memory_of(one->pid) : 0;
        if (bytes > most) {
            most = bytes;
            largest = one->pid;
        }
    }
    return largest;
}

pid_t thrash_find_victim(struct thrash *thrash)
{
    char text[4096] = "";
    if (thrash->stat_fd < 0 || pread(thrash->stat_fd, text, sizeof text - 1, 0) <= 0)
        return 0;
    uint64_t now_ms = clock_now_ms(),
             refaults = text_number_after(text, "workingset_refault_file ", 0);
    uint64_t cache =
        text_number_after(text, "active_file ", 0) + text_number_after(text, "inactive_file ", 0);
    /* Only at the limit is anything reclaimed. After a kill, programs are read back without that.
     */
    uint64_t reclaimed = text_number_after(text, "pgsteal ", 0);
    bool rose = refaults != thrash->refaults && reclaimed != thrash->reclaimed;
    /* The kernel adds its counts up only now and then. */
    if (cache >= CACHE_MIN || now_ms - thrash->rose_ms > PATIENCE_MS / 2)
        thrash->since_ms = now_ms;
    thrash->rose_ms = rose ? now_ms : thrash->rose_ms;
    thrash->refaults = refaults;
    thrash->reclaimed = reclaimed;
    if (!rose || now_ms - thrash->since_ms < PATIENCE_MS)
        return 0;
    thrash->since_ms = now_ms;
    return find_largest();
}
