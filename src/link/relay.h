/* Joins a socket to a channel, both ways, at the pace of the slower end. */
#pragma once

#include "link/link.h"

struct relay;

struct relay_totals {
    uint64_t from_socket, to_socket;
};

struct relay_options {
    /* Pass the end of one direction on and keep the other going, as TCP does. Without this, the
     * end of the socket's input closes the channel, which is how a request is cancelled. */
    bool half_close;
    /* Optional. Runs from the loop when the relay has ended and been freed. */
    void (*done)(void *user, struct relay_totals totals);
    void *user;
    /* For channel_write_from(). Never where a guest would be lent the pages of a host's file. */
    bool lend;
    /* Optional. Runs when the socket first has input, none of which has been passed on. False ends
     * the relay. */
    bool (*admit)(void *user, int fd);
};

/* Takes the channel and `fd`, a non-blocking socket. Input waiting on the channel goes first. */
struct relay *relay_new(struct channel *channel, int fd, struct relay_options options);

/* Cuts a relay that has not ended, without calling `done`. */
struct relay_totals relay_cut(struct relay *relay);
