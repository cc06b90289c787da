/* Accepts workloads' connections and gives each a channel to the keeper. */
#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "base/clock.h"
#include "base/fd.h"
#include "guest/net/dns.h"
#include "guest/net/parts.h"
#include "link/relay.h"

#define DNS_PORT 53
#define PACKET_BYTES 4096
#define QUERIES_MAX 256
#define QUERY_MS (10 * SECOND_MS)
/* More than the keeper serves, so that it is the keeper that refuses, and says so. */
#define CONNECTIONS_MAX (2 * NET_CONNECTIONS_MAX)

/* The resolver that every image's resolv.conf names. It asks the keeper whether a name is allowed
 * and makes an address up. Only in network nat does a query go anywhere. */

struct name {
    char *text;
    uint32_t address;
};

struct query {
    struct net *net;
    struct sockaddr_in client;
    struct dns_question question;
    struct timer *timer;
    struct channel *channel; /* To the keeper, or: */
    int fd;                  /* to the NAT's resolver. */
    struct watch *watch;
};

/* The name that was given this address, or NULL. */
static const char *stub_name_at(const struct net *net, uint32_t address)
{
    for (size_t i = 0; i < MIN(net->name_count, NAMES_MAX); i++)
        if (net->names[i].address == address)
            return net->names[i].text;
    return NULL;
}

/* A forgotten name's address rests for a long time before another gets it. */
static uint32_t address_for(struct net *net, const char *text)
{
    for (size_t i = 0; i < MIN(net->name_count, NAMES_MAX); i++)
        if (text_equal(net->names[i].text, text))
            return net->names[i].address;
    if (!net->names)
        net->names = xalloc(NAMES_MAX * sizeof *net->names);
    struct name *name = &net->names[net->name_count % NAMES_MAX];
    free(name->text);
    *name = (struct name){ xstrdup(text),
                           FIRST_NAME_ADDRESS + (uint32_t)(net->name_count++ % NAME_ADDRESSES) };
    return name->address;
}

static void finish(struct query *query, const void *reply, size_t size)
{
    sendto(query->net->stub_fd, reply, size, 0, (struct sockaddr *)&query->client,
           sizeof query->client);
    channel_close(query->channel);
    watch_free(query->watch);
    fd_drop(&query->fd);
    timer_free(query->timer);
    query->net->queries--;
    free(query);
}

static void answer(struct query *query, enum dns_code code)
{
    const struct dns_question *question = &query->question;
    scoped_buffer reply = { 0 };
    bool has_address = code == DNS_OK && question->type == DNS_TYPE_A;
    dns_write_reply(question, code, has_address ? address_for(query->net, question->name) : 0,
                    &reply);
    finish(query, reply.data, reply.length);
}

static void on_timeout(void *user)
{
    answer(user, DNS_FAILURE);
}

static void on_verdict(void *user)
{
    struct query *query = user;
    struct message reply;
    int received = channel_receive(query->channel, KIB, &reply);
    if (received || channel_ended(query->channel))
        answer(query, received > 0 && reply.type == MESSAGE_OK ? DNS_OK : DNS_NO_SUCH_NAME);
}

static void tunnel_listen(struct net *net);

static bool ask_keeper(struct query *query)
{
    scoped_buffer request = { 0 };
    if (!(query->channel = channel_open(query->net->guest->link)))
        return false;
    query->net->activity++;
    tunnel_listen(query->net);
    message_begin(&request, NET_LOOKUP);
    message_add_text(&request, FIELD_HOST, query->question.name);
    message_add_text(&request, FIELD_CAUSE, socket_find_cause(query->net, &query->client, NULL));
    channel_bind(query->channel, on_verdict, query);
    channel_send(query->channel, &request);
    return true;
}

