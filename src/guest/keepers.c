#include "guest/keepers.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "guest/job.h"
#include "link/resume.h"

#define SESSIONS_MAX 64
#define LINES_MAX 128
#define PRESENT_MS (4 * RESUME_PING_MS)
#define FORGOTTEN_MS (10 * MINUTE_MS)
#define TICK_MS SECOND_MS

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
    struct carrier *carrier;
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
    if (line && !carrier_busy(line->carrier))
        carrier_send(line->carrier, &(struct carried){ .flags = CARRIED_OVER, .session = id });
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
        resume_use(session->resume, line->carrier);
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
    carrier_free(line->carrier);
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

void keepers_take_carrier(struct guest *guest, int in_fd, int out_fd, int tether_fd, bool noisy)
{
    struct keepers *keepers = keepers_of(guest);
    struct line *line = xalloc(sizeof *line);
    *line = (struct line){
        .guest = guest, .tether_fd = tether_fd, .noisy = noisy, .heard_ms = clock_now_ms()
    };
    line->carrier = carrier_new(guest->loop, in_fd, out_fd, noisy,
                                (struct carrier_handler){ on_frame, on_drained, free_line, line });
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
    keepers_take_carrier(guest, fd_move(&in), fd_move(&out), -1, false);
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
