#include "keeper/limit_watch.h"

#include "base/clock.h"
#include "keeper/sockets.h"
#include "link/protocol.h"

#define SLOWEST_TICK_MS 100
#define FASTEST_TICK_MS 3
#define QUIET_TICK_MS 25 /* The fastest while nothing has grown for a second. */
#define ASKED_TICK_MS 2
#define GROWTH_BYTES_PER_MS (8 * MIB) /* What several cores can write or fault in. */
#define AWAKE_MS SECOND_MS /* Longer than the worker lets pass between two CONTROL_ACTIVE. */
#define BREACHES_MAX 100
#define BREACH_EVERY_MS 40 /* No more are held against a box, however often it is looked at. */
#define FAR_OVER_MIN (16 * MIB)
#define RATIONED_FILE_BYTES (64 * KIB)

struct breaches {
    unsigned count;
    uint64_t last_ms;
};

struct limit_watch {
    struct limit_watch_plan plan;
    struct timer *timer;
    bool ticking, rationed;
    uint64_t awake_until_ms, grew_ms;
    struct box_usage usage;
    uint64_t disk_tolerated; /* A sandbox that is over the limit may stay so, but not grow. */
    uint64_t disk_breach_ms;
    bool breached_reserve; /* That breach was of the host's reserve, not of the box's limit. */
    struct breaches memory_breaches, disk_breaches;
    /* Requests share one answer, which carries the serial number of the newest. */
    bool asked;
    uint64_t serial, wanted_bytes, answer_at_count;
};

static void report_breach(struct limit_watch *watch, enum limit limit, struct breaches *breaches)
{
    const struct box_usage *usage = &watch->usage;
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_BREACH);
    message_add_number(&message, FIELD_LIMIT, limit);
    message_add_number(&message, FIELD_PID, (uint64_t)usage->largest);
    message_add_number(&message, FIELD_WHOLE_JOB,
                       usage->memory_bytes >
                           watch->plan.limits->memory_bytes + usage->largest_bytes);
    packet_send(watch->plan.worker_fd, &message, -1);
    if (clock_now_ms() - breaches->last_ms < BREACH_EVERY_MS)
        return;
    breaches->last_ms = clock_now_ms();
    if (++breaches->count > BREACHES_MAX)
        watch->plan.runaway(watch->plan.user, limit);
}

/* Short commands end before the watch can stop them. So once they have taken the sandbox far past
 * its limit, or half of the reserve is gone, new ones may write only small files, which still lets
 * them delete. */
static void ration_writes(struct limit_watch *watch)
{
    uint64_t limit = watch->plan.limits->disk_bytes;
    const struct box_usage *usage = &watch->usage;
    bool far_over = usage->disk_bytes > limit + MAX(limit / 4, FAR_OVER_MIN) ||
                    usage->space.available_bytes < disk_reserve(&usage->space, 0) / 2;
    if (far_over == watch->rationed)
        return;
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_BREACH);
    message_add_number(&message, FIELD_MAX_FILE_BYTES, far_over ? RATIONED_FILE_BYTES : limit);
    if (packet_send(watch->plan.worker_fd, &message, -1) == 0)
        watch->rationed = far_over;
}

static void judge(struct limit_watch *watch)
{
    const struct limits *limits = watch->plan.limits;
    uint64_t disk_bytes = watch->usage.disk_bytes;
    if (watch->usage.memory_bytes > limits->memory_bytes)
        report_breach(watch, LIMIT_MEMORY, &watch->memory_breaches);
    else
        watch->memory_breaches.count = 0;

    bool over = disk_bytes > limits->disk_bytes;
    bool in_reserve = disk_room(&watch->usage.space, disk_bytes) < 0;
    /* Something else may have taken the space, and a box that does not grow is left alone. */
    if ((over || in_reserve) && disk_bytes > watch->disk_tolerated) {
        watch->disk_tolerated = disk_bytes + MIB;
        watch->disk_breach_ms = clock_now_ms();
        watch->breached_reserve = !over;
        report_breach(watch, LIMIT_DISK, &watch->disk_breaches);
    }
    if (over || in_reserve) {
        watch->disk_tolerated = MIN(watch->disk_tolerated, disk_bytes + MIB);
    } else {
        watch->disk_tolerated = MIN(disk_bytes + MIB, limits->disk_bytes);
        watch->disk_breaches.count = 0;
    }
}

