#include "sandbox/desktop/turn.h"

#include <poll.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"

#define LOCK_FILE "input.lock"
#define PATIENCE_MS (2 * MINUTE_MS)
#define RETRY_MS 5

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
