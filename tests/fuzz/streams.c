/* What is read as it arrives, in pieces of any size: HTTP requests, a proxy's reply, and stdin. */
#include "fuzz.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/file.h"
#include "front/http/peers.h"
#include "front/mcp/stdio.h"
#include "keeper/egress/tool/upstream.h"

/* In these inputs one byte ends a piece, and another stands for many, to reach the ceilings. */
#define CUT "|"
#define FILLER "~"
#define FILLER_BYTES (9 * KIB)
#define FILLED_MAX (40 * KIB)
#define PIECES_MAX 32

struct pieces {
    struct buffer whole;
    size_t ends[PIECES_MAX], count;
};

static void pieces_fini(struct pieces *pieces)
{
    buffer_fini(&pieces->whole);
}

/* No piece is empty. */
static struct pieces pieces_of(struct bytes input, size_t filler_bytes)
{
    struct pieces pieces = { 0 };
    struct buffer *whole = &pieces.whole;
    for (size_t i = 0, start = 0; i < input.size; i++) {
        bool cut = input.data[i] == *CUT && pieces.count < PIECES_MAX - 1;
        size_t size = input.data[i] == *FILLER && whole->length < FILLED_MAX ? filler_bytes : !cut;
        memset(buffer_reserve(whole, size + 1), input.data[i], size);
        whole->length += size;
        if ((cut || i + 1 == input.size) && whole->length > start)
            start = pieces.ends[pieces.count++] = whole->length;
    }
    buffer_text(whole);
    return pieces;
}

static void send_piece(int fd, const struct pieces *pieces, size_t index)
{
    size_t start = index ? pieces->ends[index - 1] : 0;
    send(fd, pieces->whole.data + start, pieces->ends[index] - start, 0);
}

static bool contains(const struct buffer *text, const char *part)
{
    return memmem(text->data, text->length, part, strlen(part));
}

/* HTTP, on a socket file in the scratch folder */

#define TOKEN "the-operators-token"
#define UNFINISHED_HEAD                                                                            \
    "POST / HTTP/1.1\r\nauthorization:  Bearer " TOKEN "\r\nContent-Length: 999999\r\n\r\n"

static struct peers_plan server;

static void answer(void *user, struct peer *peer)
{
    (void)user;
    require(peer_path(peer));
    peer_reply(peer, 200, "text/plain", "ok");
}

static void build_requests(struct buffer *out)
{
    (void)out;
    static const struct http_settings settings = { .timeout_ms = DAY_MS, .max_connections = 1 };
    static struct settings all_settings;
    static struct context context = { .settings = &all_settings };
    struct error err;
    server = (struct peers_plan){ fuzz_loop(), &settings, tokens_new(&context, TOKEN, &err),
                                  metrics_new(&toolset_cubby), answer };
}

static struct peers *serve_one_client(int client_fd)
{
    static struct sockaddr_un address = { .sun_family = AF_UNIX };
    static int listen_fd = -1;
    if (listen_fd < 0) {
        int dir_fd = folder_make(AT_FDCWD, fuzz_folder(), 0700);
        unlinkat(dir_fd, "socket", 0);
        snprintf(address.sun_path, sizeof address.sun_path, "%s", fd_path(dir_fd, "socket").text);
        listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        require(bind(listen_fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listen_fd, 1) == 0);
    }
    require(connect(client_fd, (struct sockaddr *)&address, sizeof address) == 0);
    return peers_new(&server, fcntl(listen_fd, F_DUPFD_CLOEXEC, 0), &(struct error){ 0 });
}

static void take_answers(int fd)
{
    char block[16 * KIB];
    do
        fuzz_settle();
    while (read(fd, block, sizeof block) > 0);
}

/* A server that is draining waits for an unfinished request only if it has seen a token in it. */
static void run_requests(struct bytes input)
{
    scoped(pieces_fini) struct pieces pieces = pieces_of(input, FILLER_BYTES);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct peers *peers = serve_one_client(fd);
    fuzz_settle();
    for (size_t i = 0; i < pieces.count; i++) {
        send_piece(fd, &pieces, i);
        take_answers(fd);
    }
    peers_drain(peers);
    take_answers(fd);
    require(peers_count(peers) ? contains(&pieces.whole, TOKEN)
                               : !text_starts(pieces.whole.data, UNFINISHED_HEAD));
    fd_drop(&fd);
    fuzz_settle();
    require(!peers_count(peers));
    peers_free(peers);
}