/* Soon enough that a box which grows at full speed is found just past a limit. */
static uint64_t time_to_next_look_ms(const struct limit_watch *watch)
{
    const struct limits *limits = watch->plan.limits;
    const struct box_usage *usage = &watch->usage;
    uint64_t room = limits->disk_bytes - MIN(limits->disk_bytes, usage->disk_bytes_at_most);
    room = MIN(room, (uint64_t)MAX(disk_room(&usage->space, usage->disk_bytes_at_most), 0));
    if (watch->plan.box->report.memory == ENFORCED_WATCH)
        room = MIN(room,
                   limits->memory_bytes - MIN(limits->memory_bytes, usage->memory_bytes_at_most));
    uint64_t fastest_ms =
        clock_now_ms() - watch->grew_ms > SECOND_MS ? QUIET_TICK_MS : FASTEST_TICK_MS;
    return MAX(MIN(room / GROWTH_BYTES_PER_MS, usage->counting ? QUIET_TICK_MS : SLOWEST_TICK_MS),
               fastest_ms);
}

static void answer(struct limit_watch *watch)
{
    scoped_buffer message = { 0 };
    message_begin(&message, CONTROL_MEASURED);
    message_add_number(&message, FIELD_SERIAL, watch->serial);
    message_add_number(&message, FIELD_DISK_BYTES, watch->usage.disk_bytes);
    if (watch->usage.space.total_bytes) {
        message_add_number(&message, FIELD_DISK_TOTAL, watch->usage.space.total_bytes);
        message_add_number(&message, FIELD_DISK_AVAILABLE, watch->usage.space.available_bytes);
    }
    if (watch->disk_breach_ms) {
        message_add_number(&message, FIELD_AGE_MS, clock_now_ms() - watch->disk_breach_ms);
        message_add_number(&message, FIELD_RESERVE, watch->breached_reserve);
    }
    packet_send(watch->plan.worker_fd, &message, -1);
    watch->plan.box->admitted_bytes += watch->wanted_bytes;
    watch->asked = false;
    watch->wanted_bytes = 0;
}

static void tick(void *user)
{
    struct limit_watch *watch = user;
    struct box_usage *usage = &watch->usage, before = *usage;
    if (watch->plan.backend->measure)
        watch->plan.backend->measure(watch->plan.box, watch->wanted_bytes, usage);
    if (usage->disk_bytes_at_most > before.disk_bytes_at_most + MIB ||
        usage->memory_bytes_at_most > before.memory_bytes_at_most + MIB)
        watch->grew_ms = clock_now_ms();
    judge(watch);
    ration_writes(watch);
    /* A count that has just ended may be older than the request. One more look settles that. */
    if (watch->asked && (!usage->in_doubt || usage->disk_counts >= watch->answer_at_count))
        answer(watch);

    watch->ticking = watch->asked || usage->busy || usage->counting || usage->in_doubt ||
                     clock_now_ms() < watch->awake_until_ms;
    if (watch->ticking)
        timer_start(watch->timer, watch->asked ? ASKED_TICK_MS : time_to_next_look_ms(watch));
}

struct limit_watch *limit_watch_new(const struct limit_watch_plan *plan)
{
    struct limit_watch *watch = xalloc(sizeof *watch);
    watch->plan = *plan;
    watch->timer = timer_new(plan->loop, tick, watch);
    return watch;
}

void limit_watch_wake(struct limit_watch *watch)
{
    watch->awake_until_ms = clock_now_ms() + AWAKE_MS;
    watch->grew_ms = clock_now_ms();
    if (!watch->ticking && watch->plan.backend->measure) {
        watch->ticking = true;
        timer_start(watch->timer, MIN(time_to_next_look_ms(watch), QUIET_TICK_MS));
    }
}

void limit_watch_note_space(struct limit_watch *watch, const struct message *report)
{
    if (!watch->plan.box->report.reports_space)
        return;
    watch->plan.box->reported_space =
        (struct disk_space){ .total_bytes = message_number(report, FIELD_DISK_TOTAL),
                             .available_bytes = message_number(report, FIELD_DISK_AVAILABLE),
                             .unused_bytes = message_number(report, FIELD_DISK_UNUSED) };
    watch->plan.box->reported_written_bytes = message_number(report, FIELD_DISK_WRITTEN);
    tick(watch);
}

void limit_watch_measure(struct limit_watch *watch, const struct message *request)
{
    watch->serial = message_number(request, FIELD_SERIAL);
    watch->wanted_bytes =
        MAX(watch->wanted_bytes, MIN(message_number(request, FIELD_SIZE), INT64_MAX));
    if (!watch->asked)
        watch->answer_at_count = watch->usage.disk_counts + 1 + watch->usage.counting;
    watch->asked = watch->plan.box->awaited = true;
    tick(watch);
    watch->plan.box->awaited = false;
}
