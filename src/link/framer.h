/* A framer moves frames over one stream that may end at any time. resume.h builds a lasting stream
 * from them, and docs/link.md is the specification. The peer is not trusted. */
#pragma once

#include "base/loop.h"
#include "link/message.h"

#define FRAMER_HEADER 36
#define FRAMER_PAYLOAD_MAX (60 * KIB)
#define FRAMER_NOISY_PAYLOAD_MAX (2 * KIB)

enum carried_flag {
    CARRIED_FIRST = 1,  /* The sender has not heard from its peer yet. */
    CARRIED_ASK = 2,    /* Answer, to show that you are there. */
    CARRIED_REWIND = 4, /* Something was lost: send again from `received`. */
    CARRIED_OVER = 8,   /* The sender has ended this session, or does not know it. */
};

struct carried {
    uint8_t flags;
    uint64_t session;
    uint64_t offset;   /* Of the payload in the sender's stream. */
    uint64_t received; /* How much of the peer's stream the sender has. */
    struct bytes payload;
};

/* The length of the frame at the start of `input`, 0 if it is not whole yet, or -1 if it is none.
 */
ssize_t carried_parse(struct bytes input, bool noisy, struct carried *frame);
void carried_append(struct buffer *out, bool noisy, const struct carried *frame);

struct framer;

struct framer_handler {
    /* Neither of these two may free the framer. */
    void (*arrived)(void *user, const struct carried *frame);
    void (*drained)(void *user);
    /* The stream has ended. Only framer_free() remains. */
    void (*lost)(void *user);
    void *user;
};

/* Takes the descriptors, which may be one and the same. On a `noisy` line frames have checksums,
 * and whatever is not a frame is skipped. SIGPIPE must be ignored. */
struct framer *framer_new(struct loop *loop, int in_fd, int out_fd, bool noisy,
                          struct framer_handler handler);
void framer_free(struct framer *framer);

/* True while an earlier frame is still waiting to be written. Senders then wait for `drained`. */
bool framer_busy(const struct framer *framer);
void framer_send(struct framer *framer, const struct carried *frame);
