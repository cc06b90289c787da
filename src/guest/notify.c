#include "guest/notify.h"

#include <linux/audit.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"

#ifdef __aarch64__
#define OWN_ARCH AUDIT_ARCH_AARCH64
#else
#define OWN_ARCH AUDIT_ARCH_X86_64
#endif
#ifndef SYS_renameat
#define SYS_renameat SYS_renameat2
#endif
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

uint32_t notify_own_mark(void)
{
    static uint32_t mark;
    while (!mark)
        random_bytes(&mark, sizeof mark);
    return mark;
}

int notify_listen_to_job(bool renames, bool allocations)
{
    const size_t low_half = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof(uint32_t) : 0;
    const uint32_t none = UINT32_MAX;
    struct sock_filter rules[] = {
        /* A container may run 32-bit programs, whose calls have other numbers. */
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 0, 8),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allocations ? SYS_fallocate : none, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, renames ? SYS_renameat2 : none, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, renames ? SYS_renameat : none, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, renames ? (uint32_t)NOTIFY_PLAIN_RENAME : none, 2, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5]) + low_half),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, notify_own_mark(), 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return notify_listen(&(struct sock_fprog){ COUNT_OF(rules), rules });
}

void notify_serve(int listener, int (*look)(const struct seccomp_notif *call, void *user),
                  void *user)
{
    struct seccomp_notif call = { 0 };
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    int refusal = look(&call, user);
    struct seccomp_notif_resp answer = { .id = call.id,
                                         .error = -refusal,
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
