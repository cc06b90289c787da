#include "link/framer.h"

#include "base/fd.h"

#define MAGIC "\xc5\x0b\xb1"
#define READ_BYTES (128 * KIB)

enum { AT_FLAGS = 3, AT_LENGTH = 4, AT_SESSION = 8, AT_OFFSET = 16, AT_RECEIVED = 24, AT_SUM = 32 };

struct framer {
    int in_fd, out_fd;
    struct watch *reader, *writer;
    struct buffer in, out;
    bool noisy, broken;
    struct framer_handler handler;
};

/* CRC-32, as in zlib, which the guest cannot link. */
static uint32_t crc_add(uint32_t crc, const char *data, size_t size)
{
    static uint32_t table[256];
    for (uint32_t i = 0; !table[255]; i++) {
        uint32_t entry = i;
        for (int bit = 0; bit < 8; bit++)
            entry = entry >> 1 ^ (entry & 1 ? 0xedb88320U : 0);
        table[i] = entry;
    }
    crc = ~crc;
    for (size_t i = 0; i < size; i++)
        crc = table[(crc ^ (uint8_t)data[i]) & 0xff] ^ crc >> 8;
    return ~crc;
}

static uint32_t checksum(const char *header, struct bytes payload)
{
    return crc_add(crc_add(0, header, AT_SUM), payload.data, payload.size);
}

static uint64_t get_u64(const char *at)
{
    return wire_get_u32(at) | (uint64_t)wire_get_u32(at + 4) << 32;
}

static void put_u64(char *at, uint64_t value)
{
    wire_put_u32(at, (uint32_t)value);
    wire_put_u32(at + 4, (uint32_t)(value >> 32));
}

ssize_t carried_parse(struct bytes input, bool noisy, struct carried *frame)
{
    const char *header = input.data;
    if (input.size < FRAMER_HEADER)
        return 0;
    size_t length = wire_get_u32(header + AT_LENGTH);
    if (memcmp(header, MAGIC, AT_FLAGS) != 0 ||
        length > (noisy ? FRAMER_NOISY_PAYLOAD_MAX : FRAMER_PAYLOAD_MAX))
        return -1;
    if (input.size < FRAMER_HEADER + length)
        return 0;
    *frame = (struct carried){ .flags = (uint8_t)header[AT_FLAGS],
                               .session = get_u64(header + AT_SESSION),
                               .offset = get_u64(header + AT_OFFSET),
                               .received = get_u64(header + AT_RECEIVED),
                               .payload = { header + FRAMER_HEADER, length } };
    if (noisy && wire_get_u32(header + AT_SUM) != checksum(header, frame->payload))
        return -1;
    return (ssize_t)(FRAMER_HEADER + length);
}

void carried_append(struct buffer *out, bool noisy, const struct carried *frame)
{
    char header[FRAMER_HEADER] = MAGIC;
    header[AT_FLAGS] = (char)frame->flags;
    wire_put_u32(header + AT_LENGTH, (uint32_t)frame->payload.size);
    put_u64(header + AT_SESSION, frame->session);
    put_u64(header + AT_OFFSET, frame->offset);
    put_u64(header + AT_RECEIVED, frame->received);
    if (noisy)
        wire_put_u32(header + AT_SUM, checksum(header, frame->payload));
    buffer_append(out, header, sizeof header);
    if (frame->payload.size)
        buffer_append(out, frame->payload.data, frame->payload.size);
}

static void flush(struct framer *framer)
{
    ssize_t sent = write(framer->out_fd, framer->out.data, framer->out.length);
    if (sent > 0)
        buffer_consume(&framer->out, (size_t)sent);
    else if (errno != EAGAIN && errno != EINTR)
        framer->broken = true;
    watch_set(framer->writer, framer->out.length ? WATCH_WRITE : 0);
}

static void on_writable(void *user, unsigned events)
{
    (void)events;
    struct framer *framer = user;
    flush(framer);
    if (framer->broken)
        framer->handler.lost(framer->handler.user);
    else if (!framer->out.length)
        framer->handler.drained(framer->handler.user);
}

static void on_readable(void *user, unsigned events)
{
    (void)events;
    struct framer *framer = user;
    struct buffer *in = &framer->in;
    struct carried frame;
    ssize_t got = buffer_read(in, framer->in_fd, READ_BYTES), length;
    while (
        (length = carried_parse((struct bytes){ in->data, in->length }, framer->noisy, &frame))) {
        if (length < 0 && !framer->noisy)
            break;
        if (length > 0)
            framer->handler.arrived(framer->handler.user, &frame);
        buffer_consume(in, (size_t)MAX(length, 1));
    }
    if (length < 0 || got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        framer->handler.lost(framer->handler.user);
}

struct framer *framer_new(struct loop *loop, int in_fd, int out_fd, bool noisy,
                          struct framer_handler handler)
{
    struct framer *framer = xalloc(sizeof *framer);
    *framer =
        (struct framer){ .in_fd = in_fd, .out_fd = out_fd, .noisy = noisy, .handler = handler };
    fd_set_nonblocking(in_fd);
    fd_set_nonblocking(out_fd);
    framer->reader = watch_new(loop, in_fd, WATCH_READ, on_readable, framer);
    framer->writer = watch_new(loop, out_fd, 0, on_writable, framer);
    return framer;
}

void framer_free(struct framer *framer)
{
    if (!framer)
        return;
    watch_free(framer->reader);
    watch_free(framer->writer);
    if (framer->out_fd != framer->in_fd)
        fd_drop(&framer->out_fd);
    fd_drop(&framer->in_fd);
    buffer_fini(&framer->in);
    buffer_fini(&framer->out);
    free(framer);
}

bool framer_busy(const struct framer *framer)
{
    return framer->out.length;
}

void framer_send(struct framer *framer, const struct carried *frame)
{
    carried_append(&framer->out, framer->noisy, frame);
    flush(framer);
}
