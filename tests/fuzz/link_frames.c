/* What a hostile peer can send over the link, and over the framers beneath it. */
#include "fuzz.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "link/link.h"
#include "link/protocol.h"
#include "link/resume.h"

#define RECEIVE_MAX (LINK_WINDOW + 64 * KIB)
#define FILLER_MAX (2 * LINK_WINDOW)
#define FLOOD (LINK_WINDOW + KIB)

/* The link's ceilings are far above the size of an input, so an input is a script. A step is one
 * of these, a channel's id, and a number in three bytes. The first are the frames' own types. */
enum step {
    STEP_OPEN = 1,
    STEP_DATA, /* With that many bytes of the input. */
    STEP_CREDIT,
    STEP_END,
    STEP_CLOSE,
    STEP_UNKNOWN,
    STEP_FILLER,    /* Data that takes no room in the input. */
    STEP_RAW,       /* That many bytes of the input, in no frame. */
    STEP_READ,      /* The peer reads what it has been sent. */
    STEP_OWN,       /* Our side opens a channel. */
    STEP_FLOOD,     /* The same, and writes more than a window. */
    STEP_OPEN_MANY, /* More than is allowed. */
    STEP_COUNT,
};

struct peer {
    int fd;
    struct link *link;
    unsigned channels;
    size_t filled;
    bool flooded, crowded, lost;
};

static char filler[FILLER_MAX];

static void answer_messages(void *user)
{
    struct message message;
    scoped_strings list = { 0 };
    int received;
    while ((received = channel_receive(user, RECEIVE_MAX, &message)) > 0 && message.type) {
        message_list(&message, FIELD_ARG, &list);
        channel_write(user, "answer", message_number(&message, FIELD_SIZE) % 7);
        message_to_error(&message, &(struct error){ 0 });
    }
    require(channel_input(user).size <= MESSAGE_HEADER + RECEIVE_MAX);
    if (received || channel_ended(user))
        channel_close(user);
}

static void hoard(void *user)
{
    require(channel_input(user).size <= LINK_WINDOW);
    if (channel_gone(user))
        channel_close(user);
}

static void echo(void *user)
{
    struct bytes input = channel_input(user);
    size_t size = MIN(input.size, channel_room(user));
    channel_write(user, input.data, size);
    channel_consume(user, size);
    if (channel_ended(user))
        channel_shutdown(user);
    hoard(user);
}

static void on_accepted(void *user, struct channel *channel)
{
    static void (*const owners[])(void *) = { answer_messages, hoard, echo };
    struct peer *peer = user;
    channel_bind(channel, owners[peer->channels++ % COUNT_OF(owners)], channel);
}

static void on_link_lost(void *user, const char *reason)
{
    (void)reason;
    ((struct peer *)user)->lost = true;
}

static void send_bytes(struct peer *peer, struct bytes bytes)
{
    while (bytes.size && !peer->lost) {
        ssize_t sent = write(peer->fd, bytes.data, bytes.size);
        fuzz_take(&bytes, (size_t)MAX(sent, 0));
        if (bytes.size)
            fuzz_settle();
    }
}

static void add_header(struct buffer *out, enum step type, uint32_t id, uint32_t number)
{
    uint8_t header[9] = { type };
    wire_put_u32(header + 1, id);
    wire_put_u32(header + 5, number);
    buffer_append(out, header, sizeof header);
}

static void open_own(struct peer *peer, bool flood)
{
    struct channel *channel = channel_open(peer->link);
    if (!channel)
        return;
    on_accepted(peer, channel);
    channel_write(channel, filler, flood && !peer->flooded ? FLOOD : 1);
    peer->flooded |= flood;
}

static void take_step(struct peer *peer, struct bytes *script)
{
    static char sink[LINK_WINDOW];
    scoped_buffer frames = { 0 };
    enum step step = fuzz_take_number(script, 1) % STEP_COUNT;
    uint32_t id = fuzz_take_number(script, 1), number = fuzz_take_number(script, 3);
    struct bytes body = { "", 0 };
    if (step == STEP_DATA || step == STEP_RAW)
        body = fuzz_take(script, number);
    if (step == STEP_FILLER) {
        body = (struct bytes){ filler, MIN(number, FILLER_MAX - peer->filled) };
        peer->filled += body.size;
    }
    if (step <= STEP_FILLER)
        add_header(&frames, step == STEP_FILLER ? STEP_DATA : step, id, number);
    /* It is slow, so it takes a number that chance seldom gives. */
    if (step == STEP_OPEN_MANY && number == LINK_CHANNELS_MAX && !peer->crowded) {
        peer->crowded = true;
        for (uint32_t i = 0; i <= number; i++)
            add_header(&frames, STEP_OPEN, id + 2 * i, 0);
    }
    send_bytes(peer, (struct bytes){ frames.data, frames.length });
    send_bytes(peer, body);
    if (step >= STEP_RAW)
        fuzz_settle();
    if (step == STEP_OWN || step == STEP_FLOOD)
        open_own(peer, step == STEP_FLOOD);
    while (step == STEP_READ && recv(peer->fd, sink, sizeof sink, 0) > 0)
        continue;
}

