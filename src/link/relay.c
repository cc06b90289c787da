#include "link/relay.h"

#include <sys/socket.h>

#include "base/fd.h"

struct relay {
    struct channel *channel;
    int fd;
    struct watch *watch;
    struct relay_options options;
    struct relay_totals totals;
    bool widened;
    bool socket_ended; /* Nothing more to read from it. */
    bool socket_shut;  /* Nothing more to write to it. */
};

struct relay_totals relay_cut(struct relay *relay)
{
    struct relay_totals totals = relay->totals;
    watch_free(relay->watch);
    close(relay->fd);
    channel_close(relay->channel);
    free(relay);
    return totals;
}

static void pass_to_socket(struct relay *relay)
{
    struct bytes input = channel_input(relay->channel);
    /* A bulk transfer then takes fewer turns. TCP sizes its own buffers. */
    if (input.size > 64 * KIB && !relay->widened && !relay->options.half_close) {
        setsockopt(relay->fd, SOL_SOCKET, SO_SNDBUF, &(int){ LINK_WINDOW }, sizeof(int));
        relay->widened = true;
    }
    if (input.size && !relay->socket_shut) {
        ssize_t sent = send(relay->fd, input.data, input.size, MSG_NOSIGNAL);
        if (sent >= 0) {
            relay->totals.to_socket += (uint64_t)sent;
            channel_consume(relay->channel, (size_t)sent);
        } else if (errno != EAGAIN && errno != EINTR) {
            relay->socket_shut = true; /* Its last words may still be there to read. */
        }
    }
    if (!relay->socket_shut && channel_ended(relay->channel) &&
        !channel_input(relay->channel).size) {
        shutdown(relay->fd, SHUT_WR);
        relay->socket_shut = true;
    }
}

static void pass_to_channel(struct relay *relay)
{
    if (!channel_room(relay->channel))
        return;
    if (relay->options.admit && !relay->totals.from_socket &&
        !relay->options.admit(relay->options.user, relay->fd)) {
        relay->socket_ended = relay->socket_shut = true;
        return;
    }
    ssize_t got = channel_write_from(relay->channel, relay->fd, relay->options.lend);
    if (got > 0) {
        relay->totals.from_socket += (uint64_t)got;
    } else if (got == 0 && relay->options.half_close) {
        relay->socket_ended = true;
        channel_shutdown(relay->channel);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        relay->socket_ended = relay->socket_shut = true;
    }
}

static void settle(struct relay *relay)
{
    if (relay->socket_shut && (relay->socket_ended || channel_gone(relay->channel))) {
        struct relay_options options = relay->options;
        struct relay_totals totals = relay_cut(relay);
        if (options.done)
            options.done(options.user, totals);
        return;
    }
    bool read = !relay->socket_ended && channel_room(relay->channel);
    bool write = !relay->socket_shut && channel_input(relay->channel).size;
    watch_set(relay->watch, (read ? WATCH_READ : 0) | (write ? WATCH_WRITE : 0));
}

static void on_socket(void *user, unsigned events)
{
    struct relay *relay = user;
    if (events & WATCH_WRITE)
        pass_to_socket(relay);
    if (events & WATCH_READ)
        pass_to_channel(relay);
    settle(relay);
}

static void on_channel(void *user)
{
    pass_to_socket(user);
    settle(user);
}

struct relay *relay_new(struct channel *channel, int fd, struct relay_options options)
{
    struct relay *relay = xalloc(sizeof *relay);
    *relay = (struct relay){ .channel = channel, .fd = fd, .options = options };
    /* Where there is something to catch up on, a writable socket gives the first turn. */
    bool behind = channel_input(channel).size || channel_ended(channel);
    relay->watch = watch_new(link_loop(channel_link(channel)), fd,
                             WATCH_READ | (behind ? WATCH_WRITE : 0), on_socket, relay);
    channel_bind(channel, on_channel, relay);
    return relay;
}
