#include "sandbox/desktop/picture.h"

#include <dlfcn.h>
#include <errno.h>
#include <png.h>
#include <pthread.h>
#include <stdio.h>

#define LIBRARY "libpng16.so.16"
#define COMPRESSION 2 /* Higher levels take twice the time, to save a tenth. */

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

int picture_encode(const struct rfb *frame, struct buffer *png, struct error *err)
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