static void on_resolver_reply(void *user, unsigned events)
{
    (void)events;
    struct query *query = user;
    char packet[PACKET_BYTES];
    ssize_t got = recv(query->fd, packet, sizeof packet, 0);
    if (got > 0)
        finish(query, packet, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        answer(query, DNS_FAILURE);
}

static bool ask_resolver(struct query *query, struct bytes packet)
{
    struct sockaddr_in resolver = ipv4_endpoint(ntohl(inet_addr(NET_NAT_RESOLVER)), DNS_PORT);
    query->fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (query->fd < 0 || connect(query->fd, (struct sockaddr *)&resolver, sizeof resolver) < 0 ||
        send(query->fd, packet.data, packet.size, 0) < 0)
        return false;
    query->watch =
        watch_new(query->net->guest->loop, query->fd, WATCH_READ, on_resolver_reply, query);
    return true;
}

static bool is_reverse(const char *name)
{
    const char *last = strrchr(name, '.');
    return last && text_equal(last, ".arpa");
}

static void on_packet(void *user, unsigned events)
{
    (void)events;
    struct net *net = user;
    char storage[PACKET_BYTES];
    struct query asked = { .net = net, .fd = -1 };
    ssize_t got = recvfrom(net->stub_fd, storage, sizeof storage, 0,
                           (struct sockaddr *)&asked.client, &(socklen_t){ sizeof asked.client });
    struct bytes packet = { storage, (size_t)MAX(got, 0) };
    if (net->queries == QUERIES_MAX || !dns_parse(packet, &asked.question))
        return;
    struct query *query = xalloc(sizeof *query);
    *query = asked;
    query->timer = timer_new(net->guest->loop, on_timeout, query);
    timer_start(query->timer, QUERY_MS);
    net->queries++;
    if (!net->nat && is_reverse(query->question.name))
        answer(query, DNS_NO_SUCH_NAME);
    else if (!(net->nat ? ask_resolver(query, packet) : ask_keeper(query)))
        answer(query, DNS_FAILURE);
}

void stub_open(struct net *net)
{
    struct sockaddr_in address = ipv4_endpoint(ntohl(inet_addr(NET_STUB_ADDRESS)), DNS_PORT);
    net->stub_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* So that a workload's own DNS server can still have port 53 on every other address. */
    setsockopt(net->stub_fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (bind(net->stub_fd, (struct sockaddr *)&address, sizeof address) < 0)
        fd_drop(&net->stub_fd);
    else
        watch_new(net->guest->loop, net->stub_fd, WATCH_READ, on_packet, net);
}

struct listener {
    LIST_ENTRY(listener) entry;
    struct net *net;
    unsigned port; /* 0 for the proxy. */
    int fd;        /* -1 while a workload has the port. */
    struct watch *watch;
    bool wanted;
};

static void on_relay_done(void *user, struct relay_totals totals)
{
    (void)totals;
    ((struct net *)user)->connections--;
}

static void describe(const struct listener *listener, const struct sockaddr_in *client,
                     const struct sockaddr_in *server, struct buffer *request)
{
    char literal[INET_ADDRSTRLEN];
    const char *name = stub_name_at(listener->net, ntohl(server->sin_addr.s_addr));
    message_begin(request, NET_CONNECT);
    message_add_text(request, FIELD_JOB, socket_find_job(listener->net, client, server));
    if (!name) /* A name that is refused is refused when it is looked up. */
        message_add_text(request, FIELD_CAUSE, socket_find_cause(listener->net, client, server));
    message_add_number(request, FIELD_BY_PROXY, !listener->port);
    message_add_number(request, FIELD_PORT, listener->port);
    message_add_text(request, FIELD_HOST,
                     name ? name : inet_ntop(AF_INET, &server->sin_addr, literal, sizeof literal));
}

static void on_connection(void *user, unsigned events)
{
    (void)events;
    const struct listener *listener = user;
    struct net *net = listener->net;
    struct sockaddr_in client = { 0 }, server = { 0 };
    struct channel *channel;
    scoped_buffer request = { 0 };
    scoped_fd fd = accept4(listener->fd, (struct sockaddr *)&client, &(socklen_t){ sizeof client },
                           SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&server, &(socklen_t){ sizeof server }) < 0 ||
        net->connections == CONNECTIONS_MAX || !(channel = channel_open(net->guest->link)))
        return;
    net->activity++;
    net->connections++;
    describe(listener, &client, &server, &request);
    channel_send(channel, &request);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    relay_new(channel, fd_move(&fd), (struct relay_options){ true, on_relay_done, net });
}

static void try_to_listen(struct listener *listener)
{
    struct sockaddr_in address =
        listener->port ? ipv4_endpoint(INADDR_ANY, listener->port)
                       : ipv4_endpoint(ntohl(inet_addr(NET_STUB_ADDRESS)), NET_PROXY_PORT);
    scoped_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return;
    listener->fd = fd_move(&fd);
    listener->watch =
        watch_new(listener->net->guest->loop, listener->fd, WATCH_READ, on_connection, listener);
}

/* Tries again for the ports that a workload had. */
static void tunnel_listen(struct net *net)
{
    struct listener *listener;
    LIST_FOREACH (listener, &net->listeners, entry)
        if (listener->fd < 0)
            try_to_listen(listener);
}

static struct listener *find_listener(const struct net *net, unsigned port)
{
    struct listener *listener = LIST_FIRST(&net->listeners);
    while (listener && listener->port != port)
        listener = LIST_NEXT(listener, entry);
    return listener;
}

bool tunnel_holds_port(const struct net *net, unsigned port)
{
    const struct listener *listener = find_listener(net, port);
    return listener && listener->fd >= 0;
}

static void want_port(struct net *net, unsigned port)
{
    struct listener *listener = find_listener(net, port);
    if (!listener) {
        listener = xalloc(sizeof *listener);
        *listener = (struct listener){ .net = net, .port = port, .fd = -1 };
        LIST_INSERT_HEAD(&net->listeners, listener, entry);
    }
    listener->wanted = true;
}

void tunnel_set_ports(struct net *net, const struct strings *ports)
{
    if (ports->count)
        want_port(net, 0); /* First, and so last to be opened: a granted port 3128 comes before. */
    for (size_t i = 0; i < ports->count; i++)
        want_port(net, (unsigned)strtoul(ports->items[i], NULL, 10));
    for (struct listener *next, *listener = LIST_FIRST(&net->listeners); listener;
         listener = next) {
        next = LIST_NEXT(listener, entry);
        if (listener->wanted) {
            listener->wanted = false;
            continue;
        }
        LIST_REMOVE(listener, entry);
        watch_free(listener->watch);
        fd_drop(&listener->fd);
        free(listener);
    }
    tunnel_listen(net);
}
