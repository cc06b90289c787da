#include "keeper/refusals.h"

#include <stdio.h>

#include "base/clock.h"
#include "link/protocol.h"

#define KEPT_MAX 256
#define REPORTED_MAX 20
#define SPANS_MAX (2 * JOBS_RUNNING_MAX)
#define REPEAT_MS 200

/* Time is counted in epochs, and a new one begins whenever a job begins or ends. */
struct refusal {
    struct endpoint target;
    struct ruling ruling;
    uint64_t epoch, at_ms;
    char job[JOB_ID_MAX + 1];
};

struct span {
    char job[JOB_ID_MAX + 1];
    uint64_t began_ms, first_epoch, last_epoch;
};

/* Two rings. */
struct refusals {
    struct refusal *kept[KEPT_MAX];
    struct span spans[SPANS_MAX];
    uint64_t count, span_count, epoch;
};

struct refusals *refusals_new(void)
{
    return xalloc(sizeof(struct refusals));
}

static bool is_same(const struct refusal *refusal, const struct endpoint *target,
                    const struct ruling *ruling)
{
    return endpoint_equal(&refusal->target, target) && text_equal(refusal->ruling.why, ruling->why);
}

bool refusals_add(struct refusals *refusals, const struct endpoint *target,
                  const struct ruling *ruling, const char *job)
{
    uint64_t now_ms = clock_now_ms();
    for (size_t i = 0; i < KEPT_MAX && refusals->kept[i]; i++) {
        struct refusal *old = refusals->kept[i];
        if (old->epoch != refusals->epoch || !is_same(old, target, ruling) ||
            !text_equal(old->job, job))
            continue;
        if (!target->port && now_ms - old->at_ms < REPEAT_MS)
            return false;
        old->at_ms = now_ms;
        return true;
    }
    struct refusal **slot = &refusals->kept[refusals->count++ % KEPT_MAX];
    if (!*slot)
        *slot = xalloc(sizeof **slot);
    **slot = (struct refusal){ *target, *ruling, refusals->epoch, now_ms };
    snprintf((*slot)->job, sizeof(*slot)->job, "%s", job);
    return true;
}

/* The index of the latest span that has this job or, without one, that began by `by_ms`. */
static ssize_t find_span(const struct refusals *refusals, const char *job, uint64_t by_ms)
{
    for (uint64_t back = 1; back <= MIN(refusals->span_count, SPANS_MAX); back++) {
        size_t index = (refusals->span_count - back) % SPANS_MAX;
        const struct span *span = &refusals->spans[index];
        if (job ? text_equal(span->job, job) : span->began_ms <= by_ms)
            return (ssize_t)index;
    }
    return -1;
}

void refusals_begin_job(struct refusals *refusals, const char *job)
{
    if (!job || find_span(refusals, job, 0) >= 0)
        return;
    struct span *span = &refusals->spans[refusals->span_count++ % SPANS_MAX];
    *span = (struct span){ "", clock_now_ms(), ++refusals->epoch, UINT64_MAX };
    snprintf(span->job, sizeof span->job, "%s", job);
}

void refusals_end_job(struct refusals *refusals, const char *job)
{
    ssize_t index = job ? find_span(refusals, job, 0) : -1;
    if (index >= 0 && refusals->spans[index].last_epoch == UINT64_MAX)
        refusals->spans[index].last_epoch = refusals->epoch++;
}

static void add_refusal(const struct refusal *refusal, struct buffer *reply)
{
    scoped_buffer inner = { 0 };
    message_begin(&inner, NET_REFUSAL);
    message_add_text(&inner, FIELD_HOST, refusal->target.host.text);
    message_add_number(&inner, FIELD_PORT, refusal->target.port);
    message_add_number(&inner, FIELD_VERDICT, refusal->ruling.verdict);
    message_add_text(&inner, FIELD_TEXT, refusal->ruling.why);
    message_add_bytes(reply, FIELD_REFUSAL, inner.data, inner.length);
}

void refusals_report(const struct refusals *refusals, const struct message *request,
                     struct buffer *reply)
{
    if (!message_has(request, FIELD_AGE_MS))
        return;
    /* Two clocks, each rounded to the millisecond. */
    uint64_t began_ms = clock_now_ms() - message_number(request, FIELD_AGE_MS) + 1;
    ssize_t index = find_span(refusals, message_text(request, FIELD_JOB), began_ms);
    const struct refusal *chosen[REPORTED_MAX];
    size_t count = 0;
    for (uint64_t i = refusals->count - MIN(refusals->count, KEPT_MAX); i < refusals->count; i++) {
        const struct refusal *one = refusals->kept[i % KEPT_MAX];
        bool wanted = index < 0   ? one->at_ms >= began_ms
                      : *one->job ? text_equal(one->job, refusals->spans[index].job)
                                  : one->epoch >= refusals->spans[index].first_epoch &&
                                        one->epoch <= refusals->spans[index].last_epoch;
        for (size_t j = 0; j < count && wanted; j++)
            wanted = !is_same(chosen[j], &one->target, &one->ruling);
        if (wanted && count == REPORTED_MAX) {
            message_add_number(reply, FIELD_TRUNCATED, true);
            return;
        }
        if (wanted)
            add_refusal(chosen[count++] = one, reply);
    }
}
