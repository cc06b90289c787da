/* Which jobs the guest remembers, and how much of their output. */
#include <errno.h>

#include "guest/job.h"

#define JOBS_ENDED_MAX 256
#define JOBS_SPENT_MAX 16
#define JOBS_WITH_PROCESSES_MAX 512
#define OUTPUT_DISK_MAX GIB

struct job *job_find(struct guest *guest, const char *id)
{
    struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        if (id && text_equal(job->id, id))
            return job;
    return NULL;
}

size_t job_count_running(const struct guest *guest)
{
    size_t count = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        count += job->status == JOB_RUNNING;
    return count;
}

unsigned job_live_set(const struct guest *guest)
{
    unsigned live = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        if (job->status == JOB_RUNNING)
            live |= LIVE_JOBS;
        if (job->owner && job->interpreter)
            live |= LIVE_VARIABLES;
        else if (job->owner && job->status != JOB_RUNNING)
            live |= LIVE_PROCESSES;
    }
    return live;
}

static bool forgettable(const struct job *job)
{
    return job->status != JOB_RUNNING && !job->owner && LIST_EMPTY(&job->listeners);
}

static void forget_oldest(struct guest *guest, bool spent, size_t keep)
{
    size_t count = 0;
    struct job *job, *next;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        count += forgettable(job) && job->spent == spent;
    for (job = TAILQ_FIRST(&guest->jobs); job && count > keep; job = next) {
        next = TAILQ_NEXT(job, entry);
        if (forgettable(job) && job->spent == spent) {
            job_free(job);
            count--;
        }
    }
}

int job_make_room(struct guest *guest, struct error *err)
{
    if (job_count_running(guest) >= JOBS_RUNNING_MAX)
        return fail(err, EAGAIN, "%d jobs are running in this sandbox; stop one or wait for one",
                    JOBS_RUNNING_MAX);
    size_t with_processes = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        with_processes += job->owner != 0;
    if (with_processes >= JOBS_WITH_PROCESSES_MAX)
        return fail(err, EAGAIN, "%d jobs still have processes; stop some or restart the sandbox",
                    JOBS_WITH_PROCESSES_MAX);
    forget_oldest(guest, true, JOBS_SPENT_MAX);
    forget_oldest(guest, false, JOBS_ENDED_MAX);
    return 0;
}

void job_trim_output(struct guest *guest)
{
    uint64_t used = 0;
    struct job *job;
    TAILQ_FOREACH (job, &guest->jobs, entry)
        for (int i = 0; i < STREAM_COUNT; i++)
            used += output_disk_bytes(&job->streams[i].output);
    int64_t allowed = OUTPUT_DISK_MAX;
    if (guest->config.disk_watched) {
        struct disk_space space = disk_space_at("/");
        allowed = MIN(allowed, (int64_t)used + disk_room(&space, used));
    }
    TAILQ_FOREACH (job, &guest->jobs, entry) {
        for (int i = 0; i < STREAM_COUNT && (int64_t)used > allowed; i++) {
            uint64_t size = output_disk_bytes(&job->streams[i].output);
            if (size >= MIB) {
                output_shrink(&job->streams[i].output);
                used -= size;
            }
        }
    }
}
