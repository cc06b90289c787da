/* The event loop that the link is written against. One thread a loop.
 *
 * The host's programs get it from libevent (loop_event.c), and the guest, which links against
 * libc alone, from poll() (loop_poll.c). A callback may free any watch or timer, its own too. */
#pragma once

#include <stdint.h>

struct loop;
struct watch;
struct timer;

struct loop *loop_new(void);
void loop_free(struct loop *loop);
/* Returns after loop_quit(). */
void loop_run(struct loop *loop);
void loop_quit(struct loop *loop);

/* Host only: for libevent's own resolver. */
struct event_base *loop_event_base(struct loop *loop);

enum { WATCH_READ = 1, WATCH_WRITE = 2 };

/* Level-triggered. An error or a hang-up counts as ready. Free it before closing `fd`. */
struct watch *watch_new(struct loop *loop, int fd, unsigned events,
                        void (*ready)(void *user, unsigned events), void *user);
void watch_set(struct watch *watch, unsigned events);
void watch_free(struct watch *watch);

/* Fires once for each timer_start(), which replaces any earlier one. */
struct timer *timer_new(struct loop *loop, void (*fired)(void *user), void *user);
void timer_start(struct timer *timer, uint64_t after_ms);
void timer_stop(struct timer *timer);
void timer_free(struct timer *timer);
