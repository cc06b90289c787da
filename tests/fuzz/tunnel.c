/* A connection that the guest passes up to the keeper, from its opening to the server. The linker
 * puts this file's remote_dial_start() in the real one's place, so nothing is looked up or
 * connected to.
 */
#include "fuzz.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "keeper/egress/connection.h"
#include "keeper/egress/http.h"
#include "keeper/egress/tls.h"

struct remote_dial *
fake_dial_start(int queue_fd, const struct dial_plan *plan) __asm__("__wrap_remote_dial_start");
void fake_dial_cancel(struct remote_dial *dial) __asm__("__wrap_remote_dial_cancel");

/* The bits of the input's first byte. */
enum { BY_PROXY = 1, OWN_OPENING = 2, UPGRADES = 4, UNREACHABLE = 8, UPSTREAM = 16 };

/* There is one connection, so there is one server at a time. */
static struct {
    unsigned manner;
    struct dial_plan plan;
    bool dialling;
    int fd;
    struct buffer heard;
} server = { .fd = -1 };

/* Whatever a server hears must be addressed to it, unless it is granted or has taken an upgrade. */
static void check_heard(void)
{
    struct bytes rest = { buffer_text(&server.heard), server.heard.length };
    struct http_request request = { 0 };
    struct host name;
    const char *problem;
    if (server.plan.tls && rest.size)
        require(tls_server_name(rest, &name) > 0 &&
                text_equal(name.text, server.plan.target.host.text));
    while (!server.plan.tls && !server.plan.granted && rest.size) {
        require(http_parse(rest, &request, &problem) > 0 && !request.connect);
        require(text_equal(request.target.host.text, server.plan.target.host.text));
        if (request.websocket && server.manner & UPGRADES)
            return; /* It answers at once, so even before the end of a body. */
        fuzz_take(&rest, request.head_size);
        ssize_t size = http_body_scan(&request.body, rest);
        require(size >= 0);
        fuzz_take(&rest, (size_t)size);
    }
}

static void end_server(void)
{
    while (server.fd >= 0 && buffer_read(&server.heard, server.fd, 4 * KIB) > 0)
        continue;
    check_heard();
    buffer_fini(&server.heard);
    fd_drop(&server.fd);
}

struct remote_dial *fake_dial_start(int queue_fd, const struct dial_plan *plan)
{
    (void)queue_fd;
    const char *host = plan->target.host.text, *dot = strrchr(host, '.');
    if (plan->granted)
        require(text_equal(host, "db") && plan->target.port == 5432);
    else
        require((text_equal(host, "a.test") || (dot && text_equal(dot, ".example"))) &&
                (plan->target.port == 80 || plan->target.port == 443));
    end_server();
    server.plan = *plan;
    server.dialling = true;
    return (struct remote_dial *)&server;
}

void fake_dial_cancel(struct remote_dial *dial)
{
    server.dialling &= !dial;
}

static void finish_dial(void)
{
    struct dial_result result = { -1, ruling_of(VERDICT_PROTOCOL, "nobody is there"),
                                  server.manner & UPSTREAM ? "" : NULL };
    server.dialling = false;
    if (!(server.manner & UNREACHABLE))
        require(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &result.fd, &server.fd) == 0);
    server.plan.done(server.plan.user, &result);
}

/* False once the server has nothing to do. */
static bool serve(void)
{
    const char *status = server.manner & UPGRADES ? "HTTP/1.1 101 A\r\n" : "HTTP/1.1 200 A\r\n";
    if (server.dialling) {
        finish_dial();
        return true;
    }
    ssize_t got = server.fd < 0 ? -1 : buffer_read(&server.heard, server.fd, 4 * KIB);
    if (got > 0)
        send(server.fd, status, strlen(status), 0);
    if (got == 0)
        end_server();
    return got >= 0;
}

