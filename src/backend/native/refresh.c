#include "backend/native/refresh.h"

#include "base/clock.h"
#include "base/fd.h"
#include "confine/mount_calls.h"

#define EVERY_MS 250

int refresh_offer(int socket_fd, int mount_fd)
{
    scoped_fd handle = (int)syscall(SYS_fspick, mount_fd, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    return handle < 0 || fd_send(socket_fd, bytes_of("."), &handle, 1) < 0 ? -1 : 0;
}

void refresh_collect(struct refresh *refresh, int socket_fd)
{
    for (int fd = -1; fd_receive(socket_fd, &(char){ 0 }, 1, &fd, 1) > 0 && fd >= 0;) {
        refresh->fds = xrealloc(refresh->fds, refresh->count + 1, sizeof(int));
        refresh->fds[refresh->count++] = fd_move(&fd);
    }
}

void refresh_tick(struct refresh *refresh)
{
    if (!refresh->count || clock_now_ms() - refresh->last_ms < EVERY_MS)
        return;
    refresh->last_ms = clock_now_ms();
    for (size_t i = 0; i < refresh->count; i++)
        if (sys_fsconfig(refresh->fds[i], FSCONFIG_SET_FLAG, "ro", NULL) == 0)
            sys_fsconfig(refresh->fds[i], FSCONFIG_CMD_RECONFIGURE, NULL, NULL);
}

void refresh_fini(struct refresh *refresh)
{
    for (size_t i = 0; i < refresh->count; i++)
        close(refresh->fds[i]);
    free(refresh->fds);
}
