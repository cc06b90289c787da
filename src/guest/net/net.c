#include "guest/net/net.h"

#include <linux/rtnetlink.h>
#include <netinet/tcp.h>

#include "base/fd.h"
#include "guest/keepers.h"
#include "guest/net/parts.h"
#include "guest/net/trust.h"
#include "link/relay.h"

#define LOOPBACK_INDEX 1

/* What `ip address add OWN/32 dev lo` and `ip route add local default dev lo` do. */

struct attribute {
    struct rtattr header;
    uint32_t value;
};

static struct attribute attribute(unsigned short type, uint32_t value)
{
    return (struct attribute){ { sizeof(struct attribute), type }, value };
}

/* The kernel has answered by the time that send() returns. */
static int ask_kernel(struct nlmsghdr *request, size_t size, bool adding)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;
    request->nlmsg_len = (uint32_t)size;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | (adding ? NLM_F_CREATE | NLM_F_REPLACE : 0);
    scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    if (fd < 0 || send(fd, request, size, 0) < 0 || recv(fd, &reply, sizeof reply, 0) < 0)
        return -1;
    errno = -reply.result.error;
    return errno ? -1 : 0;
}

/* With only 127.0.0.1, getaddrinfo() may decide that there is no IPv4 and ask nobody. */
static int switch_address(bool on)
{
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg address;
        struct attribute local;
    } request = {
        { .nlmsg_type = on ? RTM_NEWADDR : RTM_DELADDR },
        { .ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = LOOPBACK_INDEX },
        attribute(IFA_LOCAL, htonl(OWN_ADDRESS)),
    };
    return ask_kernel(&request.header, sizeof request, on);
}

static int switch_route(bool on)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct attribute device, source;
    } request = {
        { .nlmsg_type = on ? RTM_NEWROUTE : RTM_DELROUTE },
        { .rtm_family = AF_INET,
          .rtm_table = RT_TABLE_LOCAL,
          .rtm_protocol = RTPROT_STATIC,
          .rtm_scope = RT_SCOPE_HOST,
          .rtm_type = RTN_LOCAL },
        attribute(RTA_OIF, LOOPBACK_INDEX),
        attribute(RTA_PREFSRC, htonl(OWN_ADDRESS)),
    };
    return ask_kernel(&request.header, sizeof request, on);
}

/* Makes every address local, or undoes that. */
static int route_switch(bool on, struct error *err)
{
    if (on ? switch_address(true) < 0 || switch_route(true) < 0
           : switch_route(false) < 0 || switch_address(false) < 0)
        return fail(err, errno, "cannot change the sandbox's routes: %m");
    return 0;
}

/* Connections to a published port. A server may listen on either loopback address. */

struct visit {
    struct channel *channel;
    unsigned port;
    int fd;
    struct watch *watch;
    bool tried_v4, tried_v6;
};

static void visit_free(struct visit *visit)
{
    watch_free(visit->watch);
    fd_drop(&visit->fd);
    channel_close(visit->channel);
    free(visit);
}

static void try_next(struct visit *visit);

static void on_connected(void *user, unsigned events)
{
    (void)events;
    struct visit *visit = user;
    int error = 0;
    getsockopt(visit->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    watch_free(take(visit->watch));
    if (error) {
        try_next(visit);
        return;
    }
    setsockopt(visit->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    relay_new(take(visit->channel), fd_move(&visit->fd),
              (struct relay_options){ .half_close = true });
    visit_free(visit);
}

static bool start_connecting(struct visit *visit, const void *address, socklen_t size)
{
    fd_replace(&visit->fd, socket(((const struct sockaddr *)address)->sa_family,
                                  SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (visit->fd < 0 || (connect(visit->fd, address, size) < 0 && errno != EINPROGRESS))
        return false;
    visit->watch = watch_new(link_loop(channel_link(visit->channel)), visit->fd, WATCH_WRITE,
                             on_connected, visit);
    return true;
}

static void try_next(struct visit *visit)
{
    struct sockaddr_in v4 = ipv4_endpoint(INADDR_LOOPBACK, visit->port);
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6,
                               .sin6_port = v4.sin_port,
                               .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    bool first = !visit->tried_v4;
    visit->tried_v4 = true;
    if (first && start_connecting(visit, &v4, sizeof v4))
        return;
    first = !visit->tried_v6;
    visit->tried_v6 = true;
    if (!first || !start_connecting(visit, &v6, sizeof v6))
        visit_free(visit);
}

/* Joins a channel to a port of the sandbox. Takes the channel. */
static void inbound_open(struct net *net, struct channel *channel, unsigned port)
{
    struct visit *visit = xalloc(sizeof *visit);
    /* The tunnel's own listener must not be what a visitor reaches. */
    *visit = (struct visit){ channel, port, -1, .tried_v4 = tunnel_holds_port(net, port) };
    try_next(visit);
}

struct net *net_new(struct guest *guest)
{
    struct net *net = xalloc(sizeof *net);
    net->guest = guest;
    stub_open(net);
    return net;
}

int net_configure(struct net *net, const struct message *config, struct error *err)
{
    scoped_strings ports = { 0 };
    bool tunnel = message_number(config, FIELD_TUNNEL);
    net->nat = message_number(config, FIELD_NAT);
    if ((tunnel || net->nat) && net->stub_fd < 0)
        return fail(err, ENOTSUP, "the sandbox's resolver cannot listen on " NET_STUB_ADDRESS);
    if (tunnel != net->tunnel && route_switch(tunnel, err) < 0)
        return error_result(err);
    net->tunnel = tunnel;
    net->serial = message_number(config, FIELD_SERIAL);
    strings_fini(&net->granted_jobs);
    message_list(config, FIELD_GRANT, &net->granted_jobs);
    message_list(config, FIELD_PORT, &ports);
    tunnel_set_ports(net, &ports);
    trust_configure(config);
    return 0;
}

int net_request(struct guest *guest, struct channel *channel, const struct message *request,
                struct error *err)
{
    struct net *net = guest->net;
    if (request->type == NET_INBOUND) {
        inbound_open(net, channel, (uint16_t)message_number(request, FIELD_PORT));
        return 0;
    }
    scoped_buffer reply = { 0 };
    message_begin(&reply, MESSAGE_OK);
    if (request->type == NET_IS_LISTENING) {
        message_add_number(&reply, FIELD_AWAITED,
                           net_is_listening(net, (uint16_t)message_number(request, FIELD_PORT)));
        channel_send(channel, &reply);
        channel_close(channel);
        return 0;
    }
    if (request->type != NET_CONFIGURE)
        return fail(err, ENOTSUP, "this sandbox's guest lacks request %u; restart it",
                    request->type);
    /* Each comes on a channel of its own, so an older one may be overtaken. */
    uint64_t serial = message_number(request, FIELD_SERIAL);
    bool is_news = serial > net->serial || net->configured_by != channel_link(channel);
    if (message_number(request, FIELD_ALONE))
        keepers_dismiss_others(guest, channel_link(channel));
    if (is_news && net_configure(net, request, err) < 0)
        return error_result(err);
    net->configured_by = channel_link(channel);
    channel_send(channel, &reply);
    channel_close(channel);
    return 0;
}

uint64_t net_activity(const struct net *net)
{
    return net->activity;
}
