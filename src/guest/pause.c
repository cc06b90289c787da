#include "guest/pause.h"

#include <signal.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/job.h"

#define STEP_MS 1
/* One that waits for its child in vfork() cannot stop first. */
#define PARENT_PATIENCE_MS 100
#define PATIENCE_MS (10 * SECOND_MS) /* For a call in the kernel to end. */

struct holder {
    LIST_ENTRY(holder) entry;
    struct pause *pause;
    struct channel *channel;
    bool lasting, answered;
};

struct pause {
    struct guest *guest;
    struct timer *timer;
    LIST_HEAD(, holder) holders;
    bool paused;
    pid_t *stopped; /* In the order of stopping. */
    size_t count;
    uint64_t signalled_ms;
};

bool pause_is_lasting(const struct pause *pause)
{
    return pause->paused;
}

bool pause_is_held(const struct pause *pause)
{
    return !LIST_EMPTY(&pause->holders);
}

static bool pause_is_on(const struct pause *pause)
{
    return pause->paused || pause_is_held(pause);
}

static void go_on_if_free(struct pause *pause)
{
    if (pause_is_on(pause))
        return;
    timer_stop(pause->timer);
    while (pause->count)
        kill(pause->stopped[--pause->count], SIGCONT);
}

static void holder_free(struct holder *holder)
{
    LIST_REMOVE(holder, entry);
    channel_close(holder->channel);
    go_on_if_free(holder->pause);
    free(holder);
}

/* A job's reaper runs on, so that the job can still be stopped. */
static bool is_spared(const struct pause *pause, pid_t pid)
{
    const struct job *job;
    TAILQ_FOREACH (job, &pause->guest->jobs, entry)
        if (job->reaper == pid)
            return true;
    return pid == getpid();
}

bool pause_has_stopped(const struct pause *pause, pid_t pid)
{
    for (size_t i = 0; i < pause->count; i++)
        if (pause->stopped[i] == pid)
            return true;
    return false;
}

static bool is_still(char state)
{
    return strchr("TtZX", state) != NULL;
}

static bool stands_still(const struct process *process)
{
    if (process->threads == 1)
        return is_still(process->state);
    scoped_free char *path = xformat("/proc/%d/task", process->pid);
    scoped_fd tasks_fd = folder_open(AT_FDCWD, path);
    scoped_census threads;
    census_read(&threads, tasks_fd);
    for (size_t i = 0; i < threads.count; i++)
        if (!is_still(threads.processes[i].state))
            return false;
    return true;
}

static void answer_holders(struct pause *pause, size_t processes)
{
    scoped_buffer reply = { 0 };
    message_begin(&reply, MESSAGE_OK);
    message_add_number(&reply, FIELD_COUNT, processes);
    for (struct holder *next, *holder = LIST_FIRST(&pause->holders); holder; holder = next) {
        next = LIST_NEXT(holder, entry);
        if (!holder->answered)
            channel_send(holder->channel, &reply);
        holder->answered = true;
        if (holder->lasting) {
            pause->paused = true;
            control_report_jobs(pause->guest, NULL);
            holder_free(holder);
        }
    }
}

static void step(void *user)
{
    struct pause *pause = user;
    uint64_t waited_ms = clock_now_ms() - pause->signalled_ms;
    size_t processes = 0, before = pause->count;
    bool moving = false, serving = false;
    scoped_census census;
    census_take(&census);
    pause->stopped = xrealloc(pause->stopped, pause->count + census.count + 1, sizeof(pid_t));
    for (const struct process *one = census.processes; one < census.processes + census.count;
         one++) {
        if (!one->reaper || is_spared(pause, one->pid)) {
            serving |= one->reaper && strchr("RD", one->state); /* It may be moving a folder. */
            continue;
        }
        processes++;
        if (stands_still(one))
            continue;
        if (pause_has_stopped(pause, one->pid)) {
            moving |= one->state != 'S' || waited_ms < 2 * PARENT_PATIENCE_MS;
            continue;
        }
        moving = true;
        const struct process *parent = census_find(&census, one->parent);
        /* A reaper waits for its command's exec, and would never come to rest. */
        if (parent && parent->reaper && is_spared(pause, parent->pid) &&
            strchr("RD", parent->state))
            continue;
        if (!parent || is_spared(pause, parent->pid) || is_still(parent->state) ||
            waited_ms > PARENT_PATIENCE_MS)
            kill(pause->stopped[pause->count++] = one->pid, SIGSTOP);
    }
    if (pause->count > before)
        pause->signalled_ms = clock_now_ms();
    if (pause->count > before || serving || (moving && waited_ms < PATIENCE_MS))
        timer_start(pause->timer, STEP_MS);
    else
        answer_holders(pause, processes);
}

struct pause *pause_new(struct guest *guest)
{
    struct pause *pause = xalloc(sizeof *pause);
    *pause = (struct pause){ guest, timer_new(guest->loop, step, pause) };
    return pause;
}

bool pause_defers(struct pause *pause)
{
    if (pause->paused) {
        pause->paused = false;
        go_on_if_free(pause);
        control_report_jobs(pause->guest, NULL);
    }
    return pause_is_on(pause);
}

static void on_channel(void *user)
{
    struct holder *holder = user;
    if (channel_ended(holder->channel))
        holder_free(holder);
}

int pause_request(struct guest *guest, struct channel *channel, const struct message *request,
                  struct error *err)
{
    (void)err;
    struct pause *pause = guest->pause;
    if (request->type == GUEST_RESUME) {
        scoped_buffer reply = { 0 };
        pause_defers(pause);
        message_begin(&reply, MESSAGE_OK);
        channel_send(channel, &reply);
        channel_close(channel);
        return 0;
    }
    struct holder *holder = xalloc(sizeof *holder);
    *holder = (struct holder){ .pause = pause,
                               .channel = channel,
                               .lasting = request->type == GUEST_PAUSE };
    LIST_INSERT_HEAD(&pause->holders, holder, entry);
    channel_bind(channel, on_channel, holder);
    pause->signalled_ms = clock_now_ms();
    timer_start(pause->timer, 0);
    on_channel(holder);
    return 0;
}
