/* cubby-egress: looks up and connects to the hosts that the worker asks for, and hands the sockets
 * back (keeper/egress/client.h). It reads no byte that a workload sent, and can open no file. */
#include "base/capability.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "keeper/egress/tool/dial.h"
#include "keeper/sockets.h"
#include "link/protocol.h"

struct server {
    struct loop *loop;
    struct resolver *resolver;
};

struct request {
    int fd;
    struct watch *cancel;
    struct dial *dial;
};

static void on_cancel(void *user, unsigned events)
{
    (void)events;
    struct request *request = user;
    dial_cancel(request->dial);
    watch_free(request->cancel);
    close(request->fd);
    free(request);
}

static void on_dialled(void *user, const struct dial_result *result)
{
    struct request *request = user;
    scoped_fd fd = result->fd;
    scoped_buffer answer = { 0 };
    message_begin(&answer, MESSAGE_OK);
    message_add_number(&answer, FIELD_VERDICT, result->failure.verdict);
    message_add_text(&answer, FIELD_TEXT, result->failure.why);
    message_add_text(&answer, FIELD_BY_PROXY, result->proxy_fields);
    packet_send(request->fd, &answer, fd);
    request->dial = NULL;
    on_cancel(request, 0);
}

static void on_request(void *user, unsigned events)
{
    (void)events;
    const struct server *server = user;
    scoped_buffer storage = { 0 };
    scoped_fd fd = -1;
    struct message message;
    if (packet_receive(EGRESS_QUEUE_FD, &storage, &message, &fd) < 0)
        _exit(0);
    const char *host = message_text(&message, FIELD_HOST);
    struct dial_plan plan = { server->loop,
                              { .port = (uint16_t)message_number(&message, FIELD_PORT) },
                              message_number(&message, FIELD_GRANT),
                              message_number(&message, FIELD_TUNNEL),
                              on_dialled,
                              .fake_ip = message_number(&message, FIELD_ALLOW_PRIVATE) };
    if (fd < 0 || !host || !host_parse(bytes_of(host), &plan.target.host))
        return;
    struct request *request = plan.user = xalloc(sizeof *request);
    request->fd = fd_move(&fd);
    request->cancel = watch_new(server->loop, request->fd, WATCH_READ, on_cancel, request);
    request->dial = dial_start(server->resolver, &plan);
}

int main(void)
{
    struct error err;
    struct server server = { loop_new() };
    error_log_to_stderr();
    fd_allow_many();
    server.resolver = resolver_new(server.loop);
    watch_new(server.loop, EGRESS_QUEUE_FD, WATCH_READ, on_request, &server);
    if (capability_keep_only(0) == 0 && landlock_confine(NULL, 0, &err) == 0 &&
        filter_install(&filter_egress, &err) == 0)
        loop_run(server.loop);
    _exit(1);
}
