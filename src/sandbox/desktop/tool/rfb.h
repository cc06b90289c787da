/* The client's side of RFB (RFC 6143), with no input or output of its own.
 *
 * The server is not trusted. Whatever it sends, this holds one frame of at most DESKTOP_SIDE_MAX
 * squared pixels, and never needs more than RFB_STEP_MAX bytes at once. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"
#include "link/protocol.h"

#define RFB_PIXEL 4 /* Bytes: blue, green, red and one that means nothing. */
#define RFB_STEP_MAX (DESKTOP_SIDE_MAX * RFB_PIXEL)

struct rfb_area {
    unsigned x, y, width, height;
};

/* Start with zeroes, and the password if there is one. */
struct rfb {
    const char *password;
    struct buffer out; /* For the server. The owner sends and consumes it. */
    bool ready;        /* The handshake is over, and the size is known. */
    unsigned width, height;
    uint8_t *pixels;  /* Row by row. NULL until some arrive. */
    uint64_t updates; /* How many have arrived whole. */
    uint64_t painted; /* Pixels in all of them. */
    bool updating;    /* One has begun. */

    /* The parser's own. */
    unsigned state, minor_version, rectangles_left;
    uint64_t skip_left;
    struct rfb_area area; /* The rectangle that is arriving. */
    unsigned at_x, at_y;  /* Its next row or tile. */
    uint8_t background[RFB_PIXEL], foreground[RFB_PIXEL];
};

void rfb_fini(struct rfb *rfb);

/* Returns how many bytes it used. Offer the rest again when more has come. EBUSY means that the
 * screen changed its size, and a new connection will work. */
ssize_t rfb_parse(struct rfb *rfb, const void *data, size_t size, struct error *err);

/* Adds to `out`. With `changes_only`, the server answers when something there changes. */
void rfb_request(struct rfb *rfb, struct rfb_area area, bool changes_only);
