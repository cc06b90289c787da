#include "sandbox/desktop/tool/rfb.h"

#include <nettle/des.h>

#include "base/utf8.h"

#define REASON_MAX 200
#define SKIPPED_MAX (16 * MIB)
#define TILE 16

enum state {
    AT_VERSION,
    AT_SECURITY,
    AT_CHALLENGE,
    AT_VERDICT,
    AT_REASON,
    AT_SCREEN,
    AT_MESSAGE,
    AT_SKIPPED,
    AT_RECTANGLE,
    AT_ROW,
    AT_TILE,
};

enum { SECURITY_NONE = 1, SECURITY_PASSWORD = 2 };
enum { SET_PIXEL_FORMAT = 0, SET_ENCODINGS = 2, REQUEST = 3 };
enum { UPDATE = 0, COLOUR_MAP = 1, BELL = 2, CLIPBOARD = 3 };
enum { ENCODING_RAW = 0, ENCODING_HEXTILE = 5, ENCODING_NEW_SIZE = -223 };
enum { TILE_RAW = 1, TILE_BACKGROUND = 2, TILE_FOREGROUND = 4, TILE_PARTS = 8, TILE_COLOURED = 16 };

/* Reading past the end gives zeroes and sets `starved`. A step then changes nothing. */
struct reader {
    const uint8_t *next;
    size_t left;
    bool starved;
};

static const uint8_t *read_bytes(struct reader *in, size_t size)
{
    static const uint8_t nothing[RFB_STEP_MAX];
    in->starved |= size > in->left;
    if (in->starved)
        return nothing;
    in->left -= size;
    in->next += size;
    return in->next - size;
}

