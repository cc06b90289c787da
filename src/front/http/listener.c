#include "front/http/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/strings.h"

static int listen_on(const struct addrinfo *where)
{
    const int on = 1;
    scoped_fd fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return fd_move(&fd);
}

int listener_open(const char *address, char **host, struct error *err)
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    scoped_free char *given = colon && colon > address
                                  ? xstrndup(address, (size_t)(colon - address))
                                  : xstrdup("127.0.0.1");
    size_t length = strlen(given);
    bool bracketed = *given == '[' && given[length - 1] == ']';
    if (!*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX ||
        (!bracketed && strpbrk(given, ":/")))
        return fail(err, EINVAL,
                    "'%.100s' is not an address and port; write it like 127.0.0.1:8080 or "
                    "[::1]:8080",
                    address);
    scoped_free char *name = bracketed ? xstrndup(given + 1, length - 2) : xstrdup(given);
    const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    int failed =
        getaddrinfo(text_equal(name, "localhost") ? "127.0.0.1" : name, port, &hints, &found);
    if (failed)
        return fail(err, EINVAL, "cannot listen on %.100s: %s", address, gai_strerror(failed));
    int fd = listen_on(found), code = errno;
    freeaddrinfo(found);
    if (fd < 0)
        return fail(err, code, "cannot listen on %.100s: %m; choose another address or port",
                    address);
    *host = take(given);
    return fd;
}

struct socket_name socket_name(int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } own = { .six = { 0 } };
    struct socket_name name = { 0 };
    char bare[INET6_ADDRSTRLEN] = "";
    if (getsockname(fd, &own.any, &(socklen_t){ sizeof own }) < 0)
        return name;
    name.port = ntohs(own.four.sin_port);
    if (own.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &own.four.sin_addr, name.host, sizeof name.host);
    else if (IN6_IS_ADDR_V4MAPPED(&own.six.sin6_addr))
        inet_ntop(AF_INET, &own.six.sin6_addr.s6_addr[12], name.host, sizeof name.host);
    else if (inet_ntop(AF_INET6, &own.six.sin6_addr, bare, sizeof bare))
        snprintf(name.host, sizeof name.host, "[%s]", bare);
    return name;
}