/* The first byte says which side is ours. */
static void run_link(struct bytes input)
{
    struct peer peer = { 0 };
    int fd;
    require(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, &peer.fd) == 0);
    peer.link = link_new(fuzz_loop(), fd, fuzz_take_number(&input, 1) % 2,
                         (struct link_handler){ on_accepted, on_link_lost, &peer });
    /* A small buffer lets a flood congest the link. */
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 64 * KIB }, sizeof(int));
    while (input.size && !peer.lost)
        take_step(&peer, &input);
    shutdown(peer.fd, SHUT_WR);
    fuzz_settle();
    require(peer.lost && !link_has_channels(peer.link));
    link_free(peer.link);
    close(peer.fd);
}

static void add_step(struct buffer *out, enum step step, uint8_t id, size_t number)
{
    uint8_t bytes[6] = { step, id };
    wire_put_u32(bytes + 2, (uint32_t)number);
    buffer_append(out, bytes, 5);
}

static void seed_script(struct buffer *out, enum link_side side, const uint32_t (*steps)[3])
{
    buffer_append(out, &(uint8_t){ side }, 1);
    for (; **steps; steps++)
        add_step(out, (*steps)[0], (uint8_t)(*steps)[1], (*steps)[2]);
    fuzz_seed(out);
}
#define SCRIPT(...) ((const uint32_t[][3]){ __VA_ARGS__, { 0 } })

static void build_link(struct buffer *out)
{
    scoped_buffer message = { 0 };
    const uint32_t half = LINK_WINDOW / 2;
    seed_script(out, LINK_GUEST,
                SCRIPT({ STEP_OWN }, { STEP_OPEN, 1 }, { STEP_OPEN, 3 }, { STEP_FILLER, 3, 9 },
                       { STEP_CREDIT, 3, 9 }, { STEP_END, 3 }, { STEP_CLOSE, 2 }));
    seed_script(out, LINK_KEEPER,
                SCRIPT({ STEP_OWN }, { STEP_OPEN, 2 }, { STEP_FILLER, 2, half },
                       { STEP_FILLER, 2, half }, { STEP_FILLER, 2, 1 }));
    seed_script(out, LINK_KEEPER,
                SCRIPT({ STEP_FLOOD }, { STEP_END, 1 }, { STEP_READ }, { STEP_READ }, { STEP_READ },
                       { STEP_CREDIT, 1, half }, { STEP_READ }));
    seed_script(out, LINK_KEEPER, SCRIPT({ STEP_OPEN_MANY, 2, LINK_CHANNELS_MAX }));
    message_begin(&message, CONTROL_JOBS);
    message_add_text(&message, FIELD_ARG, "word");
    message_add_number(&message, FIELD_SIZE, 3);
    buffer_append(out, &(uint8_t){ LINK_KEEPER }, 1);
    add_step(out, STEP_OPEN, 2, 0);
    add_step(out, STEP_DATA, 2, message.length);
    buffer_append(out, message.data, message.length);
    /* The start of a message that is longer than the window. */
    add_step(out, STEP_DATA, 2, MESSAGE_HEADER);
    APPEND_LITERAL(out, "\1\x0a\0\x08\0");
    add_step(out, STEP_FILLER, 2, half);
}

/* Framers */

static void on_frame(void *user, const struct carried *frame)
{
    resume_arrived(user, frame);
}

static void on_drained(void *user)
{
    resume_drained(user);
}

static void on_framer_lost(void *user)
{
    (void)user;
    loop_quit(fuzz_loop());
}

static void carry(struct bytes input, bool noisy)
{
    scoped_fd far_fd = -1, link_fd = -1;
    int fd = fuzz_socket(input, &far_fd), delivered = 0;
    struct resume *resume = resume_new(
        fuzz_loop(), fuzz_socket((struct bytes){ "0123456789", 10 }, &link_fd), 1, noisy);
    struct framer *framer =
        framer_new(fuzz_loop(), fd, fd, noisy,
                   (struct framer_handler){ on_frame, on_drained, on_framer_lost, resume });
    resume_use(resume, framer);
    loop_run(fuzz_loop());
    require(ioctl(link_fd, FIONREAD, &delivered) == 0 && (size_t)delivered <= input.size);
    framer_free(framer);
    resume_free(resume);
}

/* A hostile peer can work out checksums, which mutations cannot. So a frame with none gets one. */
static void run_framer(struct bytes input)
{
    scoped_buffer summed = { 0 };
    carry(input, false);
    for (struct carried frame; input.size;) {
        ssize_t length = carried_parse(input, false, &frame);
        struct bytes piece = fuzz_take(&input, (size_t)MAX(length, 1));
        if (length > 0 && !wire_get_u32(piece.data + FRAMER_HEADER - 4))
            carried_append(&summed, true, &frame);
        else
            buffer_append(&summed, piece.data, piece.size);
    }
    carry((struct bytes){ buffer_text(&summed), summed.length }, true);
}

static void build_framer(struct buffer *out)
{
    carried_append(out, false, &(struct carried){ CARRIED_ASK, 1, 0, 0, { "abc", 3 } });
    carried_append(out, false, &(struct carried){ CARRIED_REWIND, 1, 2, 4, { "cdef", 4 } });
    carried_append(out, false, &(struct carried){ 0, 1, 20, 10, { "x", 1 } });
}

const struct target targets_link[] = {
    { "link", run_link, .build = build_link, .cost = 5 },
    { "carrier", run_framer, .build = build_framer, .cost = 6 },
    { 0 },
};
