#include "base/capability.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int narrow(uint64_t permitted, uint64_t effective)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct halves[2];
    if (syscall(SYS_capget, &header, halves) < 0)
        return -1;
    for (int i = 0; i < 2; i++) {
        halves[i].permitted &= (uint32_t)(permitted >> (32 * i));
        halves[i].effective = halves[i].permitted & (uint32_t)(effective >> (32 * i));
        halves[i].inheritable = 0;
    }
    return (int)syscall(SYS_capset, &header, halves);
}

int capability_keep_only(uint64_t mask)
{
    return narrow(mask, mask);
}

int capability_use_only(uint64_t mask)
{
    return narrow(UINT64_MAX, mask);
}

int capability_bound(uint64_t mask)
{
    for (unsigned cap = 0; cap < 64; cap++) {
        /* Dropping takes a capability, even where there is nothing to drop. */
        int held =
            mask >> cap & 1 || prctl(PR_CAPBSET_DROP, cap) == 0 ? 0 : prctl(PR_CAPBSET_READ, cap);
        if (held) /* EINVAL is past this kernel's last. */
            return held < 0 && errno == EINVAL ? 0 : -1;
    }
    return 0;
}

void capability_forbid_core_dumps(void)
{
    /* Only a limit of exactly 1 also stops a dump to a pipe. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0)
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
}
