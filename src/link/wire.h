/* Messages and raw bytes over a socket, for code that may block: front ends, and the guest's
 * file operations. Every wait has a deadline and can be cancelled. */
#pragma once

#include "link/message.h"

#define WIRE_CHECK_MS 1000

struct wire {
    int fd;
    int cancel_fd;        /* Borrowed, or -1. Once readable, waits fail with ECANCELED. */
    uint64_t patience_ms; /* For the next message or block to pass whole. 0 is for ever. */
    /* Optional. Asked after each WIRE_CHECK_MS of silence whether to go on waiting. */
    int (*check)(int fd, struct error *err);
    int checked_fd; /* What it is asked about. */
    struct buffer in;
    size_t held; /* The bytes of `in` that the last received message still uses. */
};

#define WIRE_CLOSED ((struct wire){ .fd = -1, .cancel_fd = -1 })

/* Takes `fd`, a non-blocking socket. */
void wire_init(struct wire *wire, int fd, int cancel_fd, uint64_t patience_ms);
void wire_fini(struct wire *wire);
#define scoped_wire scoped(wire_fini) struct wire

/* For another process to go on with: adds its patience and what it has read ahead to a message. */
void wire_describe(const struct wire *wire, struct buffer *message);
struct wire wire_resume(int fd, const struct message *description);

/* A peer that went away is ECONNRESET. If it sent a MESSAGE_ERROR first, that is the failure. */
int wire_write(struct wire *wire, const void *data, size_t size, struct error *err);
int wire_send(struct wire *wire, const struct buffer *message, struct error *err);

/* The message is valid until the next read. A MESSAGE_ERROR comes back as a failure. */
int wire_receive(struct wire *wire, struct message *out, struct error *err);
/* The same, and any other type is EPROTO. */
int wire_expect(struct wire *wire, uint8_t type, struct message *out, struct error *err);
/* True if wire_receive() would not have to wait. */
bool wire_has_message(const struct wire *wire);

/* Exactly `size` raw bytes: onto a buffer, into a file, or out of a file's current position. */
int wire_read(struct wire *wire, struct buffer *out, size_t size, struct error *err);
int wire_read_to_file(struct wire *wire, int fd, uint64_t size, struct error *err);
int wire_write_from_file(struct wire *wire, int fd, uint64_t size, struct error *err);
