#include "guest/notify.h"

#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/strings.h"

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

int notify_listen(const struct sock_fprog *filter)
{
    /* Where the kernel has that flag, a signal cannot break into a call in hand with EINTR. */
    const unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    long fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                      flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, filter);
    return (int)(fd >= 0 ? fd : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, filter));
}

void notify_serve(int listener, int (*look)(const struct seccomp_notif *call, void *user),
                  void *user)
{
    struct seccomp_notif call = { 0 };
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    int refusal = look(&call, user);
    struct seccomp_notif_resp answer = { .id = call.id,
                                         .val = refusal < 0 ? NOTIFY_DONE - refusal : 0,
                                         .error = -MAX(refusal, 0),
                                         .flags = refusal ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE };
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

bool notify_is_waiting(int listener, const struct seccomp_notif *call)
{
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

bool notify_read_path(pid_t pid, uint64_t address, char path[PATH_MAX])
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is the caller's address. */
    const struct iovec theirs = { (void *)(uintptr_t)address, PATH_MAX - 1 };
    /* This stops short at a page that is not mapped. */
    ssize_t got = process_vm_readv(pid, &(struct iovec){ path, PATH_MAX - 1 }, 1, &theirs, 1, 0);
    path[got > 0 ? got : 0] = '\0';
    return *path;
}

char *notify_reach(pid_t pid, int dir_fd, const char *path)
{
    const char *own = path_beneath(path, "/proc/self"), *open = path_beneath(path, "/dev/fd");
    if (own || open)
        return xformat("/proc/%d/%s%s", pid, own ? "" : "fd/", own ? own : open);
    if (*path == '/')
        return xstrdup(path);
    return dir_fd == AT_FDCWD ? xformat("/proc/%d/cwd/%s", pid, path)
                              : xformat("/proc/%d/fd/%d%s%s", pid, dir_fd, *path ? "/" : "", path);
}

bool notify_write(int listener, const struct seccomp_notif *call, uint64_t address,
                  const void *data, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is the caller's address. */
    const struct iovec theirs = { (void *)(uintptr_t)address, size };
    /* Or its id may be another process's by now. */
    return notify_is_waiting(listener, call) &&
           process_vm_writev((pid_t)call->pid, &(struct iovec){ (void *)data, size }, 1, &theirs, 1,
                             0) == (ssize_t)size;
}
