/* Descriptors: ownership, whole reads and writes, and what a child keeps. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"

/* Leaves errno alone, so that a function can fail with it while its scope unwinds. */
static inline void fd_drop(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline int fd_move(int *fd)
{
    int moved = *fd;
    *fd = -1;
    return moved;
}

/* Closes what `slot` held and puts `fd` there. */
static inline void fd_replace(int *slot, int fd)
{
    fd_drop(slot);
    *slot = fd;
}

#define scoped_fd scoped(fd_drop) int

/* The functions below fail as system calls do: -1, with errno set. */

int fd_write_all(int fd, const void *data, size_t size);
/* Reads until `size` bytes or the end, and returns how many came. */
ssize_t fd_read_all(int fd, void *data, size_t size);
int fd_set_nonblocking(int fd);
/* Close-on-exec pairs, into two variables so that each can be scoped. */
int fd_pipe(int *reader, int *writer);
int fd_socket_pair(int type, int *one, int *other);
/* 1 if `fd` became ready for poll()'s `events`, 0 on a timeout. A negative timeout is none. */
int fd_wait(int fd, short events, int timeout_ms);
/* Without waiting. False for -1. */
bool fd_is_readable(int fd);

/* Raises the limit on open files as far as it goes. */
void fd_allow_many(void);

/* One sendmsg() with up to two descriptors; a first one of -1 means none. It waits only if `fd` is
 * blocking. */
ssize_t fd_send(int fd, struct bytes data, const int *passed, size_t count);
/* Its counterpart. `passed` is filled only if exactly `count` came; any others are closed. */
ssize_t fd_receive(int fd, void *data, size_t size, int *passed, size_t count);

/* The one way to wait on behalf of a call: 1 if `fd` became ready for `events`, 0 once
 * clock_now_ms() reaches `until_ms`, and ECANCELED once `cancel_fd` is readable. Either descriptor
 * may be -1. */
#define NO_DEADLINE UINT64_MAX
int fd_await(int fd, short events, uint64_t until_ms, int cancel_fd, struct error *err);
/* The same with nothing to wait for. */
int fd_pause(uint64_t ms, int cancel_fd, struct error *err);

/* The two below allocate nothing, so they are safe in any child. */

/* Makes fds[i] descriptor i, open across exec, and closes all others. -1 leaves a gap. */
#define FD_ARRANGE_MAX 16
int fd_arrange(const int *fds, int count);
/* Closes every descriptor above 2 that is not listed. */
int fd_close_others(const int *keep, size_t count);

/* "/proc/self/fd/N" or "/proc/self/fd/N/name": a short path to something already open. */
struct fd_path {
    char text[32 + 256];
};
struct fd_path fd_path(int fd, const char *name);
