#include "guest/pressure.h"

#include <signal.h>

#include "base/clock.h"
#include "base/disk.h"
#include "base/file.h"
#include "guest/allocate.h"
#include "guest/census.h"
#include "guest/thrash.h"

#define CHECK_EVERY_MS 200
#define FULL_HOLDS_MS 100    /* A census of a full sandbox is slow, so trust one for this long. */
#define OVERRUN_TASKS_MAX 64 /* The guest's own processes may pass the limit by a few. */
#define BLIND_BREACHES_MAX 3
#define BLIND_EVERY_MS 100 /* Breaches that come sooner may be from before the last remedy. */
#define KILLS_MAX 3        /* Of one job's processes, in a second, before all of them are killed. */
#define STALE_MS 50        /* How old the measurement behind a breach may be. */
#define SPACE_EVERY_MS 20
#define WRITTEN_EVERY_MS 500
#define SPACE_QUIET_EVERY_MS 100

struct pressure {
    struct guest *guest;
    int oom_fd, loadavg_fd;
    struct thrash thrash;
    struct timer *timer;
    uint64_t counted_tasks, counted_at_pid; /* The last census, and the newest pid then. */
    uint64_t full_until_ms;
    pid_t hog; /* The reaper of most tasks when the sandbox was last full. */
    unsigned blind_breaches;
    uint64_t blind_after_ms;
    pid_t victim, victim_reaper; /* The last one killed for its memory. */
    unsigned kills;
    uint64_t first_kill_ms;
    pid_t dying; /* The reaper of the job that was last killed whole. */
    uint64_t dying_until_ms;
    struct timer *space_timer;
    uint64_t reported_unused_bytes, space_changed_ms, written_bytes, written_at_ms;
};

static const char *read_start(int fd, char *text, size_t size)
{
    ssize_t got = fd < 0 ? 0 : pread(fd, text, size - 1, 0);
    text[MAX(got, 0)] = '\0';
    return text;
}

static uint64_t oom_kills(const struct pressure *pressure)
{
    char text[256];
    return text_number_after(read_start(pressure->oom_fd, text, sizeof text), "oom_kill ", 0);
}

uint64_t pressure_newest_pid(const struct pressure *pressure)
{
    char text[128];
    const char *last = strrchr(read_start(pressure->loadavg_fd, text, sizeof text), ' ');
    return last ? strtoull(last, NULL, 10) : 0;
}

static struct job *job_of(const struct pressure *pressure, pid_t reaper)
{
    struct job *job;
    TAILQ_FOREACH (job, &pressure->guest->jobs, entry)
        if (reaper && job->reaper == reaper)
            return job;
    return NULL;
}

static void blame(struct job *job, enum limit limit)
{
    if (job && job->status == JOB_RUNNING && !job->limit)
        job->limit = limit;
}

static pid_t find_hog(const struct pressure *pressure, const struct census *census)
{
    pid_t hog = 0;
    size_t most = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &pressure->guest->jobs, entry) {
        size_t tasks = job->reaper ? census_tasks_of(census, job->reaper) : 0;
        if (tasks > most) {
            most = tasks;
            hog = job->reaper;
        }
    }
    return hog;
}

/* A refused fork leaves no trace, so this looks for a count at the limit instead. */
static bool is_full(struct pressure *pressure)
{
    const uint64_t slack = 2; /* The refused process may have exited by now. */
    uint64_t limit = pressure->guest->config.max_processes, pid = pressure_newest_pid(pressure);
    if (clock_now_ms() < pressure->full_until_ms)
        return true;
    /* There cannot be more new tasks than new pids. A wrap-around makes this huge. */
    uint64_t new_pids = (uint32_t)(pid - pressure->counted_at_pid);
    if (!limit || pressure->counted_tasks + new_pids + slack < limit)
        return false;
    scoped_census census;
    census_take(&census);
    pressure->counted_tasks = census.tasks;
    pressure->counted_at_pid = pid;
    if (census.tasks + slack < limit)
        return false;
    pressure->hog = find_hog(pressure, &census);
    /* RLIMIT_NPROC counts each user apart, so a job that changes its uid can get past it. */
    struct job *hog = job_of(pressure, pressure->hog);
    if (hog && census.tasks > limit + OVERRUN_TASKS_MAX)
        job_kill(hog, LIMIT_PROCESSES, 0);
    pressure->full_until_ms = clock_now_ms() + FULL_HOLDS_MS;
    return true;
}

