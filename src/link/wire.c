#include "link/wire.h"

#include <limits.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "link/protocol.h"

#define BLOCK (256 * KIB)

void wire_init(struct wire *wire, int fd, int cancel_fd, uint64_t patience_ms)
{
    *wire = (struct wire){
        .fd = fd, .cancel_fd = cancel_fd, .patience_ms = patience_ms, .checked_fd = fd
    };
}

void wire_fini(struct wire *wire)
{
    fd_drop(&wire->fd);
    buffer_fini(&wire->in);
    wire->held = 0;
}

void wire_describe(const struct wire *wire, struct buffer *message)
{
    message_add_number(message, FIELD_TIMEOUT_MS, wire->patience_ms);
    if (wire->in.length > wire->held)
        message_add_bytes(message, FIELD_DATA, wire->in.data + wire->held,
                          wire->in.length - wire->held);
}

struct wire wire_resume(int fd, const struct message *description)
{
    struct wire wire;
    struct bytes ahead = message_bytes(description, FIELD_DATA);
    wire_init(&wire, fd, -1, message_number(description, FIELD_TIMEOUT_MS));
    buffer_append(&wire.in, ahead.data, ahead.size);
    return wire;
}

static int await(struct wire *wire, short events, uint64_t since_ms, struct error *err)
{
    uint64_t end_ms = wire->patience_ms ? since_ms + wire->patience_ms : NO_DEADLINE;
    for (uint64_t now_ms; (now_ms = clock_now_ms()) < end_ms;) {
        uint64_t until_ms = wire->check ? MIN(end_ms, now_ms + WIRE_CHECK_MS) : end_ms;
        int ready = fd_await(wire->fd, events, until_ms, wire->cancel_fd, err);
        if (ready)
            return MIN(ready, 0);
        if (wire->check && wire->check(wire->checked_fd, err) < 0)
            return error_result(err);
    }
    return fail(err, ETIMEDOUT, "the sandbox did not answer within %s; restart it",
                units_duration(wire->patience_ms).text);
}

static int fill(struct wire *wire, size_t limit, uint64_t since_ms, struct error *err)
{
    if (await(wire, POLLIN, since_ms, err) < 0)
        return error_result(err);
    ssize_t got = buffer_read(&wire->in, wire->fd, limit);
    if (got > 0 || (got < 0 && errno == EAGAIN))
        return 0;
    return fail_as(err, REASON_DISCONNECTED, ECONNRESET, "the sandbox stopped during the call");
}

static void release_held(struct wire *wire)
{
    buffer_consume(&wire->in, wire->held);
    wire->held = 0;
}

/* The peer stopped reading. Its last words, if any, say why. */
static int explain_hangup(struct wire *wire, struct error *err)
{
    struct message last;
    if (wire_receive(wire, &last, err) < 0)
        return error_result(err);
    return fail_as(err, REASON_DISCONNECTED, ECONNRESET, "the sandbox stopped during the call");
}

int wire_write(struct wire *wire, const void *data, size_t size, struct error *err)
{
    for (const char *next = data; size;) {
        ssize_t sent = send(wire->fd, next, size, MSG_NOSIGNAL);
        if (sent >= 0) {
            next += sent;
            size -= (size_t)sent;
        } else if (errno != EAGAIN && errno != EINTR) {
            return explain_hangup(wire, err);
        } else if (await(wire, POLLOUT, clock_now_ms(), err) < 0) {
            return error_result(err);
        }
    }
    return 0;
}

int wire_send(struct wire *wire, const struct buffer *message, struct error *err)
{
    if (message->length > MESSAGE_MAX)
        return fail(err, E2BIG, "the request's arguments, variables or paths take over %s",
                    units_size(MESSAGE_MAX).text);
    return wire_write(wire, message->data, message->length, err);
}

int wire_receive(struct wire *wire, struct message *out, struct error *err)
{
    release_held(wire);
    for (uint64_t since_ms = clock_now_ms();;) {
        ssize_t length = message_parse(wire->in.data, wire->in.length, out);
        if (length < 0)
            return fail(err, EPROTO, "the sandbox sent a malformed message");
        wire->held = (size_t)length;
        if (length)
            return out->type == MESSAGE_ERROR ? message_to_error(out, err) : 0;
        if (fill(wire, wire->in.length ? BLOCK : 16 * KIB, since_ms, err) < 0)
            return error_result(err);
    }
}

int wire_expect(struct wire *wire, uint8_t type, struct message *out, struct error *err)
{
    if (wire_receive(wire, out, err) < 0)
        return error_result(err);
    if (out->type != type)
        return fail(err, EPROTO, "the sandbox sent message %u in place of %u", out->type, type);
    return 0;
}

bool wire_has_message(const struct wire *wire)
{
    struct message next;
    return wire->in.length > wire->held &&
           message_parse(wire->in.data + wire->held, wire->in.length - wire->held, &next) != 0;
}

int wire_read(struct wire *wire, struct buffer *out, size_t size, struct error *err)
{
    release_held(wire);
    for (uint64_t since_ms = clock_now_ms(); size;) {
        if (!wire->in.length && fill(wire, MIN(size, BLOCK), since_ms, err) < 0)
            return error_result(err);
        size_t part = MIN(size, wire->in.length);
        buffer_append(out, wire->in.data, part);
        buffer_consume(&wire->in, part);
        size -= part;
    }
    return 0;
}

int wire_read_to_file(struct wire *wire, int fd, uint64_t size, struct error *err)
{
    release_held(wire);
    while (size) {
        /* Whole blocks: the page cache takes aligned writes much faster. */
        size_t part = MIN(size, BLOCK);
        for (uint64_t since_ms = clock_now_ms(); wire->in.length < part;)
            if (fill(wire, BLOCK - wire->in.length, since_ms, err) < 0)
                return error_result(err);
        if (fd_write_all(fd, wire->in.data, part) < 0)
            return fail(err, errno, "%m");
        buffer_consume(&wire->in, part);
        size -= part;
    }
    return 0;
}

int wire_write_from_file(struct wire *wire, int fd, uint64_t size, struct error *err)
{
    if (size > BLOCK) /* Fewer turns between the processes on the way. */
        setsockopt(wire->fd, SOL_SOCKET, SO_SNDBUF, &(int){ 4 * BLOCK }, sizeof(int));
    while (size) {
        if (await(wire, POLLOUT, clock_now_ms(), err) < 0)
            return error_result(err);
        ssize_t sent = sendfile(wire->fd, fd, NULL, MIN(size, GIB));
        if (sent > 0)
            size -= (uint64_t)sent;
        else if (sent == 0)
            return fail(err, EBUSY, "it shrank while it was being read; try again");
        else if (errno == EPIPE || errno == ECONNRESET)
            return explain_hangup(wire, err);
        else if (errno != EAGAIN && errno != EINTR)
            return fail(err, errno, "%m");
    }
    return 0;
}
