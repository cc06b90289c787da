#include "front/cli/attach.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/signal_watch.h"
#include "sandbox/attached.h"

#define INPUT_BLOCK (64 * KIB)

struct attachment {
    struct attached job;
    struct outcome *outcome;
    struct signal_watch signals;
    bool terminal, raw, reading;
    struct termios saved;
};

enum { CONTINUE = 0, FINISHED = 1 };

static void attachment_fini(struct attachment *self)
{
    if (self->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &self->saved);
    signal_watch_fini(&self->signals);
    attached_fini(&self->job);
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

static void pass_input(struct attachment *self)
{
    char block[INPUT_BLOCK];
    ssize_t got = read(STDIN_FILENO, block, sizeof block);
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    self->reading = got > 0;
    if (got > 0)
        attached_write(&self->job, (struct bytes){ block, (size_t)got });
    else if (self->terminal) /* A terminal has no end but Ctrl-D. */
        attached_write(&self->job, bytes_of("\004"));
    else
        attached_end_input(&self->job);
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
    if (number == SIGWINCH)
        attached_resize(&self->job, terminal_size());
    else if (number == SIGHUP || self->terminal || signal_watch_insists(&self->signals))
        return leave_with_signal(self, number);
    else
        attached_signal(&self->job, (unsigned)number);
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
    struct attached_news news;
    if (attached_next(&self->job, &news, self->outcome, err) < 0)
        return error_result(err);
    if (news.kind != ATTACHED_OUTPUT)
        return news.kind == ATTACHED_NOTHING ? CONTINUE : FINISHED;
    if (write_output(self, STDOUT_FILENO + news.stream, news.output) == 0)
        return CONTINUE;
    if (errno == EPIPE || errno == ECONNRESET)
        return leave_with_signal(self, SIGPIPE);
    return fail(err, errno, "cannot write the command's %s: %m", stream_names[news.stream]);
}

static int step(struct attachment *self, struct error *err)
{
    bool may_read = self->reading && !self->job.input.length;
    bool buffered = attached_has_news(&self->job);
    struct pollfd fds[] = { { .fd = self->signals.fd, .events = POLLIN },
                            { .fd = may_read ? STDIN_FILENO : -1, .events = POLLIN },
                            { .fd = attached_fd(&self->job), .events = POLLIN } };
    int ready = poll(fds, COUNT_OF(fds), buffered ? 0 : ATTACHED_CHECK_MS);
    if (ready < 0)
        return errno == EINTR ? CONTINUE : fail(err, errno, "cannot wait for the command: %m");
    if (!ready && !buffered)
        return attached_check(&self->job, err);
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
    scoped(attachment_fini) struct attachment self = { .job = ATTACHED_NONE,
                                                       .outcome = outcome,
                                                       .signals = SIGNAL_WATCH_CLOSED,
                                                       .terminal = terminal };
    struct terminal_size size = terminal_size();
    if (attached_start(&self.job, sandbox, request, terminal ? &size : NULL, err) < 0 ||
        take_over_terminal(&self, err) < 0)
        return error_result(err);
    int result;
    while ((result = step(&self, err)) == CONTINUE)
        continue;
    return MIN(result, 0);
}
