#include "backend/container/disk_count.h"

#include <ctype.h>
#include <poll.h>

#include "base/fd.h"
#include "guest/boxes/container.h"

#define RECOUNT_MS (30 * SECOND_MS)
#define OUTPUT_MAX 64
#define COUNT_MAX ((uint64_t)1 << 52) /* So that sums cannot overflow. */

void disk_count_init(struct disk_count *count, const struct site *site)
{
    *count = (struct disk_count){ .site = site, .program = PROGRAM_NONE, .fd = -1 };
    disk_gauge_init(&count->gauge, site->record->limits.disk_bytes, RECOUNT_MS,
                    &(struct disk_signs){ 0 });
    count->gauge.uncounted = site->adopted || site_was_made(site);
}

void disk_count_fini(struct disk_count *count)
{
    program_close(&count->program);
    fd_drop(&count->fd);
    buffer_fini(&count->output);
}

static void begin_step(struct disk_count *count, bool at_volumes)
{
    scoped_strings words = { 0 };
    const char *container = count->site->plan.container, *guest = CONTAINER_GUEST;
    if (at_volumes)
        words_add(&words, WORDS("exec", container, guest, "container", "count"));
    else
        words_add(&words,
                  WORDS("container", "inspect", "--size", "--format={{json .SizeRw}}", container));
    count->at_volumes = at_volumes;
    count->fd = engine_stream(&count->site->engine, &words, &count->program, &(struct error){ 0 });
}

static void end_step(struct disk_count *count)
{
    const char *text = buffer_text(&count->output);
    if (isdigit((unsigned char)*text))
        count->bytes += MIN(strtoull(text, NULL, 10), COUNT_MAX);
    else
        count->complete = false;
    disk_count_fini(count);
}

static bool is_over(struct disk_count *count)
{
    while (count->fd >= 0 && fd_wait(count->fd, POLLIN, 0) > 0)
        if (buffer_read(&count->output, count->fd, OUTPUT_MAX) <= 0 ||
            strchr(buffer_text(&count->output), '\n') || count->output.length > OUTPUT_MAX)
            return true;
    return count->fd < 0 || clock_now_ms() - count->gauge.count_began_ms > ENGINE_QUICK_MS;
}

void disk_count_read(struct disk_count *count, const struct disk_signs *signs,
                     uint64_t wanted_bytes, struct box_usage *usage)
{
    struct disk_gauge *gauge = &count->gauge;
    const struct disk_signs now = *signs;
    if (!gauge->before_count.space.total_bytes) /* The guest's first report. */
        gauge->before_count = now;
    if (gauge->counting && is_over(count)) {
        end_step(count);
        if (!count->at_volumes && count->site->plan.has_volumes)
            begin_step(count, true);
        else
            disk_gauge_end_count(gauge, &now, count->bytes, count->complete);
    } else if (disk_gauge_is_due(gauge, &now, wanted_bytes)) {
        count->bytes = 0;
        count->complete = true;
        disk_gauge_begin_count(gauge, &now);
        begin_step(count, false);
    }
    disk_gauge_read(gauge, &now, usage);
}