/* Nobody is waiting for what an ended command left behind, and it would starve every later one. */
static bool evict_ended_hog(struct pressure *pressure)
{
    struct job *hog = job_of(pressure, pressure->hog);
    if (!hog || !hog->command_ended)
        return false;
    hog->note = "The processes that this command left in the background were stopped, because "
                "they filled the process limit.";
    job_kill(hog, LIMIT_NONE, 0);
    pressure->full_until_ms = 0;
    return true;
}

void pressure_check_processes(struct pressure *pressure)
{
    if (is_full(pressure)) {
        blame(job_of(pressure, pressure->hog), LIMIT_PROCESSES);
        evict_ended_hog(pressure);
    }
}

static void on_tick(void *user)
{
    struct pressure *pressure = user;
    const struct job *job;
    pid_t victim = thrash_find_victim(&pressure->thrash);
    if (victim)
        pressure_relieve_memory(pressure, victim, false);
    pressure_check_processes(pressure);
    TAILQ_FOREACH (job, &pressure->guest->jobs, entry)
        if (job->reaper)
            timer_start(pressure->timer, CHECK_EVERY_MS);
}

/* Free space hides the box's writes while others delete, so those are added up too, less often. */
static void report_space(struct pressure *pressure, bool recount)
{
    if (!pressure->guest->config.reports_space)
        return;
    struct disk_space space = disk_space_at("/");
    uint64_t written_before = pressure->written_bytes;
    if (recount || clock_now_ms() - pressure->written_at_ms >= WRITTEN_EVERY_MS) {
        scoped_census census;
        census_take(&census);
        pressure->written_bytes =
            MAX(written_before,
                census_written_by(&census, CENSUS_EVERYONE).disk_bytes + allocate_total_bytes());
        pressure->written_at_ms = clock_now_ms();
    }
    if (space.unused_bytes == pressure->reported_unused_bytes &&
        pressure->written_bytes == written_before)
        return;
    pressure->reported_unused_bytes = space.unused_bytes;
    pressure->space_changed_ms = clock_now_ms();
    control_report_space(pressure->guest, &space, pressure->written_bytes);
}

static void on_space_tick(void *user)
{
    struct pressure *pressure = user;
    const struct job *job;
    report_space(pressure, false);
    bool quiet = clock_now_ms() - pressure->space_changed_ms > SECOND_MS;
    TAILQ_FOREACH (job, &pressure->guest->jobs, entry)
        if (job->reaper)
            timer_start(pressure->space_timer, quiet ? SPACE_QUIET_EVERY_MS : SPACE_EVERY_MS);
}

void pressure_greet_keeper(struct pressure *pressure)
{
    pressure->reported_unused_bytes = 0;
    on_space_tick(pressure);
}

struct pressure *pressure_new(struct guest *guest, int oom_fd, int stat_fd)
{
    struct pressure *pressure = xalloc(sizeof *pressure);
    *pressure = (struct pressure){ .guest = guest,
                                   .oom_fd = oom_fd,
                                   .thrash = { stat_fd },
                                   .loadavg_fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC),
                                   .timer = timer_new(guest->loop, on_tick, pressure),
                                   .space_timer = timer_new(guest->loop, on_space_tick, pressure) };
    return pressure;
}

void pressure_admit(struct pressure *pressure, struct job *job)
{
    struct job *other;
    TAILQ_FOREACH (other, &pressure->guest->jobs, entry)
        if (other != job && other->status == JOB_RUNNING)
            other->had_company = job->had_company = true;
    job->oom_kills_before = oom_kills(pressure);
    pressure_check_processes(pressure);
    timer_start(pressure->timer, CHECK_EVERY_MS);
    if (pressure->guest->config.reports_space)
        timer_start(pressure->space_timer, SPACE_EVERY_MS);
}

/* Where the limit is the size of the file system, or the host's own is full. */
static bool has_no_room(const struct pressure *pressure)
{
    struct disk_space space = disk_space_at(WORKSPACE);
    return disk_is_full(&space, pressure->guest->config.disk_bytes);
}

