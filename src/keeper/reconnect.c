#include "keeper/reconnect.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "base/random.h"

#define SILENT_PINGS_MAX 6

struct lifeline {
    struct loop *loop;
    struct lifeline_handler handler;
    struct resume *resume;
    struct carrier *carrier;
    struct timer *timer;
    uint64_t session;
    unsigned silent_pings;
    bool noisy, answered;
};

static void on_frame(void *user, const struct carried *frame)
{
    struct lifeline *lifeline = user;
    if (frame->session != lifeline->session) /* Meant for the last keeper on a serial line. */
        return;
    lifeline->silent_pings = 0;
    if (frame->flags & CARRIED_OVER) {
        lifeline->handler.dismissed(lifeline->handler.user);
        return;
    }
    if (!lifeline->answered)
        lifeline->handler.restored(lifeline->handler.user);
    lifeline->answered = true;
    resume_arrived(lifeline->resume, frame);
}

static void on_drained(void *user)
{
    resume_drained(((struct lifeline *)user)->resume);
}

static void on_lost(void *user)
{
    struct lifeline *lifeline = user;
    resume_use(lifeline->resume, NULL);
    carrier_free(take(lifeline->carrier));
    timer_stop(lifeline->timer);
    lifeline->handler.dropped(lifeline->handler.user);
}

static void on_tick(void *user)
{
    struct lifeline *lifeline = user;
    timer_start(lifeline->timer, RESUME_PING_MS);
    /* Before the first word, the box may still be starting, and --boot-timeout applies. */
    if (resume_heard_ms(lifeline->resume) && ++lifeline->silent_pings > SILENT_PINGS_MAX)
        on_lost(lifeline);
    else
        resume_ping(lifeline->resume);
}

struct lifeline *lifeline_new(struct loop *loop, bool noisy, struct lifeline_handler handler,
                              int *link_fd)
{
    int ours;
    if (fd_socket_pair(SOCK_STREAM, &ours, link_fd) < 0)
        return NULL;
    struct lifeline *lifeline = xalloc(sizeof *lifeline);
    *lifeline = (struct lifeline){ .loop = loop, .handler = handler, .noisy = noisy };
    random_bytes(&lifeline->session, sizeof lifeline->session);
    lifeline->resume = resume_new(loop, ours, lifeline->session, noisy);
    lifeline->timer = timer_new(loop, on_tick, lifeline);
    return lifeline;
}

void lifeline_use(struct lifeline *lifeline, int fd)
{
    carrier_free(lifeline->carrier);
    lifeline->carrier =
        carrier_new(lifeline->loop, fd, fd, lifeline->noisy,
                    (struct carrier_handler){ on_frame, on_drained, on_lost, lifeline });
    lifeline->answered = false;
    lifeline->silent_pings = 0;
    resume_use(lifeline->resume, lifeline->carrier);
    timer_start(lifeline->timer, RESUME_PING_MS);
}
