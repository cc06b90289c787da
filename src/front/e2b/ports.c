#include "front/e2b/ports.h"

#include <poll.h>
#include <stdatomic.h>

#include "front/e2b/call.h"
#include "front/e2b/formats.h"
#include "keeper/egress/http.h"
#include "keeper/published.h"
#include "sandbox/network.h"

#define BLOCK (128 * KIB)

struct door {
    struct api *api;
    int fd;
};

static atomic_size_t visitors;

static int read_head(const struct door *visit, struct buffer *input, struct http_request *request,
                     struct error *err)
{
    uint64_t until_ms = clock_now_ms() + visit->api->context->settings->http.timeout_ms;
    const char *problem;
    int parsed;
    while (!(parsed = http_parse(buffer_bytes(input), request, &problem)))
        if (fd_await(visit->fd, POLLIN, until_ms, visit->api->stopped_fd, err) <= 0 ||
            buffer_read(input, visit->fd, BLOCK) <= 0)
            return fail(err, EINVAL, "no whole request came; use http://, not https://");
    return parsed < 0 ? fail(err, EINVAL, "%s", problem) : 0;
}

static bool is_admitted(const struct door *visit, const struct lease *lease, struct bytes fields)
{
    for (struct http_field field; http_next_field(&fields, &field);)
        if (http_is(field.name, "e2b-traffic-access-token")) {
            scoped_free char *token = xstrndup(field.value.data, field.value.size);
            return secret_matches(token, json_member_text(lease->facts, "trafficAccessToken"));
        }
    return !json_is_false(
               json_object_get(json_object_get(lease->facts, "network"), "allowPublicTraffic")) &&
           published_admits(visit->fd, access(WSL_FOLDER, F_OK) == 0);
}

static int connect_inside(const struct door *visit, const struct http_request *request,
                          struct buffer *early, struct error *err)
{
    const char *host = request->target.host.text, *hyphen = strchrnul(host, '-');
    unsigned port = port_parse((struct bytes){ host, (size_t)(hyphen - host) });
    scoped_free char *id = *hyphen ? xstrndup(hyphen + 1, strcspn(hyphen + 1, ".")) : NULL;
    scoped_lease *lease = port && id && text_equal(hyphen + 1 + strlen(id), ".localhost")
                              ? lease_find(visit->api, id, NULL)
                              : NULL;
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    int listens;
    if (!lease)
        return fail(err, ENOENT, "The sandbox was not found");
    if (!is_admitted(visit, lease, request->fields))
        return fail(err, EPERM, "send the sandbox's token in E2B-Traffic-Access-Token");
    if (lease_wake(lease, err) < 0 || lease_open(lease, &lease->caller, &sandbox, err) < 0 ||
        (listens = network_is_listening(&sandbox, port, err)) < 0)
        return error_result(err);
    return listens ? network_connect(&sandbox, port, early, err)
                   : fail(err, ENOENT, "The sandbox is running but port is not open");
}

static void refuse(int fd, const struct error *err)
{
    int status = err->code == EINVAL ? 400 : err->code == EPERM ? 403 : 502;
    scoped_json *body = json_pack("{s:i, s:o}", "code", status, "message", json_text(err->text));
    scoped_free char *text = json_dumps(body, JSON_COMPACT);
    scoped_free char *answer =
        xformat("HTTP/1.1 %d Refused\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
                "Connection: close\r\n\r\n%s",
                status, strlen(text), text);
    fd_write_all(fd, answer, strlen(answer));
}

/* `waiting[i]` came from `fds[i]`. It lasts until the sandbox's end has closed. */
static void join(const int fds[2], struct buffer *const waiting[2], int stopped_fd)
{
    for (bool ended[2] = { false, false }; !ended[1] || waiting[1]->length;) {
        struct pollfd watched[] = { { fds[0] }, { fds[1] }, { stopped_fd, POLLIN } };
        for (int i = 0; i < 2; i++) {
            watched[i].events = (short)((!ended[i] && !waiting[i]->length ? POLLIN : 0) |
                                        (waiting[!i]->length ? POLLOUT : 0));
            watched[i].fd = watched[i].events || !i ? fds[i] : -1;
        }
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[2].revents || watched[0].revents & (POLLERR | POLLHUP))
            return;
        for (int i = 0; i < 2; i++) {
            if (watched[i].revents && watched[i].events & POLLIN) {
                ssize_t got = buffer_read(waiting[i], fds[i], BLOCK);
                ended[i] = !got || (got < 0 && errno != EAGAIN);
            }
            ssize_t sent =
                waiting[i]->length ? write(fds[!i], waiting[i]->data, waiting[i]->length) : 0;
            buffer_consume(waiting[i], sent >= 0         ? (size_t)sent
                                       : errno == EAGAIN ? 0
                                                         : waiting[i]->length);
        }
        if (ended[0] && !waiting[0]->length)
            shutdown(fds[1], SHUT_WR);
    }
}

static void serve(void *user)
{
    scoped_free struct door *visit = user;
    scoped_fd fd = visit->fd;
    scoped_buffer input = { 0 }, output = { 0 };
    scoped_fd inside = -1;
    struct http_request request;
    struct error err;
    if (read_head(visit, &input, &request, &err) < 0 ||
        (inside = connect_inside(visit, &request, &output, &err)) < 0)
        refuse(fd, &err);
    else
        join((int[]){ fd, inside }, (struct buffer *[]){ &input, &output }, visit->api->stopped_fd);
    visitors--;
}

/* At the limit, newcomers wait in the kernel's queue. */
static void attend(void *user)
{
    scoped_free struct door *door = user;
    scoped_fd listener = door->fd;
    struct api *api = door->api;
    struct error ignored;
    while (fd_await(listener, POLLIN, NO_DEADLINE, api->stopped_fd, &ignored) > 0) {
        struct door visit = { api, visitors < api->context->settings->http.max_connections
                                       ? accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
                                       : -1 };
        if (visit.fd < 0) {
            clock_sleep_ms(E2B_LOOK_MS);
            continue;
        }
        struct door *copy = memcpy(xalloc(sizeof visit), &visit, sizeof visit);
        visitors++;
        if (api_spawn(api, serve, copy, &ignored) < 0) {
            visitors--;
            close(visit.fd);
            free(copy);
        }
    }
}

int ports_listen(struct api *api, struct error *err)
{
    scoped_free char *host = NULL;
    scoped_free struct door *door = xalloc(sizeof *door);
    scoped_fd fd = listener_open("127.0.0.1:0", &host, err);
    if (fd < 0)
        return fd;
    api->domain = xformat("localhost:%u", socket_name(fd).port);
    *door = (struct door){ api, fd };
    if (api_spawn(api, attend, door, err) < 0)
        return error_result(err);
    door = NULL;
    fd_move(&fd);
    return 0;
}
