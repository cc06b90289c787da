#include "sandbox/desktop/viewer.h"

#include <dlfcn.h>
#include <errno.h>
#include <openssl/evp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/utf8.h"
#include "sandbox/screen.h"

#define LOCK_FILE "input.lock"
#define PATIENCE_MS (2 * MINUTE_MS)
#define RETRY_MS 5
#define VIEWER_PATIENCE_MS (30 * SECOND_MS)
#define BLOCK (256 * KIB)
#define NOTE_MAX 500
#define CONNECTS_MAX 5
#define RECONNECT_MS 100

#ifdef OPENSSL_SHLIB_VERSION
#define PASSWORD_LIBRARY "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)
#else
#define PASSWORD_LIBRARY "libcrypto.so." SHLIB_VERSION_NUMBER
#endif
#define KEY_SIZE 8

#define FUNCTIONS(X)                                                                               \
    X(EVP_CIPHER_CTX_new)                                                                          \
    X(EVP_CIPHER_CTX_free) X(EVP_des_ede3_ecb) X(EVP_EncryptInit_ex) X(EVP_EncryptUpdate)

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    FUNCTIONS(DECLARE)
    bool loaded;
} crypto;

static void load(void)
{
    void *handle = dlopen(PASSWORD_LIBRARY, RTLD_NOW);
#define FIND(name) &&(crypto.name = (__typeof__(crypto.name))dlsym(handle, #name))
    crypto.loaded = handle FUNCTIONS(FIND);
}

static uint8_t reverse_bits(uint8_t byte)
{
    uint8_t reversed = 0;
    for (int bit = 0; bit < 8; bit++)
        reversed = (uint8_t)(reversed << 1 | (byte >> bit & 1));
    return reversed;
}

int password_respond(const char *password, const uint8_t *challenge, uint8_t *response,
                     struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!crypto.loaded)
        return fail(err, ENOTSUP,
                    "the display's password needs " PASSWORD_LIBRARY "; install OpenSSL");
    /* Triple DES with one key three times is DES, which OpenSSL 3 keeps in an optional module. */
    uint8_t keys[3][KEY_SIZE] = { 0 };
    for (size_t i = 0; i < strnlen(password, KEY_SIZE); i++)
        keys[0][i] = keys[1][i] = keys[2][i] = reverse_bits((uint8_t)password[i]);
    int size = 0;
    EVP_CIPHER_CTX *cipher = crypto.EVP_CIPHER_CTX_new();
    if (cipher &&
        crypto.EVP_EncryptInit_ex(cipher, crypto.EVP_des_ede3_ecb(), NULL, (uint8_t *)keys, NULL))
        crypto.EVP_EncryptUpdate(cipher, response, &size, challenge, PASSWORD_CHALLENGE);
    crypto.EVP_CIPHER_CTX_free(cipher);
    explicit_bzero(keys, sizeof keys);
    if (size != PASSWORD_CHALLENGE)
        return fail(err, ENOTSUP, "the display's password needs DES, which this OpenSSL refuses");
    return 0;
}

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

uint64_t turn_ended_ms_ago(const struct sandbox *sandbox)
{
    struct stat lock;
    if (fstatat(sandbox->dir_fd, LOCK_FILE, &lock, 0) < 0)
        return UINT64_MAX;
    uint64_t now_ms = clock_wall_ms();
    uint64_t ended_ms =
        (uint64_t)lock.st_mtim.tv_sec * SECOND_MS + (uint64_t)lock.st_mtim.tv_nsec / 1000000;
    return now_ms - MIN(now_ms, ended_ms);
}

void viewer_fini(struct viewer *viewer)
{
    /* The call may have been cancelled, so this cannot wait. Little else is ever unsent. */
    if (viewer->buttons) {
        viewer_point(viewer, viewer->x, viewer->y, 0);
        send(viewer->wire.fd, viewer->rfb.out.data, viewer->rfb.out.length, MSG_NOSIGNAL);
    }
    wire_fini(&viewer->wire);
    wire_fini(&viewer->presence);
    rfb_fini(&viewer->rfb);
    free(viewer->note);
    *viewer = VIEWER_CLOSED;
}

static int hung_up(struct error *err)
{
    return fail(err, ECONNRESET, "the display or its sandbox stopped during the call");
}

static int flush(struct viewer *viewer, struct error *err)
{
    struct buffer *out = &viewer->rfb.out;
    int result = wire_write(&viewer->wire, out->data, out->length, err);
    buffer_consume(out, out->length);
    return result == 0 || result == -ECANCELED || result == -ETIMEDOUT ? result : hung_up(err);
}

static int parse_input(struct viewer *viewer, struct error *err)
{
    struct buffer *in = &viewer->wire.in;
    ssize_t used = rfb_parse(&viewer->rfb, in->data, in->length, err);
    if (used < 0)
        return error_result(err);
    buffer_consume(in, (size_t)used);
    return 0;
}