void pressure_judge(struct pressure *pressure, struct job *job)
{
    report_space(pressure, true);
    if (job->stopped_early)
        return;
    /* The counter is the whole sandbox's. A job that succeeded beside others is not to blame. */
    if (oom_kills(pressure) > job->oom_kills_before && (job->exit_code || !job->had_company))
        blame(job, LIMIT_MEMORY);
    if (job->exit_code == 128 + SIGXFSZ || (job->exit_code && has_no_room(pressure)))
        blame(job, LIMIT_DISK);
    if (job->exit_code && is_full(pressure))
        blame(job, LIMIT_PROCESSES);
    pressure_check_processes(pressure);
}

/* True if killing one process at a time is not catching up with this job. */
static bool outgrows_kills(struct pressure *pressure, const struct process *victim)
{
    if (victim->reaper != pressure->victim_reaper ||
        clock_now_ms() - pressure->first_kill_ms > SECOND_MS) {
        pressure->victim_reaper = victim->reaper;
        pressure->first_kill_ms = clock_now_ms();
        pressure->kills = 0;
    }
    pressure->kills += victim->pid != pressure->victim;
    pressure->victim = victim->pid;
    return pressure->kills >= KILLS_MAX;
}

static struct job *heaviest_job(const struct pressure *pressure, const struct census *census)
{
    struct job *job, *heaviest = NULL;
    uint64_t most = 0;
    TAILQ_FOREACH (job, &pressure->guest->jobs, entry) {
        uint64_t bytes = 0;
        for (size_t i = 0; job->reaper && i < census->count; i++)
            if (census->processes[i].reaper == job->reaper)
                bytes += census_memory_of(census->processes[i].pid);
        if (bytes > most) {
            most = bytes;
            heaviest = job;
        }
    }
    return heaviest;
}

void pressure_relieve_memory(struct pressure *pressure, pid_t pid, bool whole_job)
{
    /* Until the last victim's memory is free, a breach would take a bystander. */
    if (job_of(pressure, pressure->dying))
        pressure->dying_until_ms = clock_now_ms() + STALE_MS;
    if (clock_now_ms() < pressure->dying_until_ms)
        return;
    scoped_census census;
    census_take(&census);
    const struct process *largest = census_find(&census, pid);
    if (!largest || !largest->reaper)
        return;
    struct job *job = job_of(pressure, largest->reaper);
    if (whole_job || outgrows_kills(pressure, largest)) {
        job = whole_job ? heaviest_job(pressure, &census) : job;
        if (job) {
            census_signal(&census, job->reaper, SIGKILL);
            job_kill(job, LIMIT_MEMORY, 0);
            pressure->dying = job->reaper;
            pressure->dying_until_ms = clock_now_ms() + STALE_MS;
            return;
        }
    }
    blame(job, LIMIT_MEMORY);
    kill(pid, SIGKILL);
}

/* The longer that breaches go on with no culprit found, the less it takes to be one. */
static bool is_writer(const struct pressure *pressure, const struct census *census, struct job *job)
{
    struct written now = census_written_by(census, job->reaper), before = job->written_before;
    job->written_before = now;
    job->written_before.disk_bytes++; /* 0 is for a job that has not been looked at. */
    if (pressure->blind_breaches > BLIND_BREACHES_MAX || allocate_is_busy(job->reaper))
        return true;
    if (!before.disk_bytes)
        return now.disk_bytes > pressure->guest->config.disk_bytes / 4;
    /* The kernel counts no writes to a tmpfs as writes to disk. */
    return now.disk_bytes > before.disk_bytes + MIB / 2 ||
           (pressure->blind_breaches && now.any_bytes > before.any_bytes + MIB / 2);
}

void pressure_relieve_disk(struct pressure *pressure)
{
    scoped_census census;
    census_take(&census);
    bool found = false;
    struct job *job;
    TAILQ_FOREACH (job, &pressure->guest->jobs, entry) {
        if (job->reaper && is_writer(pressure, &census, job)) {
            census_signal(&census, job->reaper, SIGKILL);
            job_stop(job, LIMIT_DISK, 0);
            found = true;
        }
    }
    if (!found && clock_now_ms() < pressure->blind_after_ms)
        return;
    pressure->blind_breaches = found ? 0 : pressure->blind_breaches + 1;
    pressure->blind_after_ms = clock_now_ms() + BLIND_EVERY_MS;
}
