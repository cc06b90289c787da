#include "guest/desktop/desktop.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"
#include "guest/desktop/parts.h"
#include "guest/net/trust.h"
#include "guest/workload.h"
#include "link/relay.h"
#include "link/wire.h"

#define HELLO_PATIENCE_MS 2000
#define PASSED_FDS_MAX 253 /* The kernel's limit for one message. */
#define EARLY_PROGRAMS_MAX 64
#define KEYMAP_TASK_SECONDS 60

/* A program whose connection started the display is connected to the guest's socket, not to Xvnc,
 * and a connection cannot be moved. So a process passes its bytes and descriptors on. */

static void close_passed(struct msghdr *message)
{
    const struct cmsghdr *passed = CMSG_FIRSTHDR(message);
    for (size_t at = 0; passed && CMSG_LEN(at) < passed->cmsg_len; at += sizeof(int)) {
        int fd;
        memcpy(&fd, CMSG_DATA(passed) + at, sizeof fd);
        close(fd);
    }
}

static bool pass_on(int from, int to)
{
    static char block[256 * KIB];
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(PASSED_FDS_MAX * sizeof(int))];
    } control;
    struct iovec data = { block, sizeof block };
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    ssize_t got = recvmsg(from, &message, 0);
    if (got <= 0)
        return false;
    data.iov_len = (size_t)got;
    ssize_t sent = sendmsg(to, &message, MSG_NOSIGNAL);
    close_passed(&message);
    return sent >= 0 && fd_write_all(to, block + sent, (size_t)(got - sent)) == 0;
}

/* Blocking writes cannot deadlock: the server never waits to write, and libxcb reads as it writes.
 */
static _Noreturn void run_x11_relay(int client, pid_t guest)
{
    prctl(PR_SET_NAME, X11_RELAY_NAME);
    int server = fd_close_others(&client, 1) < 0 ? -1 : socket_dial(X_SOCKET, 0, guest);
    struct pollfd ends[] = { { client, POLLIN }, { server, POLLIN } };
    while (server >= 0 && (poll(ends, COUNT_OF(ends), -1) >= 0 || errno == EINTR))
        if ((ends[0].revents && !pass_on(client, server)) ||
            (ends[1].revents && !pass_on(server, client)))
            break;
    _exit(0);
}

