#include "sandbox/ticket.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/fd.h"
#include "base/strings.h"

struct ticket {
    TAILQ_ENTRY(ticket) entry;
    char *queue; /* NULL once it has ended. */
    int wake_fd; /* Only if it has to wait. */
};

/* Of all queues, oldest first. */
static TAILQ_HEAD(, ticket) tickets = TAILQ_HEAD_INITIALIZER(tickets);
static pthread_mutex_t tickets_lock = PTHREAD_MUTEX_INITIALIZER;

static struct ticket *first_in(const char *queue)
{
    struct ticket *ticket;
    TAILQ_FOREACH (ticket, &tickets, entry)
        if (text_equal(ticket->queue, queue))
            break;
    return ticket;
}

struct ticket *ticket_new(const char *queue)
{
    struct ticket *ticket = xalloc(sizeof *ticket);
    *ticket = (struct ticket){ .queue = xstrdup(queue), .wake_fd = -1 };
    pthread_mutex_lock(&tickets_lock);
    TAILQ_INSERT_TAIL(&tickets, ticket, entry);
    pthread_mutex_unlock(&tickets_lock);
    return ticket;
}

int ticket_wait(struct ticket *ticket, int cancel_fd, struct error *err)
{
    if (!ticket)
        return 0;
    pthread_mutex_lock(&tickets_lock);
    bool first = first_in(ticket->queue) == ticket;
    int failed = !first && (ticket->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0 ? errno : 0;
    pthread_mutex_unlock(&tickets_lock);
    if (failed)
        return fail(err, failed, "cannot wait for earlier calls: %m");
    return !first && fd_await(ticket->wake_fd, POLLIN, NO_DEADLINE, cancel_fd, err) < 0
               ? error_result(err)
               : 0;
}

void ticket_end(struct ticket *ticket)
{
    if (!ticket || !ticket->queue)
        return;
    pthread_mutex_lock(&tickets_lock);
    TAILQ_REMOVE(&tickets, ticket, entry);
    const struct ticket *next = first_in(ticket->queue);
    if (next && next->wake_fd >= 0)
        eventfd_write(next->wake_fd, 1);
    pthread_mutex_unlock(&tickets_lock);
    free(take(ticket->queue));
}

void ticket_free(struct ticket *ticket)
{
    ticket_end(ticket);
    if (ticket)
        fd_drop(&ticket->wake_fd);
    free(ticket);
}
