/* Two ends of a resumed stream, joined by a line that a seeded gremlin cuts or garbles. */
#include <signal.h>
#include <sys/socket.h>

#include "unit.h"

#include "base/fd.h"
#include "link/resume.h"

#define PATIENCE_MS 240000

struct trial;

struct end {
    struct trial *trial;
    struct resume *resume;
    struct framer *framer;
    struct watch *user_watch, *wire_watch;
    int user_fd, wire_fd;
    size_t written, read;
};

struct trial {
    struct loop *loop;
    struct end ends[2];
    struct timer *cut;
    size_t total, faults;
    bool noisy;
    unsigned seed;
};

static char byte_at(size_t offset)
{
    return (char)(offset * 2654435761U >> 13);
}

static void on_user(void *user, unsigned events)
{
    struct end *end = user;
    struct trial *trial = end->trial;
    char block[20000];
    ssize_t got = events & WATCH_READ ? read(end->user_fd, block, sizeof block) : 0;
    for (ssize_t i = 0; i < got; i++)
        if (block[i] != byte_at(end->read++))
            fail_msg("byte %zu is wrong", end->read - 1);
    size_t size = MIN(trial->total - end->written, sizeof block);
    for (size_t i = 0; i < size; i++)
        block[i] = byte_at(end->written + i);
    ssize_t sent = write(end->user_fd, block, size);
    end->written += (size_t)MAX(sent, 0);
    watch_set(end->user_watch, WATCH_READ | (end->written < trial->total ? WATCH_WRITE : 0));
    if (trial->ends[0].read >= trial->total && trial->ends[1].read >= trial->total)
        loop_quit(trial->loop);
}

/* What does not fit on the other side is lost too. */
static void on_wire(void *user, unsigned events)
{
    (void)events;
    struct end *end = user;
    struct trial *trial = end->trial;
    char block[3000];
    ssize_t got = read(end->wire_fd, block, sizeof block);
    bool fault = got > 0 && rand_r(&trial->seed) % 60 == 0;
    trial->faults += fault;
    if (fault && trial->noisy)
        block[rand_r(&trial->seed) % got] ^= 0x10;
    if (fault && rand_r(&trial->seed) % 2)
        got /= 2;
    if (got > 0 && write(trial->ends[end == trial->ends].wire_fd, block, (size_t)got) < got)
        fault = true;
    if (fault && !trial->noisy) {
        watch_set(trial->ends[0].wire_watch, 0);
        watch_set(trial->ends[1].wire_watch, 0);
        timer_start(trial->cut, 0);
    }
}

static void on_frame(void *user, const struct carried *frame)
{
    resume_arrived(((struct end *)user)->resume, frame);
}

static void on_drained(void *user)
{
    resume_drained(((struct end *)user)->resume);
}

static void on_lost(void *user)
{
    (void)user;
    fail_msg("a carrier gave up");
}

static void unwire(struct end *end)
{
    framer_free(end->framer);
    watch_free(end->wire_watch);
    fd_drop(&end->wire_fd);
}

static void rewire(void *user)
{
    struct trial *trial = user;
    for (struct end *end = trial->ends; end < trial->ends + 2; end++) {
        int fd;
        unwire(end);
        assert_int_equal(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, &end->wire_fd), 0);
        end->wire_watch = watch_new(trial->loop, end->wire_fd, WATCH_READ, on_wire, end);
        end->framer = framer_new(trial->loop, fd, fd, trial->noisy,
                                 (struct framer_handler){ on_frame, on_drained, on_lost, end });
        resume_use(end->resume, end->framer);
    }
}

static void on_stalled(void *user)
{
    loop_quit(((struct trial *)user)->loop);
}

