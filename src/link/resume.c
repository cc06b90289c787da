#include "link/resume.h"

#include "base/clock.h"
#include "base/fd.h"

#define WINDOW MIB            /* Sent and not yet acknowledged. */
#define INBOUND_MAX (4 * MIB) /* Received and not yet taken by the link. */
#define NOISY_WINDOW (32 * KIB)
#define NOISY_TICK_MS 500
#define NOISY_PATIENCE_TICKS 3

struct resume {
    int fd;
    struct watch *watch;
    struct timer *timer;
    struct framer *framer;
    uint64_t session, heard_ms;
    bool noisy, ended, ticking;
    uint8_t flags_due;
    bool answer_due;
    /* Our stream. `kept` starts at `acknowledged`, and `cursor` is the next byte to send. */
    struct buffer kept;
    uint64_t acknowledged, cursor;
    unsigned stalled_ticks;
    /* The peer's. */
    struct buffer inbound;
    uint64_t received, reported;
    bool gap_reported, overrun;
};

static size_t window_of(const struct resume *resume)
{
    return resume->noisy ? NOISY_WINDOW : WINDOW;
}

static void transmit(struct resume *resume)
{
    size_t most = resume->noisy ? FRAMER_NOISY_PAYLOAD_MAX : FRAMER_PAYLOAD_MAX;
    while (resume->framer && !framer_busy(resume->framer)) {
        size_t at = resume->cursor - resume->acknowledged;
        size_t size = MIN(resume->kept.length - at, most);
        if (!size && !resume->flags_due && !resume->answer_due &&
            resume->received - resume->reported < window_of(resume) / 4)
            return;
        framer_send(
            resume->framer,
            &(struct carried){ .flags = resume->flags_due | (resume->heard_ms ? 0 : CARRIED_FIRST),
                               .session = resume->session,
                               .offset = resume->cursor,
                               .received = resume->received,
                               .payload = { size ? resume->kept.data + at : NULL, size } });
        resume->cursor += size;
        resume->reported = resume->received;
        resume->flags_due = 0;
        resume->answer_due = false;
    }
}

static void advance(struct resume *resume)
{
    transmit(resume);
    bool has_room = !resume->ended && resume->kept.length < window_of(resume);
    watch_set(resume->watch,
              (has_room ? WATCH_READ : 0) | (resume->inbound.length ? WATCH_WRITE : 0));
    if (resume->noisy && resume->kept.length && !resume->ticking) {
        resume->ticking = true;
        timer_start(resume->timer, NOISY_TICK_MS);
    }
}

/* On a noisy line the last frame may be lost, or the news that it was. */
static void on_tick(void *user)
{
    struct resume *resume = user;
    resume->ticking = false;
    if (resume->kept.length && resume->framer && !framer_busy(resume->framer)) {
        resume->flags_due |= CARRIED_ASK;
        if (++resume->stalled_ticks % NOISY_PATIENCE_TICKS == 0)
            resume->cursor = resume->acknowledged;
    }
    advance(resume);
}

static void deliver(struct resume *resume)
{
    struct buffer *inbound = &resume->inbound;
    ssize_t sent = inbound->length ? write(resume->fd, inbound->data, inbound->length) : 0;
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        buffer_fini(inbound);
    else if (sent > 0)
        buffer_consume(inbound, (size_t)sent);
    if (resume->overrun && inbound->length <= WINDOW) {
        resume->overrun = false;
        resume->flags_due |= CARRIED_REWIND;
    }
}

static void on_link_ready(void *user, unsigned events)
{
    struct resume *resume = user;
    size_t room = window_of(resume) - resume->kept.length;
    deliver(resume);
    if (events & WATCH_READ && room) {
        ssize_t got = buffer_read(&resume->kept, resume->fd, MIN(room, 256 * KIB));
        resume->ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    }
    advance(resume);
}

static void take_acknowledgement(struct resume *resume, const struct carried *frame)
{
    uint64_t news = frame->received - resume->acknowledged;
    if (frame->received < resume->acknowledged || news > resume->kept.length)
        return;
    if (news)
        resume->stalled_ticks = 0;
    buffer_consume(&resume->kept, news);
    resume->acknowledged = frame->received;
    if (frame->flags & CARRIED_REWIND || resume->cursor < resume->acknowledged)
        resume->cursor = resume->acknowledged;
}

/* While the link is far behind, payloads are dropped. deliver() asks for them again. */
static void take_payload(struct resume *resume, const struct carried *frame)
{
    resume->overrun |= resume->inbound.length > INBOUND_MAX;
    if (resume->overrun)
        return;
    if (frame->offset > resume->received) {
        if (!resume->gap_reported || frame->flags & CARRIED_ASK)
            resume->flags_due |= CARRIED_REWIND;
        resume->gap_reported = true;
        return;
    }
    uint64_t known = resume->received - frame->offset;
    if (known >= frame->payload.size)
        return;
    buffer_append(&resume->inbound, frame->payload.data + known, frame->payload.size - known);
    resume->received += frame->payload.size - known;
    resume->gap_reported = false;
    deliver(resume);
}

struct resume *resume_new(struct loop *loop, int fd, uint64_t session, bool noisy)
{
    struct resume *resume = xalloc(sizeof *resume);
    *resume = (struct resume){ .fd = fd, .session = session, .noisy = noisy };
    fd_set_nonblocking(fd);
    resume->watch = watch_new(loop, fd, WATCH_READ, on_link_ready, resume);
    resume->timer = timer_new(loop, on_tick, resume);
    return resume;
}

void resume_free(struct resume *resume)
{
    if (!resume)
        return;
    watch_free(resume->watch);
    timer_free(resume->timer);
    fd_drop(&resume->fd);
    buffer_fini(&resume->kept);
    buffer_fini(&resume->inbound);
    free(resume);
}

void resume_use(struct resume *resume, struct framer *framer)
{
    resume->framer = framer;
    resume->cursor = resume->acknowledged;
    resume_ping(resume);
}

void resume_arrived(struct resume *resume, const struct carried *frame)
{
    resume->heard_ms = MAX(clock_now_ms(), 1);
    resume->answer_due |= frame->flags & CARRIED_ASK;
    take_acknowledgement(resume, frame);
    take_payload(resume, frame);
    advance(resume);
}

void resume_drained(struct resume *resume)
{
    advance(resume);
}

void resume_ping(struct resume *resume)
{
    resume->flags_due |= CARRIED_ASK;
    advance(resume);
}

uint64_t resume_heard_ms(const struct resume *resume)
{
    return resume->heard_ms;
}
