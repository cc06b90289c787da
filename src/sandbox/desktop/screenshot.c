/* PNG, through libpng, which is loaded for the first screenshot. */
#include <dlfcn.h>
#include <errno.h>
#include <png.h>
#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "sandbox/desktop/desktop.h"
#include "sandbox/desktop/rfb.h"
#include "sandbox/desktop/viewer.h"

#define LIBRARY "libpng16.so.16"
#define COMPRESSION 2       /* Higher levels take twice the time, to save a tenth. */
#define STILL_MS 35         /* Two frames without a change show that nothing is moving. */
#define AFTER_CHANGE_MS 150 /* Once something has moved, more is likely to. */
#define AFTER_INPUT_MS 300  /* For a program to begin its response. */
#define SETTLE_MAX_MS (2 * SECOND_MS)
#define ATTEMPTS_MAX 3

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(png_create_write_struct)                                                                     \
    X(png_create_info_struct)                                                                      \
    X(png_destroy_write_struct)                                                                    \
    X(png_set_write_fn) X(png_get_io_ptr) X(png_set_IHDR) X(png_set_filter)                        \
    X(png_set_compression_level) X(png_write_info) X(png_write_row) X(png_write_end)
/* clang-format on */

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    FUNCTIONS(DECLARE)
    bool loaded;
} lib;

static void load(void)
{
    void *handle = dlopen(LIBRARY, RTLD_NOW);
#define FIND(name) &&(lib.name = (__typeof__(lib.name))dlsym(handle, #name))
    lib.loaded = handle FUNCTIONS(FIND);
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
    buffer_append(lib.png_get_io_ptr(writer), data, size);
}

static void on_flush(png_structp writer)
{
    (void)writer;
}

static void write_rows(png_structp writer, const struct rfb *frame)
{
    uint8_t row[DESKTOP_SIDE_MAX][3];
    const uint8_t *pixel = frame->pixels;
    for (unsigned y = 0; y < frame->height; y++) {
        for (unsigned x = 0; x < frame->width; x++, pixel += RFB_PIXEL) {
            row[x][0] = pixel[2];
            row[x][1] = pixel[1];
            row[x][2] = pixel[0];
        }
        lib.png_write_row(writer, (uint8_t *)row);
    }
}

/* Replaces `png` with the frame, whose pixels must have arrived. */
static int picture_encode(const struct rfb *frame, struct buffer *png, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    png_structp writer =
        lib.loaded ? lib.png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, NULL)
                   : NULL;
    png_infop info = writer ? lib.png_create_info_struct(writer) : NULL;
    if (!info)
        return fail(err, ENOTSUP,
                    "screenshots need " LIBRARY " on the host; install libpng (on Debian, "
                    "`apt-get install libpng16-16`)");
    buffer_consume(png, png->length);
    lib.png_set_write_fn(writer, png, on_bytes, on_flush);
    lib.png_set_IHDR(writer, info, frame->width, frame->height, 8, PNG_COLOR_TYPE_RGB,
                     PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    /* Text and flat colour repeat exactly, which a filter would only hide. */
    lib.png_set_filter(writer, PNG_FILTER_TYPE_BASE, PNG_FILTER_NONE);
    lib.png_set_compression_level(writer, COMPRESSION);
    lib.png_write_info(writer, info);
    write_rows(writer, frame);
    lib.png_write_end(writer, NULL);
    lib.png_destroy_write_struct(&writer, &info);
    return 0;
}

void desktop_picture_fini(struct desktop_picture *picture)
{
    buffer_fini(&picture->png);
    free(take(picture->note));
}

/* Most screens are still, so the first frame is encoded during the wait that shows it. */
static int encode_when_settled(struct viewer *viewer, uint64_t quiet_ms, struct buffer *png,
                               struct error *err)
{
    uint64_t began_ms = clock_now_ms(), deadline_ms = began_ms + SETTLE_MAX_MS;
    uint64_t until_ms = began_ms + quiet_ms, painted = viewer->rfb.painted;
    if (viewer_watch(viewer, err) < 0 || picture_encode(&viewer->rfb, png, err) < 0)
        return error_result(err);
    int changed;
    while ((changed = viewer_await_change(viewer, until_ms, err)) > 0 &&
           clock_now_ms() < deadline_ms) {
        if (viewer_watch(viewer, err) < 0)
            return error_result(err);
        until_ms = MIN(MAX(until_ms, clock_now_ms() + AFTER_CHANGE_MS), deadline_ms);
    }
    if (changed < 0)
        return changed;
    return viewer->rfb.painted == painted ? 0 : picture_encode(&viewer->rfb, png, err);
}

static int take_picture(struct viewer *viewer, const struct sandbox *sandbox, bool settle,
                        struct desktop_picture *out, struct error *err)
{
    if (viewer_capture(viewer, err) < 0)
        return error_result(err);
    out->width = viewer->rfb.width;
    out->height = viewer->rfb.height;
    if (!settle)
        return picture_encode(&viewer->rfb, &out->png, err);
    uint64_t since_input_ms = turn_ended_ms_ago(sandbox);
    uint64_t quiet_ms = AFTER_INPUT_MS - MIN(since_input_ms, AFTER_INPUT_MS - STILL_MS);
    return encode_when_settled(viewer, quiet_ms, &out->png, err);
}

int desktop_screenshot(struct sandbox *sandbox, bool settle, struct desktop_picture *out,
                       struct error *err)
{
    if (sandbox->caller->context->settings->desktop.gui == GUI_OFF)
        return fail(err, EPERM,
                    "screenshots are off; start cubby with --gui view or --gui control");
    for (int attempts = 1;; attempts++) {
        scoped_viewer viewer = VIEWER_CLOSED;
        if (viewer_open(&viewer, sandbox, err) < 0)
            return error_result(err);
        int result = take_picture(&viewer, sandbox, settle, out, err);
        if (result == 0)
            out->note = take(viewer.note);
        if (result != -EBUSY || attempts == ATTEMPTS_MAX)
            return result;
    }
}
