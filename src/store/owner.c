#include "store/owner.h"

#include <poll.h>
#include <sys/syscall.h>

#include "base/file.h"

#define START_TIME_FIELD 22

/* "PID:START_TIME:BOOT_ID" */
static char *token_of(pid_t pid)
{
    scoped_buffer stat = { 0 }, boot = { 0 };
    scoped_free char *path = xformat("/proc/%d/stat", pid);
    if (file_read(AT_FDCWD, path, 4 * KIB, &stat) < 0 ||
        file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &boot) < 0)
        return NULL;
    const char *field = strrchr(buffer_text(&stat), ')');
    for (int number = 2; field && number < START_TIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    return field ? xformat("%d:%llu:%.36s", pid, strtoull(field, NULL, 10), buffer_text(&boot))
                 : NULL;
}

char *owner_token(void)
{
    return token_of(getpid());
}

int owner_open(const char *token)
{
    pid_t pid = (pid_t)strtol(token, NULL, 10);
    scoped_fd fd = (int)syscall(SYS_pidfd_open, pid, 0);
    scoped_free char *current = fd < 0 ? NULL : token_of(pid);
    if (!current || !text_equal(current, token) || fd_wait(fd, POLLIN, 0) != 0)
        return -1;
    return fd_move(&fd);
}
