/* A browser sends a host's cookies to every port of that host. So each sandbox listens on a random
 * address of its own in 127/8, and not on 127.0.0.1.
 *
 * WSL forwards only 127.0.0.1 to Windows, where the browser is. There the sandbox has a random name
 * under .localhost instead, and a request for any other name is refused, since a page could send
 * the browser to the same port of 127.0.0.1. */
#include "keeper/published.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/strings.h"
#include "keeper/socket_owner.h"
#include "link/protocol_net.h"
#include "link/relay.h"

#define WSL_FOLDER "/run/WSL" /* Its init makes this, whatever the kernel is called. */
#define HEAD_PEEK_MAX (16 * KIB)

struct door {
    struct published *published;
    int fd;
    struct watch *watch;
    uint16_t port, host_port;
};

struct published {
    struct link *link;
    void (*visited)(void *user);
    void *user;
    struct door doors[NET_PUBLISHED_MAX];
    size_t door_count, visitors;
    bool wsl;
    struct in_addr address;
    char *host;
};

/* Outside 127.0/16, where the host's own services are, and never ending in 0 or 255. */
static struct in_addr random_loopback(void)
{
    uint8_t parts[3];
    uint32_t address = IN_LOOPBACKNET;
    random_bytes(parts, sizeof parts);
    for (size_t i = 0; i < sizeof parts; i++)
        address = address << 8 | (1U + parts[i] % 254);
    return (struct in_addr){ htonl(address) };
}

struct published *published_new(struct link *link, void (*visited)(void *user), void *user)
{
    struct published *published = xalloc(sizeof *published);
    struct stat st;
    *published = (struct published){ link, visited, user, .wsl = stat(WSL_FOLDER, &st) == 0 };
    if (published->wsl) {
        scoped_free char *label = random_name("cubby-", 10);
        published->address.s_addr = htonl(INADDR_LOOPBACK);
        published->host = xformat("%s.localhost", label);
    } else {
        char text[INET_ADDRSTRLEN];
        published->address = random_loopback();
        published->host = xstrdup(inet_ntop(AF_INET, &published->address, text, sizeof text));
    }
    return published;
}

const char *published_host(const struct published *published)
{
    return published->host;
}

/* At the limit, newcomers wait in the kernel's queue. */
static void count_visitors(struct published *published, size_t visitors)
{
    published->visitors = visitors;
    for (size_t i = 0; i < published->door_count; i++)
        watch_set(published->doors[i].watch, visitors < NET_INBOUND_MAX ? WATCH_READ : 0);
}

static void on_relay_done(void *user, struct relay_totals totals)
{
    (void)totals;
    struct published *published = user;
    count_visitors(published, published->visitors - 1);
}

static bool is_own_process(const struct door *door, const struct sockaddr_in *peer)
{
    const struct sockaddr_in ours = { AF_INET, htons(door->host_port), door->published->address };
    uid_t owner;
    int result = socket_owner(peer, &ours, &owner);
    /* Windows connects through a relay that is root's or, with mirrored networking, from no socket
     * of this kernel. */
    if (door->published->wsl && (result == -ENOENT || (result == 0 && owner == 0)))
        return true;
    return result == 0 && owner == geteuid();
}

/* A browser keeps a connection to one host and writes a head at once, so the first bytes decide.
 * What does not start like HTTP has no cookies, and passes. */
static bool names_own_host(void *user, int fd)
{
    const struct published *published = user;
    char head[HEAD_PEEK_MAX + 1] = "";
    if (recv(fd, head, HEAD_PEEK_MAX, MSG_PEEK) < 0)
        return false;
    size_t method = strspn(head, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (!method || !text_starts(head + method, " /"))
        return true;
    scoped_free char *expected = xformat("\r\nHost: %s:", published->host);
    const char *field = strcasestr(head, "\r\nHost:");
    if (field && strncasecmp(field, expected, strlen(expected)) == 0)
        return true;
    static const char refusal[] = "HTTP/1.1 421 Misdirected Request\r\nConnection: close\r\n\r\n"
                                  "cubby: use the host name in the URL of sandbox_publish\n";
    recv(fd, head, HEAD_PEEK_MAX, 0); /* Closing with input unread would reset the connection. */
    send(fd, refusal, sizeof refusal - 1, MSG_NOSIGNAL);
    return false;
}

static void on_visitor(void *user, unsigned events)
{
    (void)events;
    const struct door *door = user;
    struct published *published = door->published;
    struct sockaddr_in peer = { 0 };
    scoped_fd fd = accept4(door->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof peer },
                           SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return;
    if (!is_own_process(door, &peer)) {
        /* A reset, so that the client reports an error and not an empty answer. */
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
        return;
    }
    struct channel *channel = channel_open(published->link);
    if (!channel)
        return;
    scoped_buffer request = { 0 };
    message_begin(&request, NET_INBOUND);
    message_add_number(&request, FIELD_PORT, door->port);
    channel_send(channel, &request);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    relay_new(channel, fd_move(&fd),
              (struct relay_options){ true, on_relay_done, published,
                                      .admit = published->wsl ? names_own_host : NULL });
    count_visitors(published, published->visitors + 1);
    published->visited(published->user);
}

int published_add(struct published *published, uint16_t port, struct error *err)
{
    for (size_t i = 0; i < published->door_count; i++)
        if (published->doors[i].port == port)
            return published->doors[i].host_port;
    if (published->door_count == NET_PUBLISHED_MAX)
        return fail(err, EAGAIN, "%d ports are already published; a restart withdraws them all",
                    NET_PUBLISHED_MAX);
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = published->address };
    scoped_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address }) < 0)
        return fail(err, errno, "cannot listen on the host's loopback: %m");
    uid_t owner;
    int result = socket_owner(&address, &(struct sockaddr_in){ 0 }, &owner);
    if (result < 0)
        return fail(err, ENOTSUP,
                    "the host's kernel does not tell who connects to a port (%s), so other users "
                    "could not be kept out; the operator can try `modprobe tcp_diag`",
                    strerror(-result));
    struct door *door = &published->doors[published->door_count++];
    *door = (struct door){ published, fd_move(&fd), NULL, port, ntohs(address.sin_port) };
    door->watch = watch_new(link_loop(published->link), door->fd, 0, on_visitor, door);
    count_visitors(published, published->visitors);
    return door->host_port;
}
