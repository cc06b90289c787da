/* Starts Xvnc and a window manager, lets the waiting programs in, and stays until Xvnc ends. */
#include "guest/desktop/parts.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/asks.h"
#include "guest/spawn.h"
#include "guest/workload.h"

#define LOG X_FOLDER "/cubby.log"
/* Another number for the same display. Programs wait for the manager, so it must not queue. */
#define SIDE_DISPLAY "4242"
#define LOG_SHOWN 600
#define LOOK_EVERY_MS 5
#define MANAGER_PATIENCE_MS (40 * SECOND_MS)
#define SUBSTRUCTURE_REDIRECT (1U << 20)

enum { NULL_FD = 0, LISTENER_FD = 3, NEWS_FD = 4 };

const char *const window_managers[] = { "openbox", "jwm", "fluxbox", "icewm", "xfwm4", NULL };
const char *const display_servers[] = { "Xtigervnc", "Xvnc", NULL };

/* Its arguments are the server, the size and the window manager, which starts once the server has
 * written to its -displayfd. With -r, a key that is released late is not repeated. */
static const char script[] =
    "mkdir -p " X_FOLDER " && chmod 1777 " X_FOLDER "\n"
    "\"$1\" " DESKTOP_DISPLAY " -geometry \"$2\" -depth 24 -dpi 96 -displayfd 3 -nolock -noreset"
    " -nolisten tcp -nolisten local -ac -r -s 0 -desktop cubby -Log '*:stderr:0'"
    " -rfbport -1 -rfbunixpath " RFB_SOCKET " -SecurityTypes None -AlwaysShared -UseBlacklist=0"
    " -SendCutText=0 -AcceptCutText=0 3>&1 >" LOG " 2>&1 |\n"
    "{ read -r number && [ \"$3\" ] && ln -sf X0 " X_FOLDER "/X" SIDE_DISPLAY
    " && DISPLAY=:" SIDE_DISPLAY " exec \"$3\"; }\n";

static const char *find_first(const char *const *programs, const struct strings *env)
{
    const char *path = strings_lookup(env, "PATH");
    scoped_strings folders = { 0 };
    strings_split(&folders, path ? path : "/bin:/usr/bin", ":");
    for (; *programs; programs++)
        for (size_t i = 0; i < folders.count; i++) {
            scoped_free char *file = xformat("%s/%s", folders.items[i], *programs);
            if (access(file, X_OK) == 0)
                return *programs;
        }
    return NULL;
}

static const char *install_command(void)
{
    if (access("/etc/alpine-release", F_OK) == 0)
        return "apk add tigervnc openbox font-dejavu";
    if (access("/etc/redhat-release", F_OK) == 0)
        return "dnf install -y tigervnc-server-minimal openbox dejavu-sans-fonts";
    if (access("/etc/arch-release", F_OK) == 0)
        return "pacman -Sy --noconfirm tigervnc openbox ttf-dejavu";
    return "apt-get update && apt-get install -y tigervnc-standalone-server openbox "
           "fonts-dejavu-core";
}

static int lacks(const char *what, struct error *err)
{
    return fail(err, ENOTSUP,
                "this sandbox has no %s. Run `%s` in it, or on the host if it uses the host image",
                what, install_command());
}

/* Returns a descriptor that becomes readable when the script has ended. */
static int launch(const struct display_plan *plan, const struct guest_config *config,
                  const char *manager, struct error *err)
{
    const char *server = find_first(display_servers, &plan->env);
    if (!server)
        return lacks("display server (TigerVNC's Xvnc)", err);
    const char *argv[] = { "sh", "-c", script, "sh", server, plan->size, manager ? manager : "",
                           NULL };
    const struct spawn spawn = { .argv = (char **)argv,
                                 .env = plan->env.items,
                                 .directory = access(WORKSPACE, X_OK) == 0 ? WORKSPACE : "/",
                                 .fds = { NULL_FD, NULL_FD, NULL_FD, -1 } };
    int report_fd;
    return spawn_start(&spawn, config, &report_fd, err) < 0 ? error_result(err) : report_fd;
}

