#include "cli/attach.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/clock.h"
#include "base/signal_watch.h"

#define INPUT_BLOCK (64 * KIB)

struct attachment {
    struct sandbox *sandbox;
    struct outcome *outcome;
    struct wire wire;
    struct buffer message;
    struct signal_watch signals;
    bool terminal, raw, reading;
    struct termios saved;
    size_t unacknowledged;
};

enum { CONTINUE = 0, FINISHED = 1 };

static void attachment_fini(struct attachment *self)
{
    if (self->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &self->saved);
    signal_watch_fini(&self->signals);
    wire_fini(&self->wire);
    buffer_fini(&self->message);
}

static bool in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

bool attach_is_interactive(void)
{
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO) &&
           !in_background();
}

static struct terminal_size terminal_size(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_row)
        return (struct terminal_size){ 24, 80 };
    return (struct terminal_size){ size.ws_row, size.ws_col };
}

/* If the job has just ended this fails, and its outcome is still there to read. */
static void send_quietly(struct attachment *self)
{
    fd_write_all(self->wire.fd, self->message.data, self->message.length);
}

static void pass_input(struct attachment *self)
{
    char block[INPUT_BLOCK];
    ssize_t got = read(STDIN_FILENO, block, sizeof block);
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    self->reading = got > 0;
    if (got <= 0 && self->terminal) { /* A terminal has no end but Ctrl-D. */
        block[0] = '\004';
        got = 1;
    }
    self->unacknowledged += (size_t)MAX(got, 0);
    message_begin(&self->message, JOB_INPUT);
    message_add_bytes(&self->message, FIELD_DATA, block, (size_t)MAX(got, 0));
    send_quietly(self);
}

static int leave_with_signal(struct attachment *self, int number)
{
    self->outcome->status = JOB_STOPPED;
    self->outcome->exit_code = 128 + number;
    return FINISHED;
}

static int pass_signal(struct attachment *self)
{
    int number = signal_watch_next(&self->signals);
    if (!number)
        return CONTINUE;
    if (number == SIGWINCH) {
        struct terminal_size size = terminal_size();
        message_begin(&self->message, JOB_RESIZE);
        message_add_number(&self->message, FIELD_ROWS, size.rows);
        message_add_number(&self->message, FIELD_COLUMNS, size.columns);
    } else if (number == SIGHUP || self->terminal || signal_watch_insists(&self->signals)) {
        return leave_with_signal(self, number);
    } else {
        message_begin(&self->message, JOB_SIGNAL);
        message_add_number(&self->message, FIELD_SIGNAL, (unsigned)number);
    }
    send_quietly(self);
    return CONTINUE;
}

/* A signal must not end us while the terminal is raw, or it would stay so. */
static int write_output(const struct attachment *self, int fd, struct bytes data)
{
    return self->raw ? fd_write_all(fd, data.data, data.size)
                     : signal_watch_write(&self->signals, fd, data.data, data.size);
}

static int handle_message(struct attachment *self, struct error *err)
{
    struct message message;
    if (wire_receive(&self->wire, &message, err) < 0)
        return error_result(err);
    if (message.type == JOB_INPUT_TAKEN) {
        self->unacknowledged -= MIN(self->unacknowledged, message_number(&message, FIELD_SIZE));
        return CONTINUE;
    }
    if (message.type != JOB_OUTPUT) {
        int result =
            outcome_read(self->outcome, self->sandbox, &message, &(struct output_view){ 0 }, err);
        return result < 0 ? result : FINISHED;
    }
    int stream = message_number(&message, FIELD_STREAM) == STREAM_OUT ? STREAM_OUT : STREAM_ERR;
    if (write_output(self, STDOUT_FILENO + stream, message_bytes(&message, FIELD_DATA)) == 0)
        return CONTINUE;
    if (errno == EPIPE || errno == ECONNRESET)
        return leave_with_signal(self, SIGPIPE);
    return fail(err, errno, "cannot write the command's %s: %m", stream_names[stream]);
}

static int step(struct attachment *self, struct error *err)
{
    bool may_read = self->reading && self->unacknowledged + INPUT_BLOCK <= JOB_INPUT_WINDOW;
    bool buffered = wire_has_message(&self->wire);
    struct pollfd fds[] = { { .fd = self->signals.fd, .events = POLLIN },
                            { .fd = may_read ? STDIN_FILENO : -1, .events = POLLIN },
                            { .fd = self->wire.fd, .events = POLLIN } };
    int ready = poll(fds, COUNT_OF(fds), buffered ? 0 : WIRE_CHECK_MS);
    if (ready < 0)
        return errno == EINTR ? CONTINUE : fail(err, errno, "cannot wait for the command: %m");
    if (!ready && !buffered)
        return self->wire.check(self->wire.fd, err);
    if (fds[0].revents)
        return pass_signal(self);
    if (fds[1].revents)
        pass_input(self);
    return buffered || fds[2].revents ? handle_message(self, err) : CONTINUE;
}

static int take_over_terminal(struct attachment *self, struct error *err)
{
    if (signal_watch_init(&self->signals, true, err) < 0)
        return error_result(err);
    if (self->terminal && tcgetattr(STDIN_FILENO, &self->saved) == 0) {
        struct termios raw = self->saved;
        cfmakeraw(&raw);
        self->raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    }
    /* To read the terminal from the background would stop us. */
    self->reading = !in_background();
    return 0;
}

int attach_run(struct sandbox *sandbox, const struct job_request *request, bool terminal,
               struct outcome *outcome, struct error *err)
{
    scoped(attachment_fini) struct attachment self = { .sandbox = sandbox,
                                                       .outcome = outcome,
                                                       .wire = WIRE_CLOSED,
                                                       .signals = SIGNAL_WATCH_CLOSED,
                                                       .terminal = terminal };
    struct terminal_size size = terminal_size();
    uint64_t began_ms = clock_now_ms();
    if (jobs_attach(sandbox, request, terminal ? &size : NULL, &self.wire, err) < 0 ||
        take_over_terminal(&self, err) < 0)
        return error_result(err);
    int result;
    while ((result = step(&self, err)) == CONTINUE)
        continue;
    if (failed_as(result, err, REASON_DISCONNECTED))
        outcome_of_lost_box(outcome, sandbox, clock_now_ms() - began_ms);
    return failed_as(result, err, REASON_DISCONNECTED) ? 0 : MIN(result, 0);
}