/* Only a whole head with a status of 2xx opens a tunnel, and the end is never waited on. */
static void run_proxy_reply(struct bytes input)
{
    struct error err;
    scoped(pieces_fini) struct pieces pieces = pieces_of(input, FILLER_BYTES);
    scoped_buffer reply = { 0 };
    scoped_fd fd = -1, proxy_fd = -1;
    int agreed = 0;
    require(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, &proxy_fd) == 0);
    for (size_t i = 0; i < pieces.count && !agreed; i++) {
        send_piece(proxy_fd, &pieces, i);
        for (size_t had = SIZE_MAX; !agreed && had != reply.length;) {
            had = reply.length;
            agreed = upstream_read_reply(fd, &reply, &err);
        }
    }
    fd_drop(&proxy_fd);
    if (!agreed)
        require(upstream_read_reply(fd, &reply, &err) < 0);
    if (agreed > 0)
        require(strncasecmp(buffer_text(&reply), "HTTP/1.", strlen("HTTP/1.")) == 0 &&
                reply.data[strlen("HTTP/1.1 ")] == '2' && contains(&reply, "\r\n\r\n"));
}

/* Standard input, for a server that has no tools */

#define LINE_MAX_BYTES 200
#define PING(id) "{\"jsonrpc\":\"2.0\",\"id\":" id ",\"method\":\"ping\""

static void serve_lines(const struct pieces *pieces, struct buffer *said)
{
    struct settings settings = { .backend = "native", .image = "host", .transfer_dir = "/none" };
    struct toolset toolset = toolset_cubby;
    scoped_fd fd = -1, client_fd = -1, output_fd = fuzz_file(bytes_of(""));
    scoped_fd stop_fd = eventfd(0, EFD_CLOEXEC);
    toolset.groups = (const struct tool *const[]){ NULL };
    toolset.resources = NULL;
    /* Each read gets one piece. */
    require(fd_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &fd, &client_fd) == 0);
    for (size_t i = 0; i < pieces->count; i++)
        send_piece(client_fd, pieces, i);
    fd_drop(&client_fd);
    mcp_serve_lines(&(struct context){ .settings = &settings }, &toolset, &(struct strings){ 0 },
                    &(struct mcp_lines){ fd, output_fd, stop_fd, LINE_MAX_BYTES });
    require(file_read(AT_FDCWD, fd_path(output_fd, NULL).text, GIB, said) == 0);
}

static size_t count_lines(const struct buffer *text)
{
    size_t count = 0;
    for (size_t i = 0; i < text->length; i++)
        count += text->data[i] == '\n' || i + 1 == text->length;
    return count;
}

/* A line gets at most one answer, which must not depend on the cuts. */
static void run_stdin(struct bytes input)
{
    scoped(pieces_fini) struct pieces pieces = pieces_of(input, LINE_MAX_BYTES / 2);
    scoped_buffer said = { 0 }, said_uncut = { 0 };
    serve_lines(&pieces, &said);
    require(count_lines(&said) <= count_lines(&pieces.whole));
    if (pieces.count < 2)
        return;
    serve_lines(&(struct pieces){ pieces.whole, { pieces.whole.length }, 1 }, &said_uncut);
    require(text_equal(buffer_text(&said), buffer_text(&said_uncut)));
}

const struct target targets_streams[] = {
    { "requests", run_requests,
      TEXTS(UNFINISHED_HEAD "a" CUT "b",
            "POST / HTTP/1.1\r\nAuthori" CUT "zation: Bearer " TOKEN "\r\nTransfer-Encoding: "
            "chunked\r\n\r" CUT "\n1\r\nx\r\n" CUT "0\r\n\r\n",
            "GET /a HTTP/1.1\r\nHost: a\r\n\r\n" CUT
            "HEAD / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx",
            "PUT / HTTP/1.1\r\nAuthorization: Bearer a\r\nContent-Length: 2\r\n\r\nx",
            "GET / HTTP/1.1\r\nA: " FILLER FILLER CUT FILLER FILLER "\r\n\r\n"),
      build_requests,
      TEXTS(CUT, "\r\n", "\r\n\r\n", "Authorization:", "Bearer ", "Host: a\r\n", "Host : a\r\n",
            "Content-Length: 2\r\n", "Transfer-Encoding: chunked\r\n", "Expect: 100-continue\r\n",
            "Connection: close\r\n", "CONNECT ", "OPTIONS * ", "http://a:1/"),
      .cost = 4 },
    { "proxy-reply", run_proxy_reply,
      TEXTS("HTTP/1.1 200 OK\r" CUT "\n\r\n", "HTTP/1.0 407 No\r\nA: b\r\n\r\nwhy",
            "HTTP/1.1 200 OK\r\nA: " FILLER CUT FILLER "\r\n\r\n"),
      .words = TEXTS(CUT, "\r\n", "\r\n\r\n"), .cost = 2 },
    { "stdin", run_stdin,
      TEXTS("\xef\xbb" CUT "\xbf" PING("1") "}\r\n \t\n" PING("\"a\"") CUT "}",
            PING("2") ",\"a\":\"" FILLER FILLER CUT FILLER "\"}\n" PING("3") ",\n",
            "{\"a\":[\"" FILLER CUT FILLER "\\\"\"],\"i" CUT "d\":4}\n"),
      .words = TEXTS(CUT, FILLER, "\n", "\xef\xbb\xbf", "\"id\":"), .cost = 4 },
    { 0 },
};
