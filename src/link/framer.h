/* A carrier moves frames over one stream that may end at any time. resume.h builds a lasting stream
 * from them, and docs/link.md is the specification. The peer is not trusted. */
#pragma once

#include "base/loop.h"
#include "link/message.h"

#define CARRIER_HEADER 36
#define CARRIER_PAYLOAD_MAX (60 * KIB)
#define CARRIER_NOISY_PAYLOAD_MAX (2 * KIB)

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

struct carrier;

struct carrier_handler {
    /* Neither of these two may free the carrier. */
    void (*arrived)(void *user, const struct carried *frame);
    void (*drained)(void *user);
    /* The stream has ended. Only carrier_free() remains. */
    void (*lost)(void *user);
    void *user;
};

/* Takes the descriptors, which may be one and the same. On a `noisy` line frames have checksums,
 * and whatever is not a frame is skipped. SIGPIPE must be ignored. */
struct carrier *carrier_new(struct loop *loop, int in_fd, int out_fd, bool noisy,
                            struct carrier_handler handler);
void carrier_free(struct carrier *carrier);

/* True while an earlier frame is still waiting to be written. Senders then wait for `drained`. */
bool carrier_busy(const struct carrier *carrier);
void carrier_send(struct carrier *carrier, const struct carried *frame);
