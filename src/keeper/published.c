/* A browser sends a host's cookies to every port of that host. So each sandbox listens on a random
 * address of its own in 127/8, and not on 127.0.0.1.
 *
 * WSL forwards only 127.0.0.1 to Windows, where the browser is. There the sandbox has a random name
 * under .localhost instead, and a request for any other name is refused, since a page could send
 * the browser to the same port of 127.0.0.1. */
#include "keeper/published.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/strings.h"
#include "link/protocol.h"
#include "link/relay.h"

#define LOOPBACK_INDEX 1

#define HEAD_PEEK_MAX (16 * KIB)

/* The socket with these two ends; with a zeroed `remote`, the listener. Returns a negative errno if
 * that cannot be told, as when its process has already closed it. */
static int socket_owner(const struct sockaddr_in *local, const struct sockaddr_in *remote,
                        uid_t *owner)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = { { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
                  { .sdiag_family = AF_INET, /* This also finds a dual-stack socket. */
                    .sdiag_protocol = IPPROTO_TCP,
                    .id = { .idiag_sport = local->sin_port,
                            .idiag_dport = remote->sin_port,
                            .idiag_src = { local->sin_addr.s_addr },
                            .idiag_dst = { remote->sin_addr.s_addr },
                            .idiag_if = LOOPBACK_INDEX,
                            .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } } };
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg found;
            struct nlmsgerr refusal;
        };
    } reply = { 0 };
    /* The kernel has answered by the time that send() returns. */
    scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0 ||
        recv(fd, &reply, sizeof reply, 0) < 0)
        return -errno;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return reply.refusal.error < 0 ? reply.refusal.error : -EPROTO;
    /* With no such connection, the kernel offers whoever listens on that port. And it gives a
     * socket that its process has closed to root, though with no inode. */
    if (reply.found.id.idiag_dport != remote->sin_port ||
        (!reply.found.idiag_uid && !reply.found.idiag_inode))
        return -ENOENT;
    *owner = reply.found.idiag_uid;
    return 0;
}

struct port_listener {
    struct published *published;
    int fd;
    struct watch *watch;
    uint16_t port;
    struct sockaddr_in address;
    bool as_is;
};

struct visit {
    LIST_ENTRY(visit) entry;
    struct port_listener *listener;
    struct relay *relay;
};

struct published {
    struct link *link;
    void (*visited)(void *user);
    void *user;
    struct port_listener port_listeners[NET_PUBLISHED_MAX];
    size_t port_listener_count, visitors; /* A closed listener keeps its place, with port 0. */
    LIST_HEAD(, visit) visits;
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
    for (size_t i = 0; i < published->port_listener_count; i++)
        if (published->port_listeners[i].watch)
            watch_set(published->port_listeners[i].watch,
                      visitors < NET_INBOUND_MAX ? WATCH_READ : 0);
}

static void on_relay_done(void *user, struct relay_totals totals)
{
    (void)totals;
    struct visit *visit = user;
    struct published *published = visit->listener->published;
    LIST_REMOVE(visit, entry);
    free(visit);
    count_visitors(published, published->visitors - 1);
}

bool published_admits(int fd, bool wsl)
{
    struct sockaddr_in own = { 0 }, peer = { 0 };
    uid_t owner = (uid_t)-1;
    if (getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own }) < 0 ||
        getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof peer }) < 0)
        return false;
    int result = socket_owner(&peer, &own, &owner);
    /* Windows connects through a relay that is root's or, with mirrored networking, from no socket
     * of this kernel. */
    if (wsl && (result == -ENOENT || (result == 0 && owner == 0)))
        return true;
    return result == 0 && owner == geteuid();
}

/* A browser keeps a connection to one host and writes a head at once, so the first bytes decide.
 * What does not start like HTTP has no cookies, and passes. */
static bool names_own_host(void *user, int fd)
{
    const struct published *published = ((struct visit *)user)->listener->published;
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
    struct port_listener *listener = user;
    struct published *published = listener->published;
    scoped_fd fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return;
    if (!published_admits(fd, published->wsl)) {
        /* A reset, so that the client reports an error and not an empty answer. */
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
        return;
    }
    struct channel *channel = channel_open(published->link);
    if (!channel)
        return;
    scoped_buffer request = { 0 };
    message_begin(&request, NET_INBOUND);
    message_add_number(&request, FIELD_PORT, listener->port);
    channel_send(channel, &request);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    struct visit *visit = xalloc(sizeof *visit);
    visit->listener = listener;
    LIST_INSERT_HEAD(&published->visits, visit, entry);
    visit->relay =
        relay_new(channel, fd_move(&fd),
                  (struct relay_options){
                      true, on_relay_done, visit,
                      .admit = published->wsl && !listener->as_is ? names_own_host : NULL });
    count_visitors(published, published->visitors + 1);
    published->visited(published->user);
}

static struct port_listener *find(struct published *published, uint16_t port)
{
    for (size_t i = 0; i < published->port_listener_count; i++)
        if (published->port_listeners[i].port == port)
            return &published->port_listeners[i];
    return NULL;
}

void published_remove(struct published *published, uint16_t port)
{
    struct port_listener *listener = published && port ? find(published, port) : NULL;
    if (!listener)
        return;
    watch_free(take(listener->watch));
    fd_drop(&listener->fd);
    listener->port = 0;
    for (struct visit *next, *visit = LIST_FIRST(&published->visits); visit; visit = next) {
        next = LIST_NEXT(visit, entry);
        if (visit->listener == listener)
            on_relay_done(visit, relay_cut(visit->relay));
    }
}

void published_report(const struct published *published, struct buffer *message)
{
    for (size_t i = 0; published && i < published->port_listener_count; i++) {
        const struct port_listener *listener = &published->port_listeners[i];
        scoped_free char *text =
            xformat("%u=%s:%u", listener->port, listener->as_is ? "127.0.0.1" : published->host,
                    ntohs(listener->address.sin_port));
        if (listener->port)
            message_add_text(message, FIELD_OPEN_PORT, text);
    }
}

int published_add(struct published *published, uint16_t port, bool as_is, struct error *err)
{
    struct port_listener *listener = find(published, port);
    if (listener)
        return ntohs(listener->address.sin_port);
    listener = find(published, 0);
    if (!listener && published->port_listener_count == NET_PUBLISHED_MAX)
        return fail(err, EAGAIN, "%d ports are already published; a restart withdraws them all",
                    NET_PUBLISHED_MAX);
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = published->address };
    scoped_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_TCP);
    if (as_is) {
        address = (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    }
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
    listener = listener ? listener : &published->port_listeners[published->port_listener_count++];
    *listener = (struct port_listener){ published, fd_move(&fd), NULL, port, address, as_is };
    listener->watch = watch_new(link_loop(published->link), listener->fd, 0, on_visitor, listener);
    count_visitors(published, published->visitors);
    return ntohs(address.sin_port);
}
