/* The real keeper at its default timers, with a fake backend and a clock that the test moves. This
 * program is also the keeper, since a front end starts that through /proc/self/exe. */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/tree.h"
#include "front/wording.h"
#include "keeper/keeper.h"
#include "link/link.h"
#include "sandbox/sandbox.h"
#include "unit.h"

/* The clock. These two take the place of libc's, for libevent too. */

static volatile uint64_t *skipped_s;

static void share_clock(const char *state_dir)
{
    scoped_free char *path = xformat("%s/clock", state_dir);
    scoped_fd fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (ftruncate(fd, sizeof *skipped_s) < 0)
        abort();
    skipped_s = mmap(NULL, sizeof *skipped_s, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

int fake_clock_gettime(clockid_t clock, struct timespec *now) __asm__("clock_gettime");
int fake_clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += skipped_s ? (time_t)*skipped_s : 0;
    return result;
}

int fake_epoll_wait(int fd, struct epoll_event *events, int count, int ms) __asm__("epoll_wait");
int fake_epoll_wait(int fd, struct epoll_event *events, int count, int ms)
{
    return epoll_pwait(fd, events, count, ms < 0 ? 2 : MIN(ms, 2), NULL);
}

/* The backend. Its guest only says how many jobs it has: one, if the image is called "busy". */

struct fake_box {
    struct box box;
    bool busy;
    pid_t guest;
};

static void ignore(void *user)
{
    (void)user;
}

static void on_control(void *user, struct channel *channel)
{
    scoped_buffer news = { 0 };
    message_begin(&news, CONTROL_JOBS);
    message_add_number(&news, FIELD_COUNT, ((struct fake_box *)user)->busy);
    channel_bind(channel, ignore, NULL);
    channel_send(channel, &news);
}

static void on_lost(void *user, const char *reason)
{
    (void)user, (void)reason;
    _exit(0);
}

static int fake_connect(struct box *box, struct error *err)
{
    (void)err;
    struct fake_box *self = (struct fake_box *)box;
    scoped_fd ours = -1, theirs = -1;
    if (fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0 || (self->guest = fork()) < 0)
        abort();
    if (self->guest == 0 && fd_close_others(&theirs, 1) == 0) {
        struct loop *loop = loop_new();
        link_new(loop, theirs, LINK_GUEST, (struct link_handler){ on_control, on_lost, self });
        loop_run(loop);
    }
    return fd_move(&ours);
}

static int fake_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    (void)err;
    static struct fake_box self = { { .ended_fd = -1 } };
    self.busy = text_equal(spec->record->image, "busy");
    *out = &self.box;
    return 0;
}

static unsigned fake_stop(struct box *box)
{
    pid_t guest = ((struct fake_box *)box)->guest;
    if (guest > 0 && kill(guest, SIGKILL) == 0)
        waitpid(guest, NULL, 0);
    return LIMIT_NONE;
}

static int fake_configure(const struct box_order *order, struct record *record, struct error *err)
{
    (void)err;
    record->image = xstrdup(order->image);
    record->box = json_object();
    return 0;
}

static int fake_reset(const struct store *store, int dir_fd, struct record *record,
                      struct error *err)
{
    (void)store, (void)dir_fd, (void)record, (void)err;
    return 0;
}

static int fake_destroy(const struct box_spec *spec, struct error *err)
{
    (void)spec, (void)err;
    return 0;
}

static void fake_release(struct box *box)
{
    (void)box;
}

static void fake_tidy(const struct box_spec *spec)
{
    (void)spec;
}

#define FAKE                                                                                       \
    .configure = fake_configure, .reset = fake_reset, .start = fake_start,                         \
    .connect = fake_connect, .stop = fake_stop, .release = fake_release, .tidy = fake_tidy,        \
    .destroy = fake_destroy

const struct backend *fake_find(const char *name, struct error *err) __asm__("__wrap_backend_find");
const struct backend *fake_find(const char *name, struct error *err)
{
    (void)err;
    static const struct backend local = { "local", FAKE };
    static const struct backend remote = { "remote", .traits.needs_keeper = true, FAKE };
    return text_equal(name, remote.name) ? &remote : &local;
}

/* The tests. Each step is a number of minutes since the sandbox was made, and its state then. */

enum state { RUNNING = 1, STOPPED, GONE };