static int explain_end(struct error *err)
{
    char log[LOG_SHOWN + 1];
    scoped_fd fd = open(LOG, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    off_t size = lseek(fd, 0, SEEK_END);
    ssize_t got = pread(fd, log, LOG_SHOWN, MAX(size - LOG_SHOWN, 0));
    log[MAX(got, 0)] = '\0';
    scoped_strings words = { 0 };
    strings_split(&words, log, " \n\t");
    scoped_free char *line = strings_join(&words, " ");
    return fail(err, ENOTSUP, "the display did not start: %s",
                *line ? line
                      : "Xvnc said nothing. It needs sh, a writable /tmp, and room under the "
                        "memory and process limits");
}

static int await_server(struct x11 *x11, int report_fd, struct error *err)
{
    for (uint64_t deadline_ms = clock_now_ms() + DESKTOP_START_MS; x11_open(x11) < 0;) {
        if (fd_wait(report_fd, POLLIN, LOOK_EVERY_MS) > 0)
            return explain_end(err);
        if (clock_now_ms() > deadline_ms)
            return fail(err, ETIMEDOUT, "the display did not start in time; see " LOG);
    }
    return 0;
}

/* Only a manager redirects the root's children. It lists its clients once it handles them. */
static bool is_managed(const struct x11 *x11)
{
    union x11_packet reply;
    if (x11_ask(x11, X_GET_WINDOW_ATTRIBUTES, &x11->root, sizeof x11->root, &reply) < 0 ||
        !(reply.words[8] & SUBSTRUCTURE_REDIRECT))
        return false;
    return x11_property(x11, x11->root, "_NET_WORKAREA", &reply) > 0;
}

/* A window that came before the manager would not get the focus. */
static void await_manager(const struct x11 *x11)
{
    for (uint64_t deadline_ms = clock_now_ms() + MANAGER_PATIENCE_MS;
         !is_managed(x11) && clock_now_ms() < deadline_ms;)
        clock_sleep_ms(LOOK_EVERY_MS);
}

/* On success `err` may hold a note. */
static int start(const struct display_plan *plan, const struct guest_config *config,
                 struct x11 *x11, struct error *err)
{
    /* Only an earlier manager may have been killed. */
    scoped_fd survivor = socket_dial(X_SOCKET, SOCK_NONBLOCK, getppid());
    const char *manager = find_first(window_managers, &plan->env);
    scoped_fd report_fd = survivor < 0 ? launch(plan, config, manager, err) : -1;
    /* Not sooner: starting a command takes the guest's rights. Nothing has been read yet. */
    if (workload_enter(config) < 0)
        _exit(1);
    if ((survivor < 0 && report_fd < 0) || await_server(x11, report_fd, err) < 0)
        return error_result(err);
    if (manager)
        await_manager(x11);
    else
        (void)lacks("window manager, so windows cannot be moved and keys go to the one under the "
                    "pointer",
                    err);
    err->code = 0;
    return 0;
}

/* Xvnc keeps a copy of what lies beneath the pointer, and misses changes to it while it has no
 * viewer. So one stays connected and asks for no pixels. It says its version, no security,
 * sharing, and that it can bear a change of size. */
static int keep_a_viewer(void)
{
    static const char greeting[] = "RFB 003.008\n\1\1\2\0\0\1\xff\xff\xff\x21";
    scoped_fd fd = socket_dial(RFB_SOCKET, SOCK_NONBLOCK, getppid());
    return fd < 0 || fd_write_all(fd, greeting, sizeof greeting - 1) < 0 ? -1 : fd_move(&fd);
}

/* Every client hears of changes to the keyboard, and a viewer of the bell. */
static void await_end(int x11_fd, int viewer_fd)
{
    char events[1024];
    struct pollfd ends[] = { { x11_fd, POLLIN }, { viewer_fd, POLLIN } };
    while (ends[0].fd >= 0 && (poll(ends, COUNT_OF(ends), -1) >= 0 || errno == EINTR))
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            if (ends[i].revents && read(ends[i].fd, events, sizeof events) <= 0)
                ends[i].fd = -1;
}

void display_manager_run(const struct display_plan *plan, const struct guest_config *config,
                         int listener, int news_fd)
{
    struct error news = { 0 };
    struct x11 x11 = { .fd = -1 };
    if (listener < 0) /* Its number must not go to anything else. */
        listener = workload_null();
    if (fd_arrange((const int[]){ workload_null(), 1, 2, listener, news_fd, asks_fd() },
                   ASK_FD + 1) < 0)
        _exit(1);
    prctl(PR_SET_NAME, "cubby-display");
    bool started = start(plan, config, &x11, &news) == 0;
    signal(SIGCHLD, SIG_IGN);
    if (started) {
        x11_relay_admit_all(LISTENER_FD);
    } else {
        scoped_free char *reason = xformat("cubby: %s", news.text);
        x11_relay_refuse_all(LISTENER_FD, reason);
    }
    close(LISTENER_FD);
    int viewer_fd = started ? keep_a_viewer() : -1;
    fd_write_all(NEWS_FD, &news, sizeof news);
    if (started)
        await_end(x11.fd, viewer_fd);
    _exit(0);
}
