/* `cubby-guest attach`, which an engine's `exec` runs, hands its stdin and stdout to the guest over
 * a unix socket, and then only waits: the engine keeps the streams open for as long as it lives. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"
#include "guest/keepers.h"

#define CONNECT_TRIES 500
#define CONNECT_PAUSE_MS 10

static const struct sockaddr_un address = { AF_UNIX, "\0cubby-guest" };

struct door {
    struct guest *guest;
    int fd;
    struct watch *watch;
};

int mode_attach(int argc, char **argv)
{
    (void)argc, (void)argv;
    struct error err;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_DUMPABLE, 0);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM, 0);
    /* The guest may still be starting. */
    for (int tries = 0; connect(fd, (const struct sockaddr *)&address, sizeof address) < 0 &&
                        tries < CONNECT_TRIES;
         tries++)
        poll(NULL, 0, CONNECT_PAUSE_MS);
    if (fd_send(fd, bytes_of("."), (int[]){ STDIN_FILENO, STDOUT_FILENO }, 2) < 0) {
        error_set(&err, errno, "cannot reach the guest: %m");
        return box_give_up(&err);
    }
    return read(fd, &(char){ 0 }, 1) != 0;
}

/* What an engine starts has its parent outside the box. No workload can have that. */
static bool came_from_outside(int fd)
{
    struct ucred peer;
    scoped_buffer status = { 0 };
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return false;
    scoped_free char *path = xformat("/proc/%d/status", peer.pid);
    return file_read(AT_FDCWD, path, 64 * KIB, &status) == 0 &&
           text_number_after(buffer_text(&status), "PPid:", 1) == 0;
}

static void on_streams(void *user, unsigned events)
{
    (void)events;
    scoped_free struct door *door = user;
    scoped_fd fd = door->fd;
    int streams[2] = { -1, -1 };
    watch_free(door->watch);
    if (fd_receive(fd, &(char){ 0 }, 1, streams, 2) > 0 && streams[0] >= 0)
        keepers_take_carrier(door->guest, streams[0], streams[1], fd_move(&fd), false);
}

static void on_visitor(void *user, unsigned events)
{
    (void)events;
    const struct door *listener = user;
    scoped_fd fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 || !came_from_outside(fd))
        return;
    struct door *door = xalloc(sizeof *door);
    *door = (struct door){ listener->guest, fd_move(&fd) };
    door->watch = watch_new(door->guest->loop, door->fd, WATCH_READ, on_streams, door);
}

int keepers_listen(struct guest *guest, struct error *err)
{
    static struct door listener;
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return fail(err, errno, "cannot listen for keepers: %m");
    listener = (struct door){ guest, fd_move(&fd) };
    listener.watch = watch_new(guest->loop, listener.fd, WATCH_READ, on_visitor, &listener);
    return 0;
}