static const struct story {
    const char *name, *backend, *image, *flag, *value;
    bool over_http;
    struct sandbox_options options;
    struct {
        unsigned minute;
        enum state state;
    } steps[4];
    const char *why_gone;
} stories[] = {
    /* clang-format off */
    { "a stdio server's rests", .steps = { { 29, RUNNING }, { 31, STOPPED }, { 100000, STOPPED } } },
    { "a stdio server's works on", .image = "busy", .steps = { { 100000, RUNNING } } },
    { "--idle-timeout deletes", .flag = "idle-timeout", .value = "30m",
      .steps = { { 29, RUNNING }, { 31, GONE } }, .why_gone = "after 30 min without use" },
    { "--max-lifetime deletes one that rests", .flag = "max-lifetime", .value = "2h",
      .steps = { { 31, STOPPED }, { 119, STOPPED }, { 121, GONE } }, .why_gone = "lifetime of 2 h" },
    { "one that cannot rest runs for a day", "remote",
      .steps = { { 1439, RUNNING }, { 1441, GONE } }, .why_gone = "expired" },
    { "over HTTP it expires", .over_http = true,
      .steps = { { 29, RUNNING }, { 31, GONE } }, .why_gone = "after 30 min without use" },
    { "over HTTP a job holds it for a day", .image = "busy", .over_http = true,
      .steps = { { 1439, RUNNING }, { 1441, GONE } }, .why_gone = "maximum lifetime" },
    { "a one-off lingers", .options.one_off = true,
      .steps = { { 4, RUNNING }, { 6, GONE } }, .why_gone = "after 5 min without use" },
    { "a persistent one stays", .over_http = true, .options.persistent = true,
      .steps = { { 29, RUNNING }, { 31, STOPPED }, { 1000000, STOPPED } } },
    /* clang-format on */
};

static enum state look(const struct caller *caller, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (sandbox_open_locked(caller, "box", &sandbox, err) < 0)
        return err->reason == REASON_NO_SANDBOX ? GONE : 0;
    return box_is_running(sandbox.dir_fd, &sandbox.record) ? RUNNING : STOPPED;
}

static void follow(const struct story *story, const struct caller *caller)
{
    struct error err;
    struct sandbox_options options = story->options;
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    options.id = "box";
    options.image = story->image;
    if (sandbox_create(caller, &options, &sandbox, &err) < 0)
        fail_msg("%s\n", err.text);
    for (size_t i = 0; i < COUNT_OF(story->steps) && story->steps[i].state; i++) {
        *skipped_s = story->steps[i].minute * (uint64_t)60;
        clock_sleep_ms(50); /* For a keeper that would act too early. */
        for (int waits = 0; look(caller, &err) != story->steps[i].state;
             waits++, clock_sleep_ms(10))
            if (waits == 3000)
                fail_msg("at minute %u its state is %d\n", story->steps[i].minute,
                         look(caller, &err));
    }
    if (story->why_gone && !strstr(err.text, story->why_gone))
        fail_msg("%s\n", err.text);
    if (!story->why_gone &&
        (sandbox_start(&sandbox, &err) < 0 || sandbox_destroy(caller, "box", true, &err) < 0))
        fail_msg("%s\n", err.text);
}

static void tell(void **state)
{
    const struct story *story = *state;
    char folder[] = "/tmp/cubby-lifetimes-XXXXXX";
    const char *flags[][2] = { { "state-dir", mkdtemp(folder) },
                               { "backend", story->backend ? story->backend : "local" },
                               { story->flag, story->value } };
    struct settings settings = { 0 };
    struct context context;
    struct error err;
    setenv("XDG_CONFIG_HOME", folder, 1);
    share_clock(folder);
    for (size_t i = 0; i < COUNT_OF(flags) && flags[i][0]; i++)
        assert_int_equal(settings_set_flag(&settings, setting_find(flags[i][0]), flags[i][1], &err),
                         0);
    assert_int_equal(settings_load(&settings, &err), 0);
    context_init(&context, &settings, &wording_for_tools);
    context.from_tool = true;
    context.outlived = story->over_http;
    follow(story, &(struct caller){ &context, -1 });
    context_fini(&context);
    settings_fini(&settings);
    for (int tries = 0; tree_remove(AT_FDCWD, folder, &err) < 0 && tries < 100; tries++)
        clock_sleep_ms(10); /* A keeper may still be sweeping. */
}

int main(int argc, char **argv)
{
    if (argc > 2) {
        share_clock(argv[2]);
        return keeper_main(argc - 2, argv + 2);
    }
    struct CMUnitTest tests[COUNT_OF(stories)];
    for (size_t i = 0; i < COUNT_OF(stories); i++)
        tests[i] =
            (struct CMUnitTest){ stories[i].name, tell, .initial_state = (void *)&stories[i] };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
