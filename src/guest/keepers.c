#include "guest/keepers.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/job.h"
#include "link/resume.h"

#define SESSIONS_MAX 64
#define LINES_MAX 128
#define PRESENT_MS (4 * RESUME_PING_MS)
#define FORGOTTEN_MS (10 * MINUTE_MS)
#define TICK_MS SECOND_MS
#define CONNECT_TRIES 500
#define CONNECT_PAUSE_MS 10

struct session {
    LIST_ENTRY(session) entry;
    struct guest *guest;
    uint64_t id;
    struct resume *resume; /* NULL once it is over. The link lasts until its channels are closed. */
    struct link *link;
    struct line *line;
    bool link_lost;
};

struct line {
    LIST_ENTRY(line) entry;
    struct guest *guest;
    struct framer *framer;
    struct session *session;
    struct watch *tether;
    int tether_fd;
    bool noisy;
    uint64_t heard_ms;
};

struct keepers {
    LIST_HEAD(, session) sessions;
    LIST_HEAD(, line) lines;
    size_t session_count, line_count, present;
    struct timer *timer;
    struct guest_expiry expiry;
    uint64_t began_ms, wanted_ms;
};

static void on_direct_lost(void *user, const char *reason)
{
    (void)reason;
    loop_quit(((struct guest *)user)->loop);
}

void keepers_take_direct(struct guest *guest, int fd)
{
    guest->link = link_new(guest->loop, fd, LINK_GUEST,
                           (struct link_handler){ request_accept, on_direct_lost, guest });
}

/* Sessions */

static void part(struct session *session)
{
    if (!session || !session->line)
        return;
    resume_use(session->resume, NULL);
    take(session->line)->session = NULL;
}

static void say_over(struct line *line, uint64_t id)
{
    if (line && !framer_busy(line->framer))
        framer_send(line->framer, &(struct carried){ .flags = CARRIED_OVER, .session = id });
}

static void end_session(struct session *session)
{
    say_over(session->line, session->id);
    part(session);
    resume_free(take(session->resume));
}

static void on_accepted(void *user, struct channel *channel)
{
    struct session *session = user;
    session->guest->link = session->link;
    request_accept(session->guest, channel);
}

static void on_link_lost(void *user, const char *reason)
{
    (void)reason;
    struct session *session = user;
    session->link_lost = true;
    end_session(session);
}

static struct session *find_session(struct line *line, const struct carried *frame)
{
    struct guest *guest = line->guest;
    struct session *session;
    scoped_fd ours = -1, theirs = -1;
    LIST_FOREACH (session, &guest->keepers->sessions, entry)
        if (session->id == frame->session)
            return session->resume ? session : NULL;
    if (!(frame->flags & CARRIED_FIRST) || guest->keepers->session_count == SESSIONS_MAX ||
        fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0)
        return NULL;
    session = xalloc(sizeof *session);
    *session = (struct session){ .guest = guest, .id = frame->session };
    session->resume = resume_new(guest->loop, fd_move(&ours), session->id, line->noisy);
    session->link = link_new(guest->loop, fd_move(&theirs), LINK_GUEST,
                             (struct link_handler){ on_accepted, on_link_lost, session });
    LIST_INSERT_HEAD(&guest->keepers->sessions, session, entry);
    guest->keepers->session_count++;
    return session;
}

/* Lines */

static void on_frame(void *user, const struct carried *frame)
{
    struct line *line = user;
    struct session *session = find_session(line, frame);
    line->heard_ms = clock_now_ms();
    if (!session) {
        say_over(line, frame->session);
        return;
    }
    line->guest->keepers->wanted_ms = line->heard_ms;
    if (session->line != line) {
        if (line->session) /* Only a serial line passes from one keeper to the next. */
            end_session(line->session);
        part(session);
        session->line = line;
        line->session = session;
        resume_use(session->resume, line->framer);
    }
    resume_arrived(session->resume, frame);
    if (frame->flags & CARRIED_OVER)
        end_session(session);
}

static void on_drained(void *user)
{
    const struct line *line = user;
    if (line->session)
        resume_drained(line->session->resume);
}

static void free_line(void *user)
{
    struct line *line = user;
    part(line->session);
    framer_free(line->framer);
    watch_free(line->tether);
    fd_drop(&line->tether_fd);
    LIST_REMOVE(line, entry);
    line->guest->keepers->line_count--;
    free(line);
}

static void on_tether(void *user, unsigned events)
{
    (void)events;
    free_line(user);
}

/* Time */

static bool is_present(const struct session *session)
{
    return session->line && clock_now_ms() - resume_heard_ms(session->resume) < PRESENT_MS;
}

static void review_sessions(struct guest *guest, uint64_t now_ms)
{
    struct keepers *keepers = guest->keepers;
    struct link *present = NULL;
    bool chosen_is_present = false;
    for (struct session *next, *session = LIST_FIRST(&keepers->sessions); session; session = next) {
        next = LIST_NEXT(session, entry);
        if (session->resume &&
            now_ms - MIN(now_ms, resume_heard_ms(session->resume)) > FORGOTTEN_MS)
            end_session(session);
        if (is_present(session)) {
            present = session->link;
            chosen_is_present |= guest->link == present;
        }
        if (!session->link_lost || link_has_channels(session->link))
            continue;
        if (guest->link == session->link)
            guest->link = NULL;
        link_free(session->link);
        LIST_REMOVE(session, entry);
        keepers->session_count--;
        free(session);
    }
    if (present && !chosen_is_present)
        guest->link = present;
}

