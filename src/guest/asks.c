#include "guest/asks.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"

#define LOCK_PATIENCE_MS 200

static int line_fd = -1;

void asks_begin(void)
{
    line_fd = fcntl(ASK_FD, F_SETFD, FD_CLOEXEC) < 0 ? -1 : ASK_FD;
}

int asks_fd(void)
{
    return line_fd;
}

static int lock(short type)
{
    return TEMP_FAILURE_RETRY(fcntl(line_fd, F_SETLKW, &(struct flock){ .l_type = type }));
}

/* A reaper does nothing else while it waits, and the packages take seconds. */
static int lock_soon(void)
{
    for (int tries = 0; fcntl(line_fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0;
         tries++) {
        if (tries == LOCK_PATIENCE_MS)
            return -1;
        clock_sleep_ms(1);
    }
    return 0;
}

int asks_send(struct ask ask, struct ask_answer *answer, int *passed_fd, struct error *err)
{
    if (line_fd < 0)
        return fail(err, ENOTSUP, "only the native backend can do that");
    scoped_fd fd = -1;
    random_bytes(&ask.serial, sizeof ask.serial);
    bool heard =
        (ask.kind == ASK_DISK || ask.kind == ASK_ALLOCATED ? lock_soon() : lock(F_WRLCK)) == 0 &&
        write(line_fd, &ask, sizeof ask) == sizeof ask;
    /* A reaper that was killed while it waited has left its answer behind. */
    while (heard &&
           (heard = fd_receive(line_fd, answer, sizeof *answer, &fd, 1) == sizeof *answer) &&
           answer->serial != ask.serial)
        fd_drop(&fd);
    lock(F_UNLCK);
    if (!heard)
        return fail(err, EPIPE, "the sandbox's keeper does not answer");
    if (answer->failure.code)
        return fail(err, answer->failure.code, "%s", answer->failure.text);
    if (passed_fd)
        *passed_fd = fd_move(&fd);
    return 0;
}
