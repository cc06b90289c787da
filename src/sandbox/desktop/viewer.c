#include "sandbox/desktop/viewer.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/utf8.h"
#include "sandbox/desktop/desktop.h"
#include "sandbox/screen.h"

#define LOCK_FILE "input.lock"
#define PATIENCE_MS (2 * MINUTE_MS)
#define RETRY_MS 5
#define NOTE_MAX 500
#define CONNECTS_MAX 5
#define RECONNECT_MS 100
#define STILL_MS 35        /* Two frames without a change show that nothing is moving. */
#define AFTER_INPUT_MS 300 /* For a program to begin its response. */
#define ATTEMPTS_MAX 3
#define PNG_MAX (64 * MIB)

enum { RFB_KEY = 4, RFB_POINTER = 5 };

int turn_take(const struct sandbox *sandbox, struct error *err)
{
    uint64_t deadline_ms = clock_now_ms() + PATIENCE_MS;
    scoped_fd fd = openat(sandbox->dir_fd, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    while (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return fail(err, errno, "cannot lock the sandbox's mouse and keyboard: %m");
        if (fd_wait(sandbox->caller->cancel_fd, POLLIN, RETRY_MS) > 0)
            return fail_cancelled(err);
        if (clock_now_ms() > deadline_ms)
            return fail(err, EBUSY, "another call is using the mouse and keyboard; try again");
    }
    return fd_move(&fd);
}

void turn_end(int *fd)
{
    if (*fd < 0)
        return;
    futimens(*fd, NULL);
    flock(*fd, LOCK_UN); /* A keeper that was forked meanwhile may share the descriptor. */
    fd_drop(fd);
}

/* UINT64_MAX if there has been no input. */
static uint64_t turn_ended_ms_ago(const struct sandbox *sandbox)
{
    struct stat lock;
    if (fstatat(sandbox->dir_fd, LOCK_FILE, &lock, 0) < 0)
        return UINT64_MAX;
    uint64_t now_ms = clock_wall_ms();
    uint64_t ended_ms =
        (uint64_t)lock.st_mtim.tv_sec * SECOND_MS + (uint64_t)lock.st_mtim.tv_nsec / 1000000;
    return now_ms - MIN(now_ms, ended_ms);
}

void viewer_key(struct viewer *viewer, uint32_t keysym, bool down)
{
    const uint32_t event[] = { htobe32(RFB_KEY << 24 | (unsigned)down << 16), htobe32(keysym) };
    buffer_append(&viewer->events, event, sizeof event);
}

void viewer_point(struct viewer *viewer, unsigned x, unsigned y, uint8_t buttons)
{
    const uint16_t event[] = { htobe16(RFB_POINTER << 8 | buttons), htobe16((uint16_t)x),
                               htobe16((uint16_t)y) };
    buffer_append(&viewer->events, event, sizeof event);
    viewer->x = x;
    viewer->y = y;
    viewer->buttons = buttons;
}

void viewer_fini(struct viewer *viewer)
{
    helper_fini(&viewer->reader);
    /* The call may have been cancelled, so this cannot wait. Little else is ever unsent. */
    if (viewer->buttons) {
        viewer_point(viewer, viewer->x, viewer->y, 0);
        send(viewer->wire.fd, viewer->events.data, viewer->events.length, MSG_NOSIGNAL);
    }
    wire_fini(&viewer->wire);
    wire_fini(&viewer->presence);
    buffer_fini(&viewer->events);
    free(viewer->note);
    *viewer = VIEWER_CLOSED;
}

/* Not wire_write(), which would read the display's last words. */
static int send_events(struct viewer *viewer, struct error *err)
{
    struct buffer *events = &viewer->events;
    for (uint64_t until_ms = clock_now_ms() + DISPLAY_PATIENCE_MS; events->length;) {
        int ready = fd_await(viewer->wire.fd, POLLOUT, until_ms, viewer->wire.cancel_fd, err);
        ssize_t sent =
            ready > 0 ? send(viewer->wire.fd, events->data, events->length, MSG_NOSIGNAL) : -1;
        if (ready < 0)
            return ready;
        if (sent < 0)
            return fail(err, ECONNRESET, "the display or its sandbox stopped during the call");
        buffer_consume(events, (size_t)sent);
    }
    return 0;
}

static int take_answer(struct viewer *viewer, struct buffer *png, struct error *err)
{
    struct message answer;
    if (helper_receive(&viewer->reader, &answer, err) < 0)
        return error_result(err);
    viewer->width = (unsigned)message_number(&answer, FIELD_COLUMNS);
    viewer->height = (unsigned)message_number(&answer, FIELD_ROWS);
    uint64_t size = MIN(message_number(&answer, FIELD_SIZE), PNG_MAX);
    return png ? wire_read(&viewer->reader.wire, png, size, err) : 0;
}

static int give_order(struct viewer *viewer, uint64_t quiet_ms, struct buffer *png,
                      struct error *err)
{
    scoped_buffer order = { 0 };
    message_begin(&order, png ? SCREEN_CAPTURE : SCREEN_SYNC);
    message_add_number(&order, FIELD_WAIT_MS, quiet_ms);
    if (send_events(viewer, err) < 0 || wire_send(&viewer->reader.wire, &order, err) < 0)
        return error_result(err);
    return take_answer(viewer, png, err);
}

int viewer_sync(struct viewer *viewer, struct error *err)
{
    return give_order(viewer, 0, NULL, err);
}

int viewer_pause(struct viewer *viewer, uint64_t ms, struct error *err)
{
    return send_events(viewer, err) < 0 ? error_result(err)
                                        : fd_pause(ms, viewer->wire.cancel_fd, err);
}

static int shake_hands(struct viewer *viewer, const char *password, struct error *err)
{
    scoped_buffer request = { 0 };
    viewer->wire.patience_ms = DISPLAY_PATIENCE_MS;
    message_begin(&request, MESSAGE_OK);
    message_add_text(&request, FIELD_TEXT, password);
    wire_describe(&viewer->wire, &request);
    const struct helper_plan plan = {
        "screen", "cubby-screen",         NULL, &(struct helper_file){ viewer->wire.fd }, 1,
        &request, &viewer->wire.cancel_fd
    };
    if (helper_start(&plan, &viewer->reader, err) < 0)
        return error_result(err);
    viewer->reader.wire.patience_ms = 3 * DISPLAY_PATIENCE_MS;
    return take_answer(viewer, NULL, err);
}

int viewer_open_screen(struct viewer *viewer, const struct box_screen *screen, int cancel_fd,
                       struct error *err)
{
    wire_init(&viewer->wire, screen->fd, cancel_fd, 0);
    if (fd_set_nonblocking(screen->fd) < 0)
        return fail(err, errno, "cannot use the display's connection: %m");
    viewer->hypervisor = true;
    return shake_hands(viewer, *screen->password ? screen->password : NULL, err);
}

static int open_hypervisor(struct viewer *viewer, struct sandbox *sandbox,
                           const struct backend *backend, struct error *err)
{
    struct message accepted;
    struct box_screen screen = { .fd = -1 };
    const struct box_spec spec = sandbox_spec(sandbox);
    scoped_buffer dial = { 0 };
    message_begin(&dial, KEEPER_DIAL);
    if (sandbox_ask_keeper(sandbox, &dial, &viewer->presence, &accepted, err) < 0 ||
        backend->screen(&spec, &screen, err) < 0)
        return error_result(err);
    return viewer_open_screen(viewer, &screen, sandbox->caller->cancel_fd, err);
}

static int open_guest(struct viewer *viewer, struct sandbox *sandbox, struct error *err)
{
    struct message reply;
    struct wire *wire = &viewer->wire;
    scoped_buffer request = { 0 };
    message_begin(&request, DESKTOP_CONNECT);
    screen_describe(sandbox, &request);
    if (sandbox_ask_guest(sandbox, NULL, &request, wire, err) < 0 ||
        wire_expect(wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    const char *note = message_text(&reply, FIELD_NOTE);
    scoped_free char *short_note = note ? xstrndup(note, strnlen(note, NOTE_MAX)) : NULL;
    viewer->note = note ? utf8_printable(short_note) : NULL;
    return shake_hands(viewer, NULL, err);
}

int viewer_open(struct viewer *viewer, struct sandbox *sandbox, struct error *err)
{
    if (sandbox->backend->screen)
        return open_hypervisor(viewer, sandbox, sandbox->backend, err);
    /* The guest takes a moment to notice that a display has ended, and to offer a new one. */
    for (int connects = 1;; connects++) {
        int result = open_guest(viewer, sandbox, err);
        if ((result != -EBUSY && result != -ECONNRESET) || connects == CONNECTS_MAX)
            return result;
        viewer_fini(viewer);
        clock_sleep_ms(RECONNECT_MS);
    }
}

void desktop_picture_fini(struct desktop_picture *picture)
{
    buffer_fini(&picture->png);
    free(take(picture->note));
}

int desktop_screenshot(struct sandbox *sandbox, bool settle, struct desktop_picture *out,
                       struct error *err)
{
    if (sandbox->caller->context->settings->desktop.gui == GUI_OFF)
        return fail(err, EPERM,
                    "screenshots are off; start cubby with --gui view or --gui control");
    for (int attempts = 1;; attempts++) {
        scoped_viewer viewer = VIEWER_CLOSED;
        if (viewer_open(&viewer, sandbox, err) < 0)
            return error_result(err);
        uint64_t quiet_ms =
            AFTER_INPUT_MS - MIN(turn_ended_ms_ago(sandbox), AFTER_INPUT_MS - STILL_MS);
        int result = give_order(&viewer, settle ? quiet_ms : 0, &out->png, err);
        out->width = viewer.width;
        out->height = viewer.height;
        if (result == 0)
            out->note = take(viewer.note);
        if (result != -EBUSY || attempts == ATTEMPTS_MAX)
            return result;
    }
}