static uint32_t read_number(struct reader *in, size_t size)
{
    uint32_t number = 0;
    const uint8_t *bytes = read_bytes(in, size);
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

static void put_number(struct rfb *rfb, uint32_t number, size_t size)
{
    while (size--)
        buffer_append(&rfb->out, &(uint8_t){ (uint8_t)(number >> 8 * size) }, 1);
}

static int broken(struct error *err, const char *what)
{
    return fail(err, EPROTO, "the display sent %s; restart the sandbox", what);
}

static int read_version(struct rfb *rfb, struct reader *in, struct error *err)
{
    char text[13] = "";
    memcpy(text, read_bytes(in, 12), 12);
    if (in->starved)
        return 0;
    if (memcmp(text, "RFB ", 4) != 0 || text[7] != '.' || text[11] != '\n')
        return broken(err, "something other than RFB");
    /* The RFC says to treat unknown versions before 3.7 as 3.3. */
    rfb->minor_version = strcmp(text, "RFB 003.008\n") >= 0   ? 8
                         : strcmp(text, "RFB 003.007\n") == 0 ? 7
                                                              : 3;
    buffer_printf(&rfb->out, "RFB 003.%03u\n", rfb->minor_version);
    rfb->state = AT_SECURITY;
    return 0;
}

static void ask_for_screen(struct rfb *rfb)
{
    put_number(rfb, 1, 1); /* Share it with other clients. */
    rfb->state = AT_SCREEN;
}

static int read_security(struct rfb *rfb, struct reader *in, struct error *err)
{
    bool listed = rfb->minor_version > 3;
    size_t count = listed ? read_number(in, 1) : 4;
    const uint8_t *types = read_bytes(in, count);
    if (in->starved)
        return 0;
    if (!count || (!listed && !types[3])) {
        rfb->state = AT_REASON;
        return 0;
    }
    /* A display with a password to give must ask for it: another may have taken its port. */
    uint8_t wanted = rfb->password ? SECURITY_PASSWORD : SECURITY_NONE;
    if (!memchr(types, wanted, count))
        return fail(err, ENOTSUP, "the display does not offer VNC access %s a password",
                    rfb->password ? "with" : "without");
    if (listed)
        put_number(rfb, wanted, 1);
    rfb->state = rfb->password ? AT_CHALLENGE : AT_VERDICT;
    if (!rfb->password && rfb->minor_version < 8)
        ask_for_screen(rfb);
    return 0;
}

static uint8_t reverse_bits(uint8_t byte)
{
    uint8_t reversed = 0;
    for (int bit = 0; bit < 8; bit++)
        reversed = (uint8_t)(reversed << 1 | (byte >> bit & 1));
    return reversed;
}

/* VNC's password check, which a hypervisor's display asks for. It uses eight bytes of it. */
static int read_challenge(struct rfb *rfb, struct reader *in, struct error *err)
{
    (void)err;
    struct des_ctx cipher;
    uint8_t key[DES_KEY_SIZE] = { 0 }, response[2 * DES_BLOCK_SIZE];
    const uint8_t *challenge = read_bytes(in, sizeof response);
    if (in->starved)
        return 0;
    for (size_t i = 0; i < strnlen(rfb->password, sizeof key); i++)
        key[i] = reverse_bits((uint8_t)rfb->password[i]);
    des_set_key(&cipher, key);
    des_encrypt(&cipher, sizeof response, response, challenge);
    buffer_append(&rfb->out, response, sizeof response);
    rfb->state = AT_VERDICT;
    return 0;
}

static int read_verdict(struct rfb *rfb, struct reader *in, struct error *err)
{
    uint32_t refused = read_number(in, 4);
    if (in->starved)
        return 0;
    if (refused && rfb->password)
        return fail(err, EACCES, "the display refused its password; restart the sandbox");
    if (refused)
        rfb->state = AT_REASON;
    else
        ask_for_screen(rfb);
    return 0;
}

static int read_reason(struct rfb *rfb, struct reader *in, struct error *err)
{
    (void)rfb;
    size_t length = read_number(in, 4);
    length = MIN(length, REASON_MAX);
    scoped_free char *reason = xstrndup((const char *)read_bytes(in, length), length);
    scoped_free char *shown = utf8_printable(reason);
    return in->starved ? 0 : fail(err, ENOTSUP, "the display refused the connection: %s", shown);
}

static int skip(struct rfb *rfb, uint64_t size, struct error *err)
{
    if (size > SKIPPED_MAX)
        return broken(err, "a name or a clipboard of over 16 MiB");
    rfb->skip_left = size;
    rfb->state = size ? AT_SKIPPED : AT_MESSAGE;
    return 0;
}

static int read_skipped(struct rfb *rfb, struct reader *in, struct error *err)
{
    size_t size = MAX(MIN(rfb->skip_left, in->left), 1);
    read_bytes(in, size);
    return in->starved ? 0 : skip(rfb, rfb->skip_left - size, err);
}

static void state_wishes(struct rfb *rfb)
{
    /* 32 bits, 24 used, little-endian, true colour; three maximums; three shifts. */
    static const uint8_t format[20] = {
        SET_PIXEL_FORMAT, 0, 0, 0, 32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 16, 8, 0
    };
    static const int32_t encodings[] = { ENCODING_HEXTILE, ENCODING_RAW, ENCODING_NEW_SIZE };
    buffer_append(&rfb->out, format, sizeof format);
    put_number(rfb, SET_ENCODINGS << 24 | COUNT_OF(encodings), 4);
    for (size_t i = 0; i < COUNT_OF(encodings); i++)
        put_number(rfb, (uint32_t)encodings[i], 4);
}

static int read_screen(struct rfb *rfb, struct reader *in, struct error *err)
{
    unsigned width = read_number(in, 2), height = read_number(in, 2);
    read_bytes(in, 16); /* Its own pixel format. */
    uint32_t name_size = read_number(in, 4);
    if (in->starved)
        return 0;
    if (!width || !height || width > DESKTOP_SIDE_MAX || height > DESKTOP_SIDE_MAX)
        return fail(err, EFBIG, "the screen is %ux%u, and each side must be from 1 to %d", width,
                    height, DESKTOP_SIDE_MAX);
    rfb->width = width;
    rfb->height = height;
    rfb->ready = true;
    state_wishes(rfb);
    return skip(rfb, name_size, err);
}

static void expect_rectangles(struct rfb *rfb, unsigned count)
{
    rfb->rectangles_left = count;
    rfb->updating = count;
    rfb->updates += !count;
    rfb->state = count ? AT_RECTANGLE : AT_MESSAGE;
}

static int read_message(struct rfb *rfb, struct reader *in, struct error *err)
{
    static const size_t padding[] = { [UPDATE] = 1, [COLOUR_MAP] = 3, [CLIPBOARD] = 3 };
    unsigned type = read_number(in, 1);
    if (type == BELL)
        return 0;
    if (type >= COUNT_OF(padding))
        return broken(err, "a message of an unknown type");
    read_bytes(in, padding[type]);
    uint32_t count = read_number(in, type == CLIPBOARD ? 4 : 2);
    if (in->starved)
        return 0;
    if (type != UPDATE)
        return skip(rfb, type == COLOUR_MAP ? (uint64_t)count * 6 : count, err);
    expect_rectangles(rfb, count);
    return 0;
}

static void end_rectangle(struct rfb *rfb)
{
    rfb->painted += (uint64_t)rfb->area.width * rfb->area.height;
    expect_rectangles(rfb, rfb->rectangles_left - 1);
}

static int read_rectangle(struct rfb *rfb, struct reader *in, struct error *err)
{
    struct rfb_area area;
    area.x = read_number(in, 2);
    area.y = read_number(in, 2);
    area.width = read_number(in, 2);
    area.height = read_number(in, 2);
    int32_t encoding = (int32_t)read_number(in, 4);
    if (in->starved)
        return 0;
    if (encoding == ENCODING_NEW_SIZE && (area.width != rfb->width || area.height != rfb->height))
        return fail(err, EBUSY, "the screen changed its size during the call; try again");
    if (encoding == ENCODING_NEW_SIZE)
        area = (struct rfb_area){ 0 };
    else if (encoding != ENCODING_RAW && encoding != ENCODING_HEXTILE)
        return broken(err, "pixels in an encoding that was not asked for");
    if (area.x + area.width > rfb->width || area.y + area.height > rfb->height)
        return broken(err, "pixels outside the screen");
    if (!rfb->pixels)
        rfb->pixels = xalloc((size_t)rfb->width * rfb->height * RFB_PIXEL);
    rfb->area = area;
    rfb->at_x = rfb->at_y = 0;
    rfb->state = encoding == ENCODING_RAW ? AT_ROW : AT_TILE;
    if (!area.width || !area.height)
        end_rectangle(rfb);
    return 0;
}

static uint8_t *pixel_at(const struct rfb *rfb, unsigned x, unsigned y)
{
    return rfb->pixels + ((size_t)y * rfb->width + x) * RFB_PIXEL;
}

static void paint(struct rfb *rfb, struct rfb_area area, const uint8_t *pixels)
{
    size_t row_size = (size_t)area.width * RFB_PIXEL;
    for (unsigned y = 0; y < area.height; y++)
        memcpy(pixel_at(rfb, area.x, area.y + y), pixels + y * row_size, row_size);
}

static void fill(struct rfb *rfb, struct rfb_area area, const uint8_t *colour)
{
    for (unsigned y = 0; y < area.height; y++) {
        uint8_t *row = pixel_at(rfb, area.x, area.y + y);
        for (size_t x = 0; x < area.width; x++)
            memcpy(row + x * RFB_PIXEL, colour, RFB_PIXEL);
    }
}

static int read_row(struct rfb *rfb, struct reader *in, struct error *err)
{
    (void)err;
    const struct rfb_area row = { rfb->area.x, rfb->area.y + rfb->at_y, rfb->area.width, 1 };
    const uint8_t *pixels = read_bytes(in, (size_t)row.width * RFB_PIXEL);
    if (in->starved)
        return 0;
    paint(rfb, row, pixels);
    if (++rfb->at_y == rfb->area.height)
        end_rectangle(rfb);
    return 0;
}

/* A background, and rectangles on it. Colours that are left out are the last tile's. */
static int read_drawn_tile(struct rfb *rfb, struct reader *in, unsigned flags, struct rfb_area tile,
                           struct error *err)
{
    const uint8_t *back = flags & TILE_BACKGROUND ? read_bytes(in, RFB_PIXEL) : rfb->background;
    const uint8_t *fore = flags & TILE_FOREGROUND ? read_bytes(in, RFB_PIXEL) : rfb->foreground;
    size_t count = flags & TILE_PARTS ? read_number(in, 1) : 0;
    size_t colour_size = flags & TILE_COLOURED ? RFB_PIXEL : 0;
    const uint8_t *next = read_bytes(in, count * (colour_size + 2));
    if (in->starved)
        return 0;
    memmove(rfb->background, back, RFB_PIXEL);
    memmove(rfb->foreground, fore, RFB_PIXEL);
    fill(rfb, tile, back);
    for (; count--; next += colour_size + 2) {
        unsigned place = next[colour_size], size = next[colour_size + 1];
        struct rfb_area part = { tile.x + place / TILE, tile.y + place % TILE, size / TILE + 1,
                                 size % TILE + 1 };
        if (part.x + part.width > tile.x + tile.width ||
            part.y + part.height > tile.y + tile.height)
            return broken(err, "pixels outside their tile");
        fill(rfb, part, colour_size ? next : fore);
    }
    return 0;
}

static int read_tile(struct rfb *rfb, struct reader *in, struct error *err)
{
    const struct rfb_area tile = { rfb->area.x + rfb->at_x, rfb->area.y + rfb->at_y,
                                   MIN(TILE, rfb->area.width - rfb->at_x),
                                   MIN(TILE, rfb->area.height - rfb->at_y) };
    unsigned flags = read_number(in, 1);
    const uint8_t *raw =
        flags & TILE_RAW ? read_bytes(in, (size_t)tile.width * tile.height * RFB_PIXEL) : NULL;
    if (!raw && read_drawn_tile(rfb, in, flags, tile, err) < 0)
        return error_result(err);
    if (in->starved)
        return 0;
    if (raw)
        paint(rfb, tile, raw);
    if ((rfb->at_x += tile.width) < rfb->area.width)
        return 0;
    rfb->at_x = 0;
    if ((rfb->at_y += tile.height) == rfb->area.height)
        end_rectangle(rfb);
    return 0;
}

ssize_t rfb_parse(struct rfb *rfb, const void *data, size_t size, struct error *err)
{
    static int (*const steps[])(struct rfb *, struct reader *, struct error *) = {
        [AT_VERSION] = read_version, [AT_SECURITY] = read_security, [AT_CHALLENGE] = read_challenge,
        [AT_VERDICT] = read_verdict, [AT_REASON] = read_reason,     [AT_SCREEN] = read_screen,
        [AT_MESSAGE] = read_message, [AT_SKIPPED] = read_skipped,   [AT_RECTANGLE] = read_rectangle,
        [AT_ROW] = read_row,         [AT_TILE] = read_tile,
    };
    for (struct reader in = { data, size };;) {
        size_t used = size - in.left;
        if (steps[rfb->state](rfb, &in, err) < 0)
            return error_result(err);
        if (in.starved)
            return (ssize_t)used;
    }
}

void rfb_fini(struct rfb *rfb)
{
    buffer_fini(&rfb->out);
    free(take(rfb->pixels));
}

void rfb_request(struct rfb *rfb, struct rfb_area area, bool changes_only)
{
    put_number(rfb, REQUEST << 8 | (unsigned)changes_only, 2);
    put_number(rfb, area.x << 16 | area.y, 4);
    put_number(rfb, area.width << 16 | area.height, 4);
}
