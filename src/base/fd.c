#include "base/fd.h"

#include <assert.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/clock.h"

#define PASSED_MAX 2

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

void fd_allow_many(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(PASSED_MAX * sizeof(int))];
};

ssize_t fd_send(int fd, struct bytes data, const int *passed, size_t count)
{
    union rights rights = { .space = { 0 } };
    struct iovec body = { (void *)data.data, data.size };
    struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };
    assert(count <= PASSED_MAX);
    if (count && passed[0] >= 0) {
        rights.header = (struct cmsghdr){ CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
        memcpy(CMSG_DATA(&rights.header), passed, count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));
}

ssize_t fd_receive(int fd, void *data, size_t size, int *passed, size_t count)
{
    union rights rights = { .space = { 0 } };
    int came[PASSED_MAX];
    struct iovec body = { data, size };
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights
    };
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    if (got < 0 || rights.header.cmsg_type != SCM_RIGHTS)
        return got;
    size_t number = MIN((rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int), PASSED_MAX);
    memcpy(came, CMSG_DATA(&rights.header), number * sizeof(int));
    for (size_t i = 0; i < number; i++)
        if (number == count)
            passed[i] = came[i];
        else
            close(came[i]);
    return got;
}

int fd_await(int fd, short events, uint64_t until_ms, int cancel_fd, struct error *err)
{
    struct pollfd fds[] = { { fd, events }, { cancel_fd, POLLIN } };
    for (;;) {
        uint64_t left_ms = until_ms - MIN(until_ms, clock_now_ms());
        if (poll(fds, COUNT_OF(fds), (int)MIN(left_ms, INT_MAX)) < 0 && errno != EINTR)
            return fail(err, errno, "cannot wait: %m");
        if (fds[1].revents)
            return fail_cancelled(err);
        if (fds[0].revents || clock_now_ms() >= until_ms)
            return fds[0].revents != 0;
    }
}

int fd_pause(uint64_t ms, int cancel_fd, struct error *err)
{
    return fd_await(-1, 0, clock_now_ms() + ms, cancel_fd, err);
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
