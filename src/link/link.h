/* The link: many flow-controlled byte streams, called channels, over one stream between the
 * keeper and the guest. Numbers are little-endian.
 *
 * The link is one byte stream between the keeper's worker and the guest. It carries channels,
 * each a byte stream in both directions. A frame is a type (1 byte), a channel (4) and a number
 * (4).
 *
 * Type | Number | Meaning
 * 1 OPEN | 0 | The keeper opens odd channels and the guest even ones, at most 1,024 each.
 * 2 DATA | Length, at most 256 KiB | That many bytes follow.
 * 3 CREDIT | Bytes | The peer may send this many more. Each side starts with 512 KiB and never has
 *     more.
 * 4 END | 0 | No more data from this side.
 * 5 CLOSE | 0 | This side neither sends nor reads. Frames that cross it are dropped.
 *
 * A peer that sends more than its credit, grants more than the window, opens a channel that is
 * not its to open, sends an unknown type, or lets 8 MiB of replies pile up, loses the link.
 *
 * The peer is not trusted. Whatever it sends, memory stays within the ceilings here; a peer that
 * breaks a rule loses the link. Callbacks run only from the loop, never from inside a call. */
#pragma once

#include "base/loop.h"
#include "link/message.h"

#define LINK_WINDOW (512 * KIB) /* Unconsumed bytes on one channel, each way. */
#define LINK_CHANNELS_MAX 1024  /* Opened by each side. */

struct link;
struct channel;

enum link_side { LINK_KEEPER, LINK_GUEST };

struct link_handler {
    /* The peer opened a channel. Give it an owner with channel_bind(), or close it. */
    void (*accepted)(void *user, struct channel *channel);
    /* The link is over, and every channel has been told. Only link_free() remains. */
    void (*lost)(void *user, const char *reason);
    void *user;
};

/* Takes `fd`, a stream socket or a device. */
struct link *link_new(struct loop *loop, int fd, enum link_side side, struct link_handler handler);
/* Also frees channels that are still open, without telling their owners. */
void link_free(struct link *link);
struct loop *link_loop(const struct link *link);
bool link_has_channels(const struct link *link);

/* NULL if the link is NULL, is lost or has too many channels. The peer learns of it with the first
 * write. */
struct channel *channel_open(struct link *link);
struct link *channel_link(const struct channel *channel);

/* `changed` runs when input arrives, room opens up, or the peer ends or closes. A new owner looks
 * at the present state itself, since what happened earlier is not repeated. */
void channel_bind(struct channel *channel, void (*changed)(void *user), void *user);

/* What has arrived. Consuming it lets the peer send more. */
struct bytes channel_input(const struct channel *channel);
void channel_consume(struct channel *channel, size_t size);

/* Takes the next whole message, valid until the next call for this channel or return to the loop:
 * 1, or 0 if there is none yet, or -1 if it is malformed or longer than `limit`. */
int channel_receive(struct channel *channel, size_t limit, struct message *out);

/* No more input will come beyond what channel_input() shows. */
bool channel_ended(const struct channel *channel);
/* Ended, and nothing written will be read either. */
bool channel_gone(const struct channel *channel);

/* Never blocks or fails: what does not fit is queued. Producers keep within channel_room(). */
void channel_write(struct channel *channel, const void *data, size_t size);
void channel_send(struct channel *channel, const struct buffer *message);
size_t channel_room(const struct channel *channel);
/* Passes on what a non-blocking socket holds, within the room, which must not be nil. Returns as
 * read() does. With `lend`, large amounts go as references to their pages in place of a copy, and
 * SIGPIPE must be ignored. */
ssize_t channel_write_from(struct channel *channel, int fd, bool lend);

/* Ends the output, after what is queued. */
void channel_shutdown(struct channel *channel);
/* Gives the channel up. What is queued is still delivered. */
void channel_close(struct channel *channel);
/* Sends a MESSAGE_ERROR and closes. */
void channel_fail(struct channel *channel, const struct error *err);
