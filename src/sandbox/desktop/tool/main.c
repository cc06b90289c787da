/* cubby-screen: the helper that reads all that a sandbox's display sends
 * (sandbox/desktop/viewer.h). */
#include <png.h>
#include <poll.h>
#include <stdio.h>

#include "sandbox/desktop/tool/rfb.h"
#include "sandbox/desktop/viewer.h"

#define BLOCK (256 * KIB)
#define COMPRESSION 2       /* Higher levels take twice the time, to save a tenth. */
#define AFTER_CHANGE_MS 150 /* Once something has moved, more is likely to. */
#define SETTLE_MAX_MS (2 * SECOND_MS)

struct display {
    struct wire wire;
    struct rfb rfb;
};

static int hung_up(struct error *err)
{
    return fail(err, ECONNRESET, "the display or its sandbox stopped during the call");
}

static int flush(struct display *display, struct error *err)
{
    struct buffer *out = &display->rfb.out;
    int result = wire_write(&display->wire, out->data, out->length, err);
    buffer_consume(out, out->length);
    return result == 0 || result == -ETIMEDOUT ? result : hung_up(err);
}

static int parse_input(struct display *display, struct error *err)
{
    struct buffer *in = &display->wire.in;
    ssize_t used = rfb_parse(&display->rfb, in->data, in->length, err);
    if (used < 0)
        return error_result(err);
    buffer_consume(in, (size_t)used);
    return 0;
}

/* Sends what is due and takes one block: 1, or 0 if none came before `until_ms`. */
static int exchange(struct display *display, uint64_t until_ms, struct error *err)
{
    struct wire *wire = &display->wire;
    if (flush(display, err) < 0)
        return error_result(err);
    int ready = fd_await(wire->fd, POLLIN, until_ms, wire->cancel_fd, err);
    if (ready <= 0)
        return ready;
    ssize_t got = buffer_read(&wire->in, wire->fd, BLOCK);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        return hung_up(err);
    return parse_input(display, err) < 0 ? error_result(err) : 1;
}

/* The deadline also holds for a display that keeps sending something else. */
static int exchange_by(struct display *display, uint64_t deadline_ms, struct error *err)
{
    if (clock_now_ms() >= deadline_ms)
        return fail(err, ETIMEDOUT, "the display did not answer in time; restart the sandbox");
    return exchange(display, deadline_ms, err);
}

static int fetch(struct display *display, struct rfb_area area, struct error *err)
{
    struct rfb *rfb = &display->rfb;
    uint64_t deadline_ms = clock_now_ms() + DISPLAY_PATIENCE_MS;
    uint64_t wanted = rfb->painted + (uint64_t)area.width * area.height;
    /* A server may answer in parts, or first with no pixels at all. Each answer ends a request. */
    for (uint64_t asked_at = UINT64_MAX; rfb->painted < wanted || rfb->updating;) {
        if (asked_at != rfb->updates && !rfb->updating) {
            rfb_request(rfb, area, false);
            asked_at = rfb->updates;
        }
        if (exchange_by(display, deadline_ms, err) < 0)
            return error_result(err);
    }
    return 0;
}

static struct rfb_area whole_screen(const struct display *display)
{
    return (struct rfb_area){ 0, 0, display->rfb.width, display->rfb.height };
}

static int watch(struct display *display, struct error *err)
{
    rfb_request(&display->rfb, whole_screen(display), true);
    return flush(display, err);
}

static int await_change(struct display *display, uint64_t until_ms, struct error *err)
{
    const struct rfb *rfb = &display->rfb;
    uint64_t painted = rfb->painted, updates = rfb->updates;
    do {
        /* An update that has begun is always finished, or the frame would be torn. */
        int result = exchange(display, until_ms, err);
        while (result >= 0 && rfb->updating)
            result = exchange_by(display, until_ms + DISPLAY_PATIENCE_MS, err);
        if (result < 0 || rfb->painted > painted)
            return result < 0 ? result : 1;
        if (rfb->updates > updates && watch(display, err) < 0)
            return error_result(err);
        updates = rfb->updates;
    } while (clock_now_ms() < until_ms);
    return 0;
}