static void exchange(bool noisy, size_t total)
{
    struct trial trial = { .loop = loop_new(), .total = total, .noisy = noisy, .seed = 1 };
    struct timer *patience = timer_new(trial.loop, on_stalled, &trial);
    signal(SIGPIPE, SIG_IGN);
    trial.cut = timer_new(trial.loop, rewire, &trial);
    for (struct end *end = trial.ends; end < trial.ends + 2; end++) {
        int fd;
        *end = (struct end){ .trial = &trial, .wire_fd = -1 };
        assert_int_equal(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, &end->user_fd), 0);
        end->resume = resume_new(trial.loop, fd, 7, noisy);
        end->user_watch = watch_new(trial.loop, end->user_fd, WATCH_WRITE, on_user, end);
    }
    rewire(&trial);
    timer_start(patience, PATIENCE_MS);
    loop_run(trial.loop);
    for (struct end *end = trial.ends; end < trial.ends + 2; end++) {
        assert_int_equal(end->read, total);
        unwire(end);
        resume_free(end->resume);
        watch_free(end->user_watch);
        fd_drop(&end->user_fd);
    }
    assert_true(trial.faults > 5);
    timer_free(trial.cut);
    timer_free(patience);
    loop_free(trial.loop);
}

TEST(test_every_byte_arrives_once_through_cuts)
{
    exchange(false, 4 * MIB);
}

TEST(test_every_byte_arrives_once_through_noise)
{
    exchange(true, MIB);
}

struct listener {
    struct loop *loop;
    int user_fd;
    uint64_t read, rewound_to;
};

static void on_slow_read(void *user, unsigned events)
{
    (void)events;
    struct listener *listener = user;
    char block[64 * KIB];
    ssize_t got = read(listener->user_fd, block, sizeof block);
    listener->read += (uint64_t)MAX(got, 0);
}

static void on_rewind(void *user, const struct carried *frame)
{
    struct listener *listener = user;
    if (frame->flags & CARRIED_REWIND) {
        listener->rewound_to = frame->received;
        loop_quit(listener->loop);
    }
}

static void on_silence(void *user)
{
    loop_quit(user);
}

TEST(test_what_a_slow_link_had_no_room_for_is_asked_for_again)
{
    static const char block[FRAMER_PAYLOAD_MAX];
    struct listener listener = { .loop = loop_new() };
    struct end end = { 0 };
    int fd, near_fd, far_fd;
    assert_int_equal(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, &listener.user_fd), 0);
    assert_int_equal(fd_socket_pair(SOCK_STREAM, &near_fd, &far_fd), 0);
    end.resume = resume_new(listener.loop, fd, 7, false);
    end.framer = framer_new(listener.loop, near_fd, near_fd, false,
                            (struct framer_handler){ on_frame, on_drained, on_lost, &end });
    resume_use(end.resume, end.framer);
    for (uint64_t at = 0; at < 16 * MIB; at += sizeof block)
        resume_arrived(end.resume,
                       &(struct carried){ .offset = at, .payload = { block, sizeof block } });
    char early[64 * KIB]; /* A request made while there was no room would be in vain. */
    assert_true(read(far_fd, early, sizeof early) > 0);
    struct framer *far = framer_new(listener.loop, far_fd, far_fd, false,
                                    (struct framer_handler){ on_rewind, NULL, on_lost, &listener });
    struct watch *reader =
        watch_new(listener.loop, listener.user_fd, WATCH_READ, on_slow_read, &listener);
    struct timer *patience = timer_new(listener.loop, on_silence, listener.loop);
    timer_start(patience, PATIENCE_MS);
    loop_run(listener.loop);
    assert_true(listener.rewound_to >= 4 * MIB && listener.rewound_to <= 15 * MIB);
    timer_free(patience);
    watch_free(reader);
    framer_free(far);
    framer_free(end.framer);
    resume_free(end.resume);
    fd_drop(&listener.user_fd);
    loop_free(listener.loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_byte_arrives_once_through_cuts),
        cmocka_unit_test(test_every_byte_arrives_once_through_noise),
        cmocka_unit_test(test_what_a_slow_link_had_no_room_for_is_asked_for_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
