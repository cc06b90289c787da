/* A framer moves frames over one stream that may end at any time. resume.h builds a lasting stream
 * from them. The peer is not trusted. Numbers are little-endian.
 *
 * Where a stream can drop, the link's bytes travel in these frames. A keeper picks a random
 * session, and a guest has at most 64, each with a link of its own.
 *
 * Bytes | Field
 * 3 | c5 0b b1
 * 1 | Flags: 1, the sender has not yet heard from its peer; 2, answer me; 4, send again from
 *     received; 8, the session is over
 * 4 | The payload's length: at most 60 KiB, or 2 KiB on a noisy line
 * 8 | The session
 * 8 | The payload's offset in the sender's stream
 * 8 | Received: how much of the peer's stream the sender has
 * 4 | On a noisy line, the CRC-32 of the rest and the payload
 *
 * Each side keeps up to 1 MiB that is not acknowledged (32 KiB on a noisy line), sends it again
 * over each new stream, and drops what it already has. On a noisy line it skips bytes that are
 * no frame, and also sends again after a gap or 1.5 seconds with no progress.
 *
 * The keeper asks for an answer every 5 seconds, and gets a new stream after 35 silent ones. It
 * gives up after --boot-timeout. The guest forgets a session after 10 silent minutes. */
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
