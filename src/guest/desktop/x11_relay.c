/* A program whose connection started the display is connected to the guest's socket, not to Xvnc,
 * and a connection cannot be moved. So a process passes its bytes and descriptors on. */
#include "guest/desktop/parts.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/fd.h"

#define HELLO_PATIENCE_MS 2000
#define PASSED_FDS_MAX 253 /* The kernel's limit for one message. */

static void close_passed(struct msghdr *message)
{
    const struct cmsghdr *passed = CMSG_FIRSTHDR(message);
    for (size_t at = 0; passed && CMSG_LEN(at) < passed->cmsg_len; at += sizeof(int)) {
        int fd;
        memcpy(&fd, CMSG_DATA(passed) + at, sizeof fd);
        close(fd);
    }
}

static bool pass_on(int from, int to)
{
    static char block[256 * KIB];
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(PASSED_FDS_MAX * sizeof(int))];
    } control;
    struct iovec data = { block, sizeof block };
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    ssize_t got = recvmsg(from, &message, 0);
    if (got <= 0)
        return false;
    data.iov_len = (size_t)got;
    ssize_t sent = sendmsg(to, &message, MSG_NOSIGNAL);
    close_passed(&message);
    return sent >= 0 && fd_write_all(to, block + sent, (size_t)(got - sent)) == 0;
}

/* Blocking writes cannot deadlock: the server never waits to write, and libxcb reads as it writes.
 */
static _Noreturn void run_usher(int client, pid_t guest)
{
    prctl(PR_SET_NAME, USHER_NAME);
    int server = fd_close_others(&client, 1) < 0 ? -1 : socket_dial(X_SOCKET, 0, guest);
    struct pollfd ends[] = { { client, POLLIN }, { server, POLLIN } };
    while (server >= 0 && (poll(ends, COUNT_OF(ends), -1) >= 0 || errno == EINTR))
        if ((ends[0].revents && !pass_on(client, server)) ||
            (ends[1].revents && !pass_on(server, client)))
            break;
    _exit(0);
}

void usher_admit_all(int listener)
{
    pid_t guest = getppid();
    /* From here on a new client is refused, and tries the file. None is lost in between. */
    shutdown(listener, SHUT_RD);
    for (int client; (client = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(client))
        if (fork() == 0)
            run_usher(client, guest);
}

/* X libraries print the reason on the program's stderr. */
static void refuse(int client, const char *reason)
{
    uint8_t hello[1024], reply[8 + 256] = { 0 };
    if (fd_wait(client, POLLIN, HELLO_PATIENCE_MS) <= 0 || read(client, hello, sizeof hello) <= 0)
        return;
    size_t length = strnlen(reason, UINT8_MAX), words = howmany(length, 4);
    size_t low_byte = hello[0] == 'l' ? 0 : 1;
    reply[1] = (uint8_t)length;
    reply[2 + low_byte] = 11;
    reply[6 + low_byte] = (uint8_t)words;
    memcpy(reply + 8, reason, length);
    fd_write_all(client, reply, 8 + words * 4);
}

void usher_refuse_all(int listener, const char *reason)
{
    for (int client; (client = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(client))
        refuse(client, reason);
}