static void on_tick(void *user)
{
    struct guest *guest = user;
    struct keepers *keepers = guest->keepers;
    struct guest_expiry expiry = keepers->expiry;
    uint64_t now_ms = clock_now_ms();
    review_sessions(guest, now_ms);
    for (struct line *next, *line = LIST_FIRST(&keepers->lines); line; line = next) {
        next = LIST_NEXT(line, entry);
        if (!line->noisy && now_ms - line->heard_ms > FORGOTTEN_MS)
            free_line(line);
    }
    if (keepers->present != keepers_count(guest)) {
        keepers->present = keepers_count(guest);
        control_report_jobs(guest, NULL);
    }
    if (job_count_running(guest))
        keepers_note_work(guest);
    if ((expiry.orphan_ms && now_ms - MIN(now_ms, keepers->wanted_ms) > expiry.orphan_ms) ||
        (expiry.lifetime_ms && now_ms - keepers->began_ms > expiry.lifetime_ms))
        loop_quit(guest->loop);
    timer_start(keepers->timer, TICK_MS);
}

static struct keepers *keepers_of(struct guest *guest)
{
    if (!guest->keepers) {
        guest->keepers = xalloc(sizeof *guest->keepers);
        guest->keepers->began_ms = guest->keepers->wanted_ms = clock_now_ms();
        guest->keepers->timer = timer_new(guest->loop, on_tick, guest);
        timer_start(guest->keepers->timer, TICK_MS);
    }
    return guest->keepers;
}

/* The interface */

void keepers_take_framer(struct guest *guest, int in_fd, int out_fd, int tether_fd, bool noisy)
{
    struct keepers *keepers = keepers_of(guest);
    struct line *line = xalloc(sizeof *line);
    *line = (struct line){
        .guest = guest, .tether_fd = tether_fd, .noisy = noisy, .heard_ms = clock_now_ms()
    };
    line->framer = framer_new(guest->loop, in_fd, out_fd, noisy,
                              (struct framer_handler){ on_frame, on_drained, free_line, line });
    if (tether_fd >= 0)
        line->tether = watch_new(guest->loop, tether_fd, WATCH_READ, on_tether, line);
    LIST_INSERT_HEAD(&keepers->lines, line, entry);
    if (++keepers->line_count > LINES_MAX)
        free_line(line);
}

int keepers_take_stdio(struct guest *guest, struct error *err)
{
    scoped_fd in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    scoped_fd out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    scoped_fd null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (in < 0 || out < 0 || null < 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(null, STDOUT_FILENO) < 0)
        return fail(err, errno, "cannot use the standard streams: %m");
    keepers_take_framer(guest, fd_move(&in), fd_move(&out), -1, false);
    return 0;
}

void keepers_set_expiry(struct guest *guest, struct guest_expiry expiry)
{
    keepers_of(guest)->expiry = expiry;
}

void keepers_note_work(struct guest *guest)
{
    if (guest->keepers && guest->keepers->expiry.jobs_count)
        guest->keepers->wanted_ms = clock_now_ms();
}

size_t keepers_count(const struct guest *guest)
{
    const struct session *session;
    size_t count = 0;
    if (!guest->keepers)
        return 1;
    LIST_FOREACH (session, &guest->keepers->sessions, entry)
        count += is_present(session);
    return count;
}

void keepers_dismiss_others(struct guest *guest, const struct link *link)
{
    struct session *session;
    if (guest->keepers)
        LIST_FOREACH (session, &guest->keepers->sessions, entry)
            if (session->link != link)
                end_session(session);
}

/* `cubby-guest attach`, which an engine's `exec` runs, hands its stdin and stdout to the guest over
 * a unix socket, and then only waits: the engine keeps the streams open for as long as it lives. */

static const struct sockaddr_un address = { AF_UNIX, "\0cubby-guest" };

struct attach_socket {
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
    scoped_free struct attach_socket *attach_socket = user;
    scoped_fd fd = attach_socket->fd;
    int streams[2] = { -1, -1 };
    watch_free(attach_socket->watch);
    if (fd_receive(fd, &(char){ 0 }, 1, streams, 2) > 0 && streams[0] >= 0)
        keepers_take_framer(attach_socket->guest, streams[0], streams[1], fd_move(&fd), false);
}

static void on_visitor(void *user, unsigned events)
{
    (void)events;
    const struct attach_socket *listener = user;
    scoped_fd fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 || !came_from_outside(fd))
        return;
    struct attach_socket *attach_socket = xalloc(sizeof *attach_socket);
    *attach_socket = (struct attach_socket){ listener->guest, fd_move(&fd) };
    attach_socket->watch = watch_new(attach_socket->guest->loop, attach_socket->fd, WATCH_READ,
                                     on_streams, attach_socket);
}

int keepers_listen(struct guest *guest, struct error *err)
{
    static struct attach_socket listener;
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return fail(err, errno, "cannot listen for keepers: %m");
    listener = (struct attach_socket){ guest, fd_move(&fd) };
    listener.watch = watch_new(guest->loop, listener.fd, WATCH_READ, on_visitor, &listener);
    return 0;
}
