/* One end of a byte stream that outlasts its framers. What is written is kept until the peer has
 * it and sent again over the next framer, so each byte arrives once and in order, and the link
 * above sees no interruption. */
#pragma once

#include "link/framer.h"

#define RESUME_PING_MS 5000 /* How often the keeper asks for a sign of life. */

struct resume;

/* Takes `fd`, one end of a socket pair whose other end is the link's. */
struct resume *resume_new(struct loop *loop, int fd, uint64_t session, bool noisy);
/* The link then sees its stream end. */
void resume_free(struct resume *resume);

/* Sends over this framer from now on, or over none. The caller still owns it, and passes on its
 * news with the next two functions. */
void resume_use(struct resume *resume, struct framer *framer);
void resume_arrived(struct resume *resume, const struct carried *frame);
void resume_drained(struct resume *resume);

/* Asks the peer for a sign of life. */
void resume_ping(struct resume *resume);
/* When the peer last gave one, by clock_now_ms(). 0 for never. */
uint64_t resume_heard_ms(const struct resume *resume);
