/* A pair of sockets joins the loop to the thread. One way goes the body. The other way goes a byte
 * that says that the answer's head is ready, and then the answer's body. */
#include "front/http/request.h"

#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "front/thread.h"

#define BLOCK (256 * KIB)

struct passage {
    struct request request;
    const struct http_api *api;
    atomic_int owners;
    atomic_bool body_whole, answer_whole;
    int loop_fd, thread_fd, client_fd;

    /* The thread's, until it has sent that byte. */
    int status;
    const char *type;
    uint64_t size;
    struct strings headers;

    /* The loop's. */
    struct peer *peer;
    struct watch *watch;
    struct buffer unsent;
    bool ended, has_head, answering;
};

static void release(struct passage *self)
{
    if (--self->owners)
        return;
    free(self->request.method);
    free(self->request.path);
    free(self->request.tenant);
    strings_fini(&self->request.headers);
    strings_fini(&self->request.query);
    strings_fini(&self->headers);
    buffer_fini(&self->unsent);
    fd_drop(&self->request.cancel_fd);
    fd_drop(&self->loop_fd);
    fd_drop(&self->thread_fd);
    fd_drop(&self->client_fd);
    free(self);
}

/* The loop's side */

/* What is left of the body after an early answer is dropped. */
static void advance(struct passage *self)
{
    struct buffer *unsent = &self->unsent;
    self->has_head = self->has_head || read(self->loop_fd, &(char){ 0 }, 1) == 1;
    ssize_t sent = self->has_head || !unsent->length
                       ? (ssize_t)unsent->length
                       : write(self->loop_fd, unsent->data, unsent->length);
    buffer_consume(unsent, (size_t)MAX(sent, 0));
    if (self->ended && !unsent->length && !self->has_head) {
        self->body_whole = true;
        shutdown(self->loop_fd, SHUT_WR);
    }
    if (self->ended && self->has_head && !self->answering) {
        self->answering = true;
        for (size_t i = 0; i < self->headers.count; i += 2)
            peer_add_header(self->peer, self->headers.items[i], self->headers.items[i + 1]);
        peer_flow_answer(self->peer, self->status, self->type, self->size);
    }
    watch_set(self->watch, (self->has_head ? 0 : WATCH_READ) | (unsent->length ? WATCH_WRITE : 0));
}

static void on_ready(void *user, unsigned events)
{
    (void)events;
    struct passage *self = user;
    advance(self);
    if (!self->unsent.length)
        peer_wake(self->peer);
}

static bool on_piece(void *user, struct bytes piece)
{
    struct passage *self = user;
    buffer_append(&self->unsent, piece.data, piece.size);
    advance(self);
    if (!self->has_head)
        peer_renew(self->peer);
    return !self->unsent.length;
}

static void on_end(void *user)
{
    struct passage *self = user;
    self->ended = true;
    advance(self);
}

static ssize_t on_room(void *user, char *out, size_t room)
{
    struct passage *self = user;
    ssize_t got = read(self->loop_fd, out, room);
    if (got < 0 && errno == EAGAIN) {
        watch_set(self->watch, WATCH_READ);
        return 0;
    }
    return got > 0 ? got : self->answer_whole ? FLOW_END : FLOW_BROKEN;
}

static void on_lost(void *user)
{
    struct passage *self = user;
    watch_free(self->watch);
    shutdown(self->loop_fd, SHUT_RDWR);
    release(self);
}

static void *serve(void *user)
{
    struct passage *self = user;
    self->api->serve(self->api->user, &self->request);
    if (!self->status)
        request_reply(&self->request, 500, NULL, bytes_of(""));
    shutdown(self->thread_fd, SHUT_WR);
    release(self);
    return NULL;
}

/* The library does not watch a connection that waits for its answer. */
static int watch_client(struct passage *self)
{
    self->client_fd = fcntl(peer_fd(self->peer), F_DUPFD_CLOEXEC, 0);
    self->request.cancel_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_ctl(self->request.cancel_fd, EPOLL_CTL_ADD, self->client_fd,
                     &(struct epoll_event){ EPOLLRDHUP });
}

void request_start(struct peer *peer, struct loop *loop, const struct token *token,
                   const struct http_api *api)
{
    static const struct peer_flow flow = { on_piece, on_end, on_room, on_lost };
    struct passage *self = xalloc(sizeof *self);
    *self = (struct passage){ { xstrdup(peer_method(peer)), xstrdup(peer_path(peer)),
                                .tenant = token ? xstrdup(token->tenant) : NULL },
                              api,
                              2,
                              .loop_fd = -1,
                              .thread_fd = -1,
                              .peer = peer };
    peer_list(peer, &self->request.headers, &self->request.query);
    if (watch_client(self) < 0 ||
        fd_socket_pair(SOCK_STREAM, &self->loop_fd, &self->thread_fd) < 0 ||
        fd_set_nonblocking(self->loop_fd) < 0 || thread_start(serve, self)) {
        self->owners = 1;
        release(self);
        peer_refuse(peer, 503, "the server has run out of files or threads; try again");
        return;
    }
    self->watch = watch_new(loop, self->loop_fd, WATCH_READ, on_ready, self);
    peer_flow(peer, &flow, self);
}

/* The thread's side */

ssize_t request_read(struct request *request, struct buffer *out, struct error *err)
{
    struct passage *self = (struct passage *)request;
    ssize_t got;
    while ((got = buffer_read(out, self->thread_fd, BLOCK)) < 0 && errno == EINTR)
        continue;
    return got > 0 || (!got && self->body_whole) ? got : fail_cancelled(err);
}

void request_add_header(struct request *request, const char *name, const char *value)
{
    words_add(&((struct passage *)request)->headers, WORDS(name, value));
}

static void send_head(struct passage *self, int status, const char *type, uint64_t size,
                      struct bytes body)
{
    scoped_buffer both = { 0 };
    self->status = status;
    self->type = type;
    self->size = size;
    buffer_append(&both, "", 1);
    buffer_append(&both, body.data, body.size);
    fd_write_all(self->thread_fd, both.data, both.length);
}

void request_reply(struct request *request, int status, const char *type, struct bytes body)
{
    send_head((struct passage *)request, status, type, body.size, body);
    request_finish(request);
}

void request_begin(struct request *request, int status, const char *type)
{
    request_add_header(request, "X-Accel-Buffering", "no");
    send_head((struct passage *)request, status, type, FLOW_ANY_SIZE, bytes_of(""));
}

bool request_is_answered(const struct request *request)
{
    return ((const struct passage *)request)->status;
}

int request_write(struct request *request, struct bytes piece, struct error *err)
{
    int fd = ((struct passage *)request)->thread_fd;
    return fd_write_all(fd, piece.data, piece.size) < 0 ? fail_cancelled(err) : 0;
}

void request_finish(struct request *request)
{
    struct passage *self = (struct passage *)request;
    self->answer_whole = true;
    shutdown(self->thread_fd, SHUT_WR);
}
