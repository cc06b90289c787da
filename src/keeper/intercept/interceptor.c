#include "keeper/intercept/interceptor.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/sockets.h"
#include "link/protocol.h"

#define START_MS (20 * SECOND_MS)

struct interceptor {
    struct loop *loop;
    int queue_fd, fd;
    struct egress_observer observer;
    struct watch *watch;
    struct buffer authority;
};

struct interceptor *interceptor_new(struct loop *loop, int queue_fd,
                                    struct egress_observer observer)
{
    struct interceptor *interceptor = xalloc(sizeof *interceptor);
    *interceptor = (struct interceptor){ loop, queue_fd, -1, observer };
    return interceptor;
}

static void pass_on_refusal(const struct interceptor *interceptor, const struct message *news)
{
    const char *host = message_text(news, FIELD_HOST), *why = message_text(news, FIELD_TEXT),
               *cause = message_text(news, FIELD_CAUSE);
    struct endpoint target = { .port = (uint16_t)message_number(news, FIELD_PORT) };
    if (!host || !why || !cause || !host_parse(bytes_of(host), &target.host))
        return;
    const struct ruling ruling =
        ruling_of(MIN(message_number(news, FIELD_VERDICT), VERDICT_COUNT), "%s", why);
    interceptor->observer.ruled(interceptor->observer.user, &target, &ruling, cause);
}

static void on_news(void *user, unsigned events)
{
    (void)events;
    struct interceptor *interceptor = user;
    scoped_buffer storage = { 0 };
    struct message news;
    while (packet_receive(interceptor->fd, &storage, &news, NULL) == 0)
        pass_on_refusal(interceptor, &news);
    if (errno == EAGAIN)
        return;
    /* Its key has gone with it, so the sandbox needs the next one's certificate. */
    watch_free(take(interceptor->watch));
    fd_drop(&interceptor->fd);
    interceptor->authority.length = 0;
    interceptor->observer.changed(interceptor->observer.user);
}

/* A request that is made while an earlier process is being cleared away is dropped. */
static bool start(struct interceptor *interceptor)
{
    scoped_buffer request = { 0 }, storage = { 0 };
    scoped_fd ours = -1, theirs = -1;
    struct message answer;
    message_begin(&request, NET_AUTHORITY);
    if (fd_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &ours, &theirs) < 0 ||
        packet_send(interceptor->queue_fd, &request, theirs) < 0)
        return false;
    fd_drop(&theirs);
    if (fd_wait(ours, POLLIN, START_MS) <= 0 || packet_receive(ours, &storage, &answer, NULL) < 0)
        return false;
    struct bytes authority = message_bytes(&answer, FIELD_AUTHORITY);
    buffer_append(&interceptor->authority, authority.data, authority.size);
    interceptor->fd = fd_move(&ours);
    interceptor->watch =
        watch_new(interceptor->loop, interceptor->fd, WATCH_READ, on_news, interceptor);
    return true;
}

struct bytes interceptor_authority(struct interceptor *interceptor)
{
    if (interceptor->fd < 0 && !start(interceptor))
        start(interceptor);
    return buffer_bytes(&interceptor->authority);
}

int interceptor_take(struct interceptor *interceptor, const struct network_policy *policy,
                     const struct endpoint *target, const char *cause, int server_fd)
{
    scoped_buffer request = { 0 };
    scoped_fd ours = -1, theirs = -1;
    message_begin(&request, NET_CONNECT);
    message_add_text(&request, FIELD_HOST, target->host.text);
    message_add_number(&request, FIELD_PORT, target->port);
    message_add_text(&request, FIELD_CAUSE, cause);
    message_add_number(&request, FIELD_DOWNLOAD_HOST,
                       strings_contain(&policy->download_hosts, target->host.text));
    if (fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0 ||
        fd_send(interceptor->fd, buffer_bytes(&request), (int[]){ theirs, server_fd }, 2) < 0)
        return -1;
    return fd_move(&ours);
}
