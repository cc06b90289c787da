#include "keeper/sockets.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"

static struct sockaddr_un address_of(int dir_fd, const char *name)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%.100s", fd_path(dir_fd, name).text);
    return address;
}

int socket_listen(int dir_fd, const char *name)
{
    struct sockaddr_un address = address_of(dir_fd, name);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    unlinkat(dir_fd, name, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return -1;
    return fd_move(&fd);
}

int socket_connect(int dir_fd, const char *name)
{
    struct sockaddr_un address = address_of(dir_fd, name);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -1;
    return fd_move(&fd);
}

int packet_send(int fd, const struct buffer *message, int passed_fd)
{
    return fd_send(fd, (struct bytes){ message->data, message->length }, &passed_fd, 1) < 0 ? -1
                                                                                            : 0;
}

int packet_receive(int fd, struct buffer *storage, struct message *out, int *passed_fd)
{
    char *data = buffer_reserve(storage, PACKET_MAX);
    ssize_t got = fd_receive(fd, data, PACKET_MAX, passed_fd, passed_fd != NULL);
    if (got < 0)
        return -1;
    if (got > 0 && message_parse(data, (size_t)got, out) == got)
        return 0;
    errno = got ? EBADMSG : EPIPE;
    return -1;
}
