#include "keeper/reconnect.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "base/random.h"

#define SILENT_PINGS_MAX 6

struct reconnector {
    struct loop *loop;
    struct reconnector_handler handler;
    struct resume *resume;
    struct framer *framer;
    struct timer *timer;
    uint64_t session;
    unsigned silent_pings;
    bool noisy, answered;
};

static void on_frame(void *user, const struct carried *frame)
{
    struct reconnector *reconnector = user;
    if (frame->session != reconnector->session) /* Meant for the last keeper on a serial line. */
        return;
    reconnector->silent_pings = 0;
    if (frame->flags & CARRIED_OVER) {
        reconnector->handler.dismissed(reconnector->handler.user);
        return;
    }
    if (!reconnector->answered)
        reconnector->handler.restored(reconnector->handler.user);
    reconnector->answered = true;
    resume_arrived(reconnector->resume, frame);
}

static void on_drained(void *user)
{
    resume_drained(((struct reconnector *)user)->resume);
}

static void on_lost(void *user)
{
    struct reconnector *reconnector = user;
    resume_use(reconnector->resume, NULL);
    framer_free(take(reconnector->framer));
    timer_stop(reconnector->timer);
    reconnector->handler.dropped(reconnector->handler.user);
}

static void on_tick(void *user)
{
    struct reconnector *reconnector = user;
    timer_start(reconnector->timer, RESUME_PING_MS);
    /* Before the first word, the box may still be starting, and --boot-timeout applies. */
    if (resume_heard_ms(reconnector->resume) && ++reconnector->silent_pings > SILENT_PINGS_MAX)
        on_lost(reconnector);
    else
        resume_ping(reconnector->resume);
}

struct reconnector *reconnector_new(struct loop *loop, bool noisy,
                                    struct reconnector_handler handler, int *link_fd)
{
    int ours;
    if (fd_socket_pair(SOCK_STREAM, &ours, link_fd) < 0)
        return NULL;
    struct reconnector *reconnector = xalloc(sizeof *reconnector);
    *reconnector = (struct reconnector){ .loop = loop, .handler = handler, .noisy = noisy };
    random_bytes(&reconnector->session, sizeof reconnector->session);
    reconnector->resume = resume_new(loop, ours, reconnector->session, noisy);
    reconnector->timer = timer_new(loop, on_tick, reconnector);
    return reconnector;
}

void reconnector_use(struct reconnector *reconnector, int fd)
{
    framer_free(reconnector->framer);
    reconnector->framer =
        framer_new(reconnector->loop, fd, fd, reconnector->noisy,
                   (struct framer_handler){ on_frame, on_drained, on_lost, reconnector });
    reconnector->answered = false;
    reconnector->silent_pings = 0;
    resume_use(reconnector->resume, reconnector->framer);
    timer_start(reconnector->timer, RESUME_PING_MS);
}
