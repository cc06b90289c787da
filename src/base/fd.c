#include "base/fd.h"

#include <assert.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

int fd_write_all(int fd, const void *data, size_t size)
{
    const char *next = data;
    while (size) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, next, size));
        if (written < 0 && errno == EAGAIN && fd_wait(fd, POLLOUT, -1) > 0)
            continue;
        if (written < 0)
            return -1;
        next += written;
        size -= (size_t)written;
    }
    return 0;
}

ssize_t fd_read_all(int fd, void *data, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));
        if (got < 0)
            return -1;
        if (got == 0)
            break;
        done += (size_t)got;
    }
    return (ssize_t)done;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int fd_pipe(int *reader, int *writer)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return -1;
    *reader = fds[0];
    *writer = fds[1];
    return 0;
}

int fd_socket_pair(int type, int *one, int *other)
{
    int fds[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, fds) < 0)
        return -1;
    *one = fds[0];
    *other = fds[1];
    return 0;
}

int fd_wait(int fd, short events, int timeout_ms)
{
    struct pollfd entry = { .fd = fd, .events = events };
    return (int)TEMP_FAILURE_RETRY(poll(&entry, 1, timeout_ms));
}

bool fd_is_readable(int fd)
{
    return fd >= 0 && fd_wait(fd, POLLIN, 0) > 0;
}

int fd_arrange(const int *fds, int count)
{
    /* Move everything out of the way first: a source may sit on another's target. */
    int parked[FD_ARRANGE_MAX];
    assert(count <= FD_ARRANGE_MAX);
    for (int i = 0; i < count; i++) {
        parked[i] = fds[i] >= 0 && fds[i] < count ? fcntl(fds[i], F_DUPFD, count) : fds[i];
        if (fds[i] >= 0 && parked[i] < 0)
            return -1;
    }
    for (int i = 0; i < count; i++) {
        if (parked[i] < 0)
            close(i);
        else if (dup2(parked[i], i) < 0)
            return -1;
    }
    return close_range((unsigned)count, ~0U, 0);
}

int fd_close_others(const int *keep, size_t count)
{
    for (unsigned from = 3;;) {
        unsigned kept = ~0U;
        for (size_t i = 0; i < count; i++)
            if (keep[i] >= (int)from)
                kept = MIN(kept, (unsigned)keep[i]);
        if (kept > from && close_range(from, kept - 1, 0) < 0)
            return -1;
        if (kept == ~0U)
            return 0;
        from = kept + 1;
    }
}

struct fd_path fd_path(int fd, const char *name)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d%s%s", fd, name ? "/" : "",
             name ? name : "");
    return path;
}
