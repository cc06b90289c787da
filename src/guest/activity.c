#include "guest/activity.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/census.h"
#include "guest/job.h"
#include "guest/keepers.h"

#define PERIOD_MIN_MS 250
/* A server that only polls uses less. One tick can be charged for a moment's work, so it is noise.
 */
#define BUSY_CPU_PERCENT 1
#define BUSY_TICKS_MIN 2

struct usage {
    uint64_t cpu_ticks, written_bytes;
};

struct activity {
    struct guest *guest;
    struct timer *timer;
    struct usage last;
};

/* To any file or pipe, with those of the children that it has reaped. The count of bytes sent to
 * disk would miss a log that grows within one page. */
static uint64_t bytes_written_by(pid_t pid)
{
    scoped_buffer io = { 0 };
    scoped_free char *path = xformat("/proc/%d/io", pid);
    if (file_read(AT_FDCWD, path, 4 * KIB, &io) < 0)
        return 0;
    return text_number_after(buffer_text(&io), "wchar:", 0);
}

/* Only jobs count, so a display does not. */
static struct usage measure(const struct guest *guest)
{
    struct usage usage = { 0 };
    const struct job *job;
    scoped_census census;
    census_take(&census);
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        for (size_t i = 0; job->owner && i < census.count; i++) {
            if (census.processes[i].owner != job->owner)
                continue;
            usage.cpu_ticks += census.processes[i].cpu_ticks;
            usage.written_bytes += bytes_written_by(census.processes[i].pid);
        }
    }
    return usage;
}

/* Several looks fall within the idle time, so that one late look stops nothing. */
static uint64_t period_ms(const struct guest *guest)
{
    return MIN(MAX(guest->config.idle_ms / 4, PERIOD_MIN_MS), ACTIVITY_PERIOD_MAX_MS);
}

static bool has_only_leftovers(const struct guest *guest)
{
    unsigned live = job_live_set(guest);
    return live && !(live & LIVE_JOBS);
}

static void on_tick(void *user)
{
    struct activity *activity = user;
    struct guest *guest = activity->guest;
    if (!has_only_leftovers(guest))
        return;
    struct usage last = activity->last, now = activity->last = measure(guest);
    uint64_t period_ticks = period_ms(guest) * (uint64_t)sysconf(_SC_CLK_TCK) / SECOND_MS;
    /* A sum falls when a job's last process ends. That wraps around, and counts as work too. */
    if (now.written_bytes != last.written_bytes ||
        now.cpu_ticks - last.cpu_ticks >=
            MAX(period_ticks * BUSY_CPU_PERCENT / 100, BUSY_TICKS_MIN)) {
        keepers_note_work(guest);
        control_report_jobs(guest, NULL);
    }
    activity_watch(activity);
}

struct activity *activity_new(struct guest *guest)
{
    struct activity *activity = xalloc(sizeof *activity);
    activity->guest = guest;
    activity->timer = timer_new(guest->loop, on_tick, activity);
    return activity;
}

void activity_watch(struct activity *activity)
{
    if (has_only_leftovers(activity->guest))
        timer_start(activity->timer, period_ms(activity->guest));
    else
        timer_stop(activity->timer);
}