/* Sends what is due and takes one block: 1, or 0 if none came before `until_ms`. */
static int exchange(struct viewer *viewer, uint64_t until_ms, struct error *err)
{
    struct wire *wire = &viewer->wire;
    if (flush(viewer, err) < 0)
        return error_result(err);
    int ready = fd_await(wire->fd, POLLIN, until_ms, wire->cancel_fd, err);
    if (ready <= 0)
        return ready;
    ssize_t got = buffer_read(&wire->in, wire->fd, BLOCK);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        return hung_up(err);
    return parse_input(viewer, err) < 0 ? error_result(err) : 1;
}

/* The deadline also holds for a display that keeps sending something else. */
static int exchange_by(struct viewer *viewer, uint64_t deadline_ms, struct error *err)
{
    if (clock_now_ms() >= deadline_ms)
        return fail(err, ETIMEDOUT, "the display did not answer in time; restart the sandbox");
    return exchange(viewer, deadline_ms, err);
}

static int shake_hands(struct viewer *viewer, struct error *err)
{
    uint64_t deadline_ms = clock_now_ms() + VIEWER_PATIENCE_MS;
    viewer->wire.patience_ms = VIEWER_PATIENCE_MS;
    int result = parse_input(viewer, err);
    while (result >= 0 && !viewer->rfb.ready)
        result = exchange_by(viewer, deadline_ms, err);
    return MIN(result, 0);
}

int viewer_open_screen(struct viewer *viewer, const struct box_screen *screen, int cancel_fd,
                       struct error *err)
{
    wire_init(&viewer->wire, screen->fd, cancel_fd, VIEWER_PATIENCE_MS);
    if (fd_set_nonblocking(screen->fd) < 0)
        return fail(err, errno, "cannot use the display's connection: %m");
    viewer->hypervisor = true;
    viewer->rfb.password = *screen->password ? screen->password : NULL;
    int result = shake_hands(viewer, err);
    viewer->rfb.password = NULL;
    return result;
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
    buffer_consume(&wire->in, wire->held);
    wire->held = 0;
    return shake_hands(viewer, err);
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

static int fetch(struct viewer *viewer, struct rfb_area area, struct error *err)
{
    struct rfb *rfb = &viewer->rfb;
    uint64_t deadline_ms = clock_now_ms() + VIEWER_PATIENCE_MS;
    uint64_t wanted = rfb->painted + (uint64_t)area.width * area.height;
    /* A server may answer in parts, or first with no pixels at all. Each answer ends a request. */
    for (uint64_t asked_at = UINT64_MAX; rfb->painted < wanted || rfb->updating;) {
        if (asked_at != rfb->updates && !rfb->updating) {
            rfb_request(rfb, area, false);
            asked_at = rfb->updates;
        }
        if (exchange_by(viewer, deadline_ms, err) < 0)
            return error_result(err);
    }
    return 0;
}

int viewer_sync(struct viewer *viewer, struct error *err)
{
    return fetch(viewer, (struct rfb_area){ 0, 0, 1, 1 }, err);
}

int viewer_pause(struct viewer *viewer, uint64_t ms, struct error *err)
{
    for (uint64_t until_ms = clock_now_ms() + ms; clock_now_ms() < until_ms;)
        if (exchange(viewer, until_ms, err) < 0)
            return error_result(err);
    return 0;
}

void viewer_point(struct viewer *viewer, unsigned x, unsigned y, uint8_t buttons)
{
    viewer->x = x;
    viewer->y = y;
    viewer->buttons = buttons;
    rfb_pointer(&viewer->rfb, x, y, buttons);
}

static struct rfb_area whole_screen(const struct viewer *viewer)
{
    return (struct rfb_area){ 0, 0, viewer->rfb.width, viewer->rfb.height };
}

int viewer_capture(struct viewer *viewer, struct error *err)
{
    return fetch(viewer, whole_screen(viewer), err);
}

int viewer_watch(struct viewer *viewer, struct error *err)
{
    rfb_request(&viewer->rfb, whole_screen(viewer), true);
    return flush(viewer, err);
}

int viewer_await_change(struct viewer *viewer, uint64_t until_ms, struct error *err)
{
    const struct rfb *rfb = &viewer->rfb;
    uint64_t painted = rfb->painted, updates = rfb->updates;
    do {
        /* An update that has begun is always finished, or the frame would be torn. */
        int result = exchange(viewer, until_ms, err);
        while (result >= 0 && rfb->updating)
            result = exchange_by(viewer, until_ms + VIEWER_PATIENCE_MS, err);
        if (result < 0 || rfb->painted > painted)
            return result < 0 ? result : 1;
        if (rfb->updates > updates && viewer_watch(viewer, err) < 0)
            return error_result(err);
        updates = rfb->updates;
    } while (clock_now_ms() < until_ms);
    return 0;
}
