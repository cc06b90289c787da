/* What a hostile guest, or its display, can send to the host. */
#include "fuzz.h"

#include "base/file.h"
#include "base/tree.h"
#include "link/transfer.h"
#include "sandbox/desktop/tool/rfb.h"
#include "sandbox/outcome.h"

static void run_outcome(struct bytes input)
{
    struct settings settings = { 0 };
    struct context context = { .settings = &settings };
    struct sandbox sandbox = { .caller = &(struct caller){ &context, -1 },
                               .dir_fd = -1,
                               .record = { .id = "box", .backend = "native" },
                               .backend = &backend_native };
    struct message message;
    if (message_parse(input.data, input.size, &message) <= 0)
        return;
    for (int paged = 0; paged < 2; paged++) {
        scoped_outcome outcome = { 0 };
        const struct output_view view = { .max_bytes = 32, .paged = { paged, paged } };
        if (outcome_read(&outcome, &sandbox, &message, &view, &(struct error){ 0 }) < 0)
            continue;
        struct buffer *text = &outcome.streams[STREAM_OUT].text;
        scoped_json *valid = json_stringn(buffer_text(text), text->length);
        require(valid);
    }
}

static void build_outcome(struct buffer *out)
{
    message_begin(out, JOB_OUTCOME);
    for (unsigned tag = FIELD_STATUS; tag <= FIELD_LEFTOVERS; tag++)
        message_add_number(out, (uint8_t)tag, 1);
    message_add_number(out, FIELD_STREAM_TOTAL, 100);
    message_add_number(out, FIELD_STREAM_OFFSET, 0);
    message_add_number(out, FIELD_INTERPRETER, 1);
    message_add_text(out, FIELD_STREAM_HEAD, "a\xe2\x82\xac");
    message_add_text(out, FIELD_STREAM_TAIL, "\x82\xacz");
    message_add_text(out, FIELD_VALUE, "42");
    message_add_text(out, FIELD_PLOT, "/tmp/a.png");
    message_add_text(out, FIELD_NOTE, "note");
}

/* Nothing may appear beside the folder that is received into. */
static void run_transfer(struct bytes input)
{
    struct error err;
    scoped_fd far_fd = -1, outer = folder_make(AT_FDCWD, fuzz_folder(), 0700);
    scoped_fd inner = folder_make(outer, "inner", 0700);
    scoped_wire wire = WIRE_CLOSED;
    scoped_strings names = { 0 };
    wire_init(&wire, fuzz_socket(input, &far_fd), -1, 1000);
    struct transfer transfer = { .wire = &wire, .max_bytes = MIB, .journal_fd = -1 };
    transfer_receive(&transfer, inner, "copy", "file", &err);
    require(tree_remove(outer, "inner", &err) == 0 && folder_list(outer, &names) == 0 &&
            !names.count);
}

static void add_entry(struct buffer *out, uint8_t type, const char *name, unsigned mode)
{
    scoped_buffer message = { 0 };
    message_begin(&message, type);
    message_add_text(&message, FIELD_NAME, name);
    message_add_number(&message, FIELD_MODE, mode);
    message_add_number(&message, FIELD_SIZE, 2);
    message_add_text(&message, FIELD_TARGET, S_ISLNK(mode) ? "../aa" : NULL);
    buffer_append(out, message.data, message.length);
    if (S_ISREG(mode))
        APPEND_LITERAL(out, "hi");
}

static void build_transfer(struct buffer *out)
{
    add_entry(out, MESSAGE_OK, NULL, 0);
    add_entry(out, FILE_ENTRY, "top", S_IFDIR | 0755);
    add_entry(out, FILE_ENTRY, "aa", S_IFREG | 0644);
    add_entry(out, FILE_ENTRY, "bb", S_IFDIR | 0755);
    add_entry(out, FILE_ENTRY, "cc", S_IFLNK | 0777);
    add_entry(out, FILE_LEAVE, NULL, 0);
    add_entry(out, FILE_LEAVE, NULL, 0);
}

/* Offers the input in pieces. False if it was refused, or has a screen that is slow to fill. */
static bool feed_rfb(struct rfb *rfb, struct bytes input, size_t piece)
{
    for (size_t used = 0, offered = 0; offered < input.size;) {
        offered = MIN(offered + piece, input.size);
        scoped_free char *copy = fuzz_copy((struct bytes){ input.data + used, offered - used });
        ssize_t length = rfb_parse(rfb, copy, offered - used, &(struct error){ 0 });
        if (length < 0 || (size_t)rfb->width * rfb->height > 128 * KIB)
            return false;
        used += (size_t)length;
        require(used <= offered && offered - used < (size_t)RFB_STEP_MAX);
    }
    return true;
}

/* The first byte says whether there is a password. The picture must not depend on the cuts. */
static void run_rfb(struct bytes input)
{
    const char *password = fuzz_take_number(&input, 1) % 2 ? "secret" : NULL;
    scoped(rfb_fini) struct rfb cut = { .password = password }, whole = { .password = password };
    if (!feed_rfb(&cut, input, 13))
        return;
    require(feed_rfb(&whole, input, input.size) && whole.painted == cut.painted);
    require(!cut.pixels ||
            memcmp(cut.pixels, whole.pixels, (size_t)cut.width * cut.height * RFB_PIXEL) == 0);
}

static void seed_rfb_session(struct buffer *out)
{
    APPEND_LITERAL(out, "\0\x20\0\x20\x20\x18\0\1\0\xff\0\xff\0\xff\x10\x08\0\0\0\0\0\0\0\1x");
    /* Raw pixels, a drawn tile, four tiles in a corner, and the size again. */
    APPEND_LITERAL(out, "\0\0\0\4"
                        "\0\0\0\0\0\1\0\1\0\0\0\0rgbx"
                        "\0\0\0\0\0\4\0\4\0\0\0\5\x0ergbxrgbx\1\x11\x11"
                        "\0\x0f\0\x0f\0\x11\0\x11\0\0\0\5\x18\1rgbx\0\xff\0\2rgbx\1rgbx"
                        "\0\0\0\0\0\x20\0\x20\xff\xff\xff\x21");
    /* A bell, a clipboard and a colour map. */
    APPEND_LITERAL(out, "\2\3\0\0\0\0\0\0\1c\1\0\0\0\0\1rrggbb");
    fuzz_seed(out);
}

static void build_rfb(struct buffer *out)
{
    APPEND_LITERAL(out, "\0RFB 003.008\n\1\1\0\0\0\0");
    seed_rfb_session(out);
    APPEND_LITERAL(out, "\1RFB 003.007\n\2\1\2sixteen bytes...\0\0\0\0");
    seed_rfb_session(out);
    APPEND_LITERAL(out, "\0RFB 003.003\n\0\0\0\1");
    seed_rfb_session(out);
    APPEND_LITERAL(out, "\0RFB 003.008\n\0\0\0\0\4busy");
}

const struct target targets_guest[] = {
    { "outcome", run_outcome, .build = build_outcome, .messages = true },
    { "transfer", run_transfer, .build = build_transfer,
      .words = TEXTS("..", ".", "/", "aa", "cc", "../aa"), .messages = true, .cost = 5 },
    { "rfb", run_rfb, .build = build_rfb },
    { 0 },
};
