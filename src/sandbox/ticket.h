/* Queues that keep calls in the order in which they arrived, although each has its own thread. */
#pragma once

#include "base/error.h"

/* Joins the end of this process's queue of that name. Never blocks. */
struct ticket *ticket_new(const char *queue);

/* These three do nothing for NULL. */

/* Waits until every earlier ticket in the queue has ended, or `cancel_fd` is readable. */
int ticket_wait(struct ticket *ticket, int cancel_fd, struct error *err);
/* Leaves the queue, from any place in it. It may be repeated. */
void ticket_end(struct ticket *ticket);
/* Ends it too. */
void ticket_free(struct ticket *ticket);
