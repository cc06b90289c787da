#include "guest/input.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/clock.h"
#include "base/fd.h"
#include "link/protocol.h"

#define LINE_MAX_BYTES 4095 /* The kernel drops the rest of a longer line. */
#define FIRST_REMINDER_MS 10
#define CLEAR_EVERY 7 /* Reminders. */

static bool reads_by_line(const struct input *input)
{
    struct termios mode;
    return tcgetattr(input->fd, &mode) == 0 && mode.c_lflag & ICANON;
}

/* A terminal's input has no end but Ctrl-D, which ends only one read, and is lost if the program
 * changes modes before it reads. So it is typed again whenever the last one has gone. A line
 * editor heeds it only on an empty line, and Python's puts a lost one there as a NUL. So from
 * about a second on, Ctrl-U now and then goes first. */
static void remind(void *user)
{
    struct input *input = user;
    scoped_fd theirs = ioctl(input->fd, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    bool clears = ++input->reminders % CLEAR_EVERY == 0 && !reads_by_line(input);
    const char *keys = clears ? "\025\004" : "\004";
    if (!fd_is_readable(theirs) && write(input->fd, keys, strlen(keys)) < 0 && errno != EAGAIN)
        return;
    input->reminder_ms = MIN(2 * input->reminder_ms, SECOND_MS);
    timer_start(input->reminder, input->reminder_ms);
}

static void feed(void *user, unsigned events)
{
    (void)events;
    struct input *input = user;
    struct buffer *waiting = &input->waiting;
    ssize_t taken = waiting->length ? write(input->fd, waiting->data, waiting->length) : 0;
    /* A full terminal that nobody has open any more stays ready for ever. */
    bool broken = taken < 0 && (errno != EAGAIN || fd_wait(input->fd, POLLHUP, 0) > 0);
    buffer_consume(waiting, (size_t)MAX(taken, 0));
    if (taken > 0 && input->taken)
        input->taken(input->user, (size_t)taken);
    bool ended = input->ending && !waiting->length;
    if (broken || (ended && !input->terminal)) {
        input_close(input);
        return;
    }
    watch_set(input->watch, waiting->length ? WATCH_WRITE : 0);
    if (ended)
        timer_start(input->reminder, input->reminder_ms = FIRST_REMINDER_MS);
}

void input_open(struct input *input, struct loop *loop, int fd, bool terminal)
{
    *input = (struct input){ .fd = fd,
                             .terminal = terminal,
                             .watch = watch_new(loop, fd, 0, feed, input),
                             .reminder = timer_new(loop, remind, input) };
    fd_set_nonblocking(fd);
}

void input_close(struct input *input)
{
    if (input->fd < 0)
        return;
    watch_free(take(input->watch));
    timer_free(take(input->reminder));
    fd_drop(&input->fd);
    buffer_fini(&input->waiting);
}

void input_write(struct input *input, struct bytes data)
{
    if (input->fd < 0)
        return;
    buffer_append(&input->waiting, data.data, data.size);
    feed(input, WATCH_WRITE);
}

int input_type(struct input *input, struct bytes text, struct error *err)
{
    scoped_buffer typed = { 0 };
    if (input->waiting.length + text.size > JOB_TYPED_MAX)
        return fail(err, EAGAIN, "the job would have over 1 MiB of input that it has not read");
    if (!input->terminal) {
        input_write(input, text);
        return 0;
    }
    bool by_line = reads_by_line(input);
    for (size_t i = 0, line = 0; i < text.size; i++) {
        char byte = text.data[i];
        line = byte == '\n' || byte == '\r' ? 0 : line + 1;
        if (by_line && line > LINE_MAX_BYTES)
            return fail(err, E2BIG,
                        "a terminal takes at most %d bytes in a line; put the text in a file, or "
                        "run the command without a terminal",
                        LINE_MAX_BYTES);
        if (byte != '\n' || !i || text.data[i - 1] != '\r')
            buffer_append(&typed, byte == '\n' ? "\r" : &byte, 1);
    }
    input_write(input, buffer_bytes(&typed));
    return 0;
}

void input_end(struct input *input)
{
    input->ending = true;
    input_write(input, bytes_of(""));
}

void input_press(struct input *input, struct bytes keys)
{
    scoped_buffer sent = { 0 };
    buffer_append(&sent, keys.data, keys.size);
    for (char *at = buffer_text(&sent); input->application_keys && (at = strstr(at, "\033[")); at++)
        if (at[2] && strchr("ABCDHF", at[2]))
            at[1] = 'O';
    input_write(input, buffer_bytes(&sent));
}

void input_hear(struct input *input, struct bytes output)
{
    const char *end = output.data + output.size;
    for (const char *at = output.data; (at = memmem(at, (size_t)(end - at), "\033[", 2)); at++) {
        if (end - at >= 5 && memcmp(at + 2, "?1", 2) == 0 && (at[4] == 'h' || at[4] == 'l'))
            input->application_keys = at[4] == 'h';
        /* Some prompts wait until they are told where the cursor is. */
        if (end - at >= 4 && memcmp(at + 2, "6n", 2) == 0 && !input->waiting.length)
            input_write(input, bytes_of("\033[1;1R"));
    }
}
