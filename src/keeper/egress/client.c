#include "keeper/egress/client.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"
#include "keeper/sockets.h"
#include "link/protocol.h"

#define FILE_MAX (64 * MIB)

struct remote_dial {
    struct dial_plan plan;
    int fd;
    struct watch *watch;
    struct timer *refusal;
};

void remote_dial_cancel(struct remote_dial *dial)
{
    if (!dial)
        return;
    watch_free(dial->watch);
    timer_free(dial->refusal);
    fd_drop(&dial->fd);
    free(dial);
}

static void finish(void *user)
{
    struct remote_dial *dial = user;
    struct dial_plan plan = dial->plan;
    struct dial_result result = { -1 };
    scoped_buffer storage = { 0 };
    struct message answer = { 0 };
    packet_receive(dial->fd, &storage, &answer, &result.fd);
    const char *why = message_text(&answer, FIELD_TEXT);
    result.proxy_fields = message_text(&answer, FIELD_BY_PROXY);
    result.failure = ruling_of(
        message_number(&answer, FIELD_VERDICT) == VERDICT_NOT_PUBLIC ? VERDICT_NOT_PUBLIC
                                                                     : VERDICT_UNREACHABLE,
        "%s", why ? why : "cubby-egress did not answer; --debug-log says why");
    remote_dial_cancel(dial);
    plan.done(plan.user, &result);
}

static void on_answer(void *user, unsigned events)
{
    (void)events;
    finish(user);
}

struct remote_dial *remote_dial_start(int queue_fd, const struct dial_plan *plan)
{
    struct remote_dial *dial = xalloc(sizeof *dial);
    scoped_buffer request = { 0 };
    scoped_fd theirs = -1;
    *dial = (struct remote_dial){ *plan, -1 };
    message_begin(&request, NET_CONNECT);
    message_add_text(&request, FIELD_HOST, plan->target.host.text);
    message_add_number(&request, FIELD_PORT, plan->target.port);
    message_add_number(&request, FIELD_GRANT, plan->granted);
    message_add_number(&request, FIELD_ALLOW_PRIVATE, plan->fake_ip);
    message_add_number(&request, FIELD_TUNNEL, plan->tls);
    if (fd_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &dial->fd, &theirs) == 0 &&
        packet_send(queue_fd, &request, theirs) == 0)
        dial->watch = watch_new(plan->loop, dial->fd, WATCH_READ, on_answer, dial);
    else
        timer_start(dial->refusal = timer_new(plan->loop, finish, dial), 0);
    return dial;
}

struct launcher {
    struct loop *loop;
    const char *name, *variables;
    int queue_fd, brief_fd, control_fd;
    struct watch *queue, *control;
    struct program program;
};

/* One copy holds both files, since the resolver skips the lines of the other kind. */
static int copy_resolver_files(void)
{
    static const char *const files[] = EGRESS_RESOLVER_FILES;
    scoped_fd copy = memfd_create("resolver", MFD_CLOEXEC);
    for (size_t i = 0; copy >= 0 && i < COUNT_OF(files); i++) {
        scoped_buffer text = { 0 };
        if (file_read(AT_FDCWD, files[i], FILE_MAX, &text) < 0 && errno != ENOENT &&
            errno != EACCES)
            return -1;
        buffer_append_text(&text, "\n");
        if (fd_write_all(copy, text.data, text.length) < 0)
            return -1;
    }
    return fd_move(&copy);
}

/* Fails the oldest request, unread, so that a program that cannot start is not tried for ever. */
static void await_need(struct launcher *launcher)
{
    watch_free(take(launcher->control));
    fd_drop(&launcher->control_fd);
    program_close(&launcher->program);
    recv(launcher->queue_fd, &(char){ 0 }, 1, MSG_DONTWAIT);
    watch_set(launcher->queue, WATCH_READ);
}

static void on_control(void *user, unsigned events)
{
    (void)events;
    struct launcher *launcher = user;
    if (recv(launcher->control_fd, &(char){ 0 }, 1, 0) <= 0) {
        await_need(launcher);
        return;
    }
    scoped_fd copy = copy_resolver_files();
    fd_send(launcher->control_fd, bytes_of("."), &copy, 1);
}

static void on_need(void *user, unsigned events)
{
    (void)events;
    struct launcher *launcher = user;
    struct error ignored;
    scoped_strings argv = { 0 };
    scoped_fd theirs = -1;
    scoped_free char *path = program_path(launcher->name, &ignored);
    watch_set(launcher->queue, 0);
    if (fd_wait(launcher->queue_fd, POLLRDHUP, 0) > 0)
        return; /* The worker has ended. */
    strings_add(&argv, launcher->name);
    const struct program_call call = { &argv, .path = path, .only_env = launcher->variables };
    if (!path || fd_socket_pair(SOCK_SEQPACKET, &launcher->control_fd, &theirs) < 0 ||
        fd_set_nonblocking(launcher->control_fd) < 0 ||
        program_start(&call,
                      (int[]){ launcher->queue_fd, theirs, error_log_fd(), launcher->brief_fd }, 4,
                      &launcher->program, &ignored) < 0)
        await_need(launcher);
    else
        launcher->control =
            watch_new(launcher->loop, launcher->control_fd, WATCH_READ, on_control, launcher);
}

void egress_launch_on_need(struct loop *loop, int queue_fd, const char *program,
                           const char *variables, int brief_fd)
{
    struct launcher *launcher = xalloc(sizeof *launcher);
    *launcher = (struct launcher){
        loop, program, variables, queue_fd, brief_fd, -1, .program = PROGRAM_NONE
    };
    launcher->queue = watch_new(loop, queue_fd, WATCH_READ, on_need, launcher);
}