void x11_relay_admit_all(int listener)
{
    pid_t guest = getppid();
    /* From here on a new client is refused, and tries the file. None is lost in between. */
    shutdown(listener, SHUT_RD);
    for (int client; (client = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(client))
        if (fork() == 0)
            run_x11_relay(client, guest);
}

/* X libraries print the reason on the program's stderr. */
static void refuse(int client, const char *reason)
{
    uint8_t hello[1024], reply[8 + 256] = { 0 };
    if (fd_wait(client, POLLIN, HELLO_PATIENCE_MS) <= 0 || read(client, hello, sizeof hello) <= 0)
        return;
    size_t length = strnlen(reason, UINT8_MAX), words = howmany(length, 4);
    size_t low_byte = hello[0] == 'l' ? 0 : 1;
    reply[1] = (uint8_t)length;
    reply[2 + low_byte] = 11;
    reply[6 + low_byte] = (uint8_t)words;
    memcpy(reply + 8, reason, length);
    fd_write_all(client, reply, 8 + words * 4);
}

void x11_relay_refuse_all(int listener, const char *reason)
{
    for (int client; (client = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(client))
        refuse(client, reason);
}

/* A DESKTOP_CONNECT that waits for the display. */
struct viewer {
    struct channel *channel;
    LIST_ENTRY(viewer) entry;
};

struct desktop {
    struct guest *guest;
    struct display_plan plan;
    int listener; /* Until the display is up. Watched while there is no manager. */
    int news_fd;  /* While there is one. */
    struct watch *listener_watch, *news_watch;
    struct error news;
    bool up;
    LIST_HEAD(, viewer) viewers;
};

static void on_program(void *user, unsigned events);

/* If a workload has taken the name, programs go to it, and only the host starts our display. */
static void await_programs(struct desktop *desktop)
{
    const struct sockaddr_un address = { AF_UNIX, "\0" X_SOCKET };
    const socklen_t size = offsetof(struct sockaddr_un, sun_path) + sizeof X_SOCKET;
    if (desktop->listener < 0) {
        desktop->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (bind(desktop->listener, (const struct sockaddr *)&address, size) < 0 ||
            listen(desktop->listener, EARLY_PROGRAMS_MAX) < 0)
            fd_drop(&desktop->listener);
    }
    if (desktop->listener >= 0)
        desktop->listener_watch =
            watch_new(desktop->guest->loop, desktop->listener, WATCH_READ, on_program, desktop);
}

static int join_display(const struct desktop *desktop, struct channel *channel, struct error *err)
{
    scoped_buffer reply = { 0 };
    scoped_fd fd = socket_dial(RFB_SOCKET, SOCK_NONBLOCK, getpid());
    if (fd < 0)
        return fail(err, EBUSY,
                    "the display does not answer at " RFB_SOCKET "; restart the sandbox");
    message_begin(&reply, MESSAGE_OK);
    message_add_text(&reply, FIELD_NOTE, *desktop->news.text ? desktop->news.text : NULL);
    channel_send(channel, &reply);
    relay_new(channel, fd_move(&fd), (struct relay_options){ 0 });
    return 0;
}

static void answer_viewers(struct desktop *desktop)
{
    for (struct viewer *next, *at = LIST_FIRST(&desktop->viewers); at; at = next) {
        struct error err = desktop->news;
        next = LIST_NEXT(at, entry);
        if (!desktop->up || join_display(desktop, at->channel, &err) < 0)
            channel_fail(at->channel, &err);
        free(at);
    }
    LIST_INIT(&desktop->viewers);
}

/* There is no manager any more, so the next need tries afresh. */
static void start_over(struct desktop *desktop)
{
    /* Unless the manager has answered them, programs that wait would call for another at once. */
    if (!desktop->news.code) {
        fd_drop(&desktop->listener);
        error_set(&desktop->news, EBUSY,
                  "the display could not start; the sandbox may be at its memory or process limit");
    }
    watch_free(take(desktop->news_watch));
    fd_drop(&desktop->news_fd);
    desktop->up = false;
    answer_viewers(desktop);
    await_programs(desktop);
}

static void on_news(void *user, unsigned events)
{
    (void)events;
    struct desktop *desktop = user;
    struct error news;
    if (read(desktop->news_fd, &news, sizeof news) != sizeof news) {
        start_over(desktop);
        return;
    }
    news.text[sizeof news.text - 1] = '\0';
    desktop->news = news;
    desktop->up = !news.code;
    if (desktop->up) {
        fd_drop(&desktop->listener);
        answer_viewers(desktop);
    }
}

static void start_display_manager(struct desktop *desktop)
{
    scoped_fd theirs = -1;
    desktop->news = (struct error){ 0 };
    watch_free(take(desktop->listener_watch));
    pid_t pid = fd_socket_pair(SOCK_SEQPACKET, &desktop->news_fd, &theirs) < 0 ? -1 : fork();
    if (pid == 0)
        display_manager_run(&desktop->plan, &desktop->guest->config, desktop->listener, theirs);
    if (pid < 0)
        start_over(desktop);
    else
        desktop->news_watch =
            watch_new(desktop->guest->loop, desktop->news_fd, WATCH_READ, on_news, desktop);
}

static void on_program(void *user, unsigned events)
{
    (void)events;
    start_display_manager(user);
}

void desktop_offer(struct guest *guest, const struct message *request)
{
    const char *size = guest->desktop ? NULL : message_text(request, FIELD_SCREEN);
    if (!size)
        return;
    struct desktop *desktop = guest->desktop = xalloc(sizeof *desktop);
    *desktop = (struct desktop){ guest, { .size = xstrdup(size) }, .listener = -1, .news_fd = -1 };
    message_list(request, FIELD_SCREEN_ENV, &desktop->plan.env);
    trust_prepare(&desktop->plan.env);
    workload_inherit_environment(&desktop->plan.env);
    await_programs(desktop);
}

/* It keeps the guest's rights, without which /proc hides the relays. It writes no file. */
static _Noreturn void run_keymap_task(const struct message *request, int fd)
{
    struct wire wire;
    struct error err;
    struct buffer reply = { 0 };
    if (fd_close_others(&fd, 1) < 0)
        _exit(1);
    alarm(KEYMAP_TASK_SECONDS);
    wire_init(&wire, fd, -1, 0);
    message_begin(&reply, MESSAGE_OK);
    if (request->type == DESKTOP_AWAIT_CALM)
        calm_await_all();
    else if (keymap_change(message_bytes(request, FIELD_KEYSYMS), &err) < 0)
        message_from_error(&reply, &err);
    wire_send(&wire, &reply, &err);
    _exit(0);
}

static int start_keymap_task(struct channel *channel, const struct message *request,
                             struct error *err)
{
    scoped_fd ours = -1, theirs = -1;
    pid_t pid = fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0 ? -1 : fork();
    if (pid == 0)
        run_keymap_task(request, theirs);
    if (pid < 0)
        return fail(err, errno, "cannot prepare the keyboard: %m");
    relay_new(channel, fd_move(&ours), (struct relay_options){ 0 });
    return 0;
}

int desktop_request(struct guest *guest, struct channel *channel, const struct message *request,
                    struct error *err)
{
    struct desktop *desktop = guest->desktop;
    if (request->type == DESKTOP_MAP_KEYS || request->type == DESKTOP_AWAIT_CALM)
        return start_keymap_task(channel, request, err);
    if (request->type != DESKTOP_CONNECT || !desktop)
        return fail(err, ENOTSUP, "this sandbox was started by an older cubby; restart it");
    if (desktop->up)
        return join_display(desktop, channel, err);
    struct viewer *viewer = xalloc(sizeof *viewer);
    viewer->channel = channel;
    LIST_INSERT_HEAD(&desktop->viewers, viewer, entry);
    if (desktop->news_fd < 0)
        start_display_manager(desktop);
    return 0;
}