/* The sizes are valid and the output is memory, so only a small allocation can fail. */
static _Noreturn void on_error(png_structp writer, const char *text)
{
    (void)writer;
    fprintf(stderr, "cubby: libpng: %s\n", text);
    abort();
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libpng gives the type. */
static void on_bytes(png_structp writer, png_bytep data, size_t size)
{
    buffer_append(png_get_io_ptr(writer), data, size);
}

static void on_flush(png_structp writer)
{
    (void)writer;
}

/* Replaces `png` with the frame, whose pixels must have arrived. */
static void encode(const struct rfb *frame, struct buffer *png)
{
    png_structp writer = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, NULL);
    png_infop info = png_create_info_struct(writer);
    buffer_consume(png, png->length);
    png_set_write_fn(writer, png, on_bytes, on_flush);
    png_set_IHDR(writer, info, frame->width, frame->height, 8, PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    /* Text and flat colour repeat exactly, which a filter would only hide. */
    png_set_filter(writer, PNG_FILTER_TYPE_BASE, PNG_FILTER_NONE);
    png_set_compression_level(writer, COMPRESSION);
    png_write_info(writer, info);
    const uint8_t *pixel = frame->pixels;
    for (unsigned y = 0; y < frame->height; y++) {
        uint8_t row[DESKTOP_SIDE_MAX][3]; /* libpng's own reordering takes 3 ms more. */
        for (unsigned x = 0; x < frame->width; x++, pixel += RFB_PIXEL)
            memcpy(row[x], (uint8_t[]){ pixel[2], pixel[1], pixel[0] }, 3);
        png_write_row(writer, (uint8_t *)row);
    }
    png_write_end(writer, NULL);
    png_destroy_write_struct(&writer, &info);
}

/* Most screens are still, so the first frame is encoded during the wait that shows it. */
static int encode_when_settled(struct display *display, uint64_t quiet_ms, struct buffer *png,
                               struct error *err)
{
    uint64_t began_ms = clock_now_ms(), deadline_ms = began_ms + SETTLE_MAX_MS;
    uint64_t until_ms = began_ms + quiet_ms, painted = display->rfb.painted;
    if (watch(display, err) < 0)
        return error_result(err);
    encode(&display->rfb, png);
    int changed;
    while ((changed = await_change(display, until_ms, err)) > 0 && clock_now_ms() < deadline_ms) {
        if (watch(display, err) < 0)
            return error_result(err);
        until_ms = MIN(MAX(until_ms, clock_now_ms() + AFTER_CHANGE_MS), deadline_ms);
    }
    if (changed >= 0 && display->rfb.painted != painted)
        encode(&display->rfb, png);
    return MIN(changed, 0);
}

static int obey(struct display *display, const struct message *order, struct buffer *png,
                struct error *err)
{
    uint64_t quiet_ms = message_number(order, FIELD_WAIT_MS);
    if (order->type == SCREEN_SYNC)
        return fetch(display, (struct rfb_area){ 0, 0, 1, 1 }, err);
    if (fetch(display, whole_screen(display), err) < 0)
        return error_result(err);
    if (quiet_ms)
        return encode_when_settled(display, quiet_ms, png, err);
    encode(&display->rfb, png);
    return 0;
}

static int serve(struct helper_task *task, struct error *err)
{
    struct display display = { wire_resume(task->fds[0], &task->request),
                               { .password = message_text(&task->request, FIELD_TEXT) } };
    struct buffer png = { 0 };
    uint64_t deadline_ms = clock_now_ms() + DISPLAY_PATIENCE_MS;
    int result = parse_input(&display, err);
    while (result >= 0 && !display.rfb.ready)
        result = exchange_by(&display, deadline_ms, err);
    /* The caller writes to the display between orders, so nothing of ours may be unsent. */
    for (struct message order; result >= 0 && flush(&display, err) == 0;) {
        message_begin(&task->reply, MESSAGE_OK);
        message_add_number(&task->reply, FIELD_COLUMNS, display.rfb.width);
        message_add_number(&task->reply, FIELD_ROWS, display.rfb.height);
        message_add_number(&task->reply, FIELD_SIZE, png.length);
        if (wire_send(&task->wire, &task->reply, err) < 0 ||
            wire_write(&task->wire, png.data, png.length, err) < 0 ||
            wire_receive(&task->wire, &order, err) < 0)
            break;
        png.length = 0;
        result = obey(&display, &order, &png, err);
    }
    return error_result(err);
}

int main(int argc, char **argv)
{
    static const struct helper_job screen = { "screen", serve };
    helper_serve(argc, argv, HELPER_JOBS(&screen));
    return 2;
}