static void send_frame(int fd, uint8_t type, struct bytes body)
{
    scoped_buffer frame = { 0 };
    buffer_append(&frame, (uint8_t[9]){ type, 2 }, 9);
    wire_put_u32(frame.data + 5, (uint32_t)body.size);
    buffer_append(&frame, body.data, body.size);
    require(fd_write_all(fd, frame.data, frame.length) == 0);
    do
        fuzz_settle();
    while (serve());
}

static void on_ruled(void *user, const struct endpoint *target, const struct ruling *ruling,
                     const char *job)
{
    (void)user, (void)ruling, (void)job;
    endpoint_text(target, 0);
}

static void on_accepted(void *user, struct channel *channel)
{
    egress_accept(user, channel);
}

static void on_lost(void *user, const char *reason)
{
    (void)user, (void)reason;
    abort();
}

static struct egress *shared_egress(void)
{
    static struct egress *egress;
    if (egress)
        return egress;
    scoped(policy_fini) struct network_policy policy = { NETWORK_WEB };
    strings_split(&policy.allow_hosts, "a.test *.example", " ");
    strings_split(&policy.web_ports, "80 443", " ");
    strings_add(&policy.allow_private, "db:5432");
    egress = egress_new(fuzz_loop(), (int[]){ -1, -1 }, (struct egress_observer){ on_ruled });
    egress_set_policy(egress, &policy);
    return egress;
}

static void add_opening(struct buffer *out, bool by_proxy)
{
    message_begin(out, NET_CONNECT);
    message_add_text(out, FIELD_HOST, "a.test");
    message_add_text(out, FIELD_JOB, "job");
    message_add_number(out, FIELD_PORT, 80);
    message_add_number(out, FIELD_BY_PROXY, by_proxy);
}

static void run_tunnel(struct bytes input)
{
    enum { FRAME_OPEN = 1, FRAME_DATA, FRAME_END = 4 };
    struct egress *egress = shared_egress();
    scoped_buffer opening = { 0 };
    scoped_fd guest_fd = -1;
    int fd;
    server.manner = fuzz_take_number(&input, 1);
    size_t piece = 1 + input.size / (1 + server.manner / 32);
    require(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, &guest_fd) == 0);
    struct link *link = link_new(fuzz_loop(), fd, LINK_KEEPER,
                                 (struct link_handler){ on_accepted, on_lost, egress });
    send_frame(guest_fd, FRAME_OPEN, bytes_of(""));
    add_opening(&opening, server.manner & BY_PROXY);
    if (!(server.manner & OWN_OPENING))
        send_frame(guest_fd, FRAME_DATA, (struct bytes){ opening.data, opening.length });
    while (input.size)
        send_frame(guest_fd, FRAME_DATA, fuzz_take(&input, piece));
    send_frame(guest_fd, FRAME_END, bytes_of(""));
    if (egress->connection_count)
        connection_free(LIST_FIRST(&egress->connections));
    end_server();
    link_free(link);
}

static void build_tunnel(struct buffer *out)
{
    scoped_buffer opening = { 0 };
    add_opening(&opening, false);
    buffer_append(out, &(uint8_t){ OWN_OPENING }, 1);
    buffer_append(out, opening.data, opening.length);
    APPEND_LITERAL(out, "\x16\3\1\0\x3e\1\0\0\x3a\3\3thirty-two bytes that are random"
                        "\0\0\2\x13\1\1\0\0\x0f\0\0\0\x0b\0\x09\0\0\6a.test");
}

const struct target targets_tunnel[] = {
    { "tunnel", run_tunnel,
      TEXTS(
          "@POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: "
          "chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"
          "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
          "APUT http://a.test/ HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\nx"
          "GET http://b.example/ HTTP/1.1\r\nHost: b.example\r\n\r\n",
          "DGET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nraw",
          "ACONNECT a.test:443 HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n",
          "ACONNECT db:5432 HTTP/1.1\r\n\r\nraw",
          "ACONNECT a.test:22 HTTP/1.1\r\n\r\nSSH-2.0-a\r\n"),
      build_tunnel, fuzz_http_words, .messages = true, .cost = 4 },
    { 0 },
};
