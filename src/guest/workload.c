#include "guest/workload.h"

#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/capability.h"
#include "base/fd.h"
#include "base/file.h"
#include "link/restrict.h"

/* Before version 3, Landlock lets any file be truncated. */
#define LANDLOCK_VERSION_MIN 3
#define X32_BIT 0x40000000U
#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define IF_EQUAL(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)

/* All of that version's rights but reading and executing. */
#define ACCESS_WRITES                                                                              \
    (((1ULL << 15) - 1) &                                                                          \
     ~(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR))

/* A folder that is not there is passed over. */
static int allow_writes(int ruleset, const char *folder, size_t length)
{
    char path[PATH_MAX] = "";
    memcpy(path, folder, MIN(length, sizeof path - 1));
    scoped_fd fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = { .allowed_access = ACCESS_WRITES, .parent_fd = fd };
    return fd < 0
               ? 0
               : (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static int restrict_writes(const char *folders)
{
    struct landlock_ruleset_attr handled = { .handled_access_fs = ACCESS_WRITES };
    if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) <
        LANDLOCK_VERSION_MIN) {
        errno = ENOTSUP;
        return -1;
    }
    scoped_fd ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return -1;
    for (size_t length; *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        if (allow_writes(ruleset, folders, length) < 0)
            return -1;
    }
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}

int restrict_self(void)
{
    const char *caps = getenv(RESTRICT_CAPS), *folders = getenv(RESTRICT_WRITES);
    if (!caps && !folders)
        return 0;
    /* This is also what keeps root from getting its capabilities back at the exec. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || (folders && restrict_writes(folders) < 0))
        return -1;
    return caps ? capability_keep_only(~strtoull(caps, NULL, 16)) : 0;
}

static struct rlimit inherited_files;
static const char *own_cgroup;
static int null_fd = -1;

int workload_prepare(const char *cgroup)
{
    own_cgroup = cgroup;
    if ((null_fd = open("/dev/null", O_RDWR | O_CLOEXEC | O_NONBLOCK)) < 0 ||
        capability_bound(~CAPS_GUEST_ONLY) < 0)
        return -1;
    /* Or root would get back, at its next exec, the capabilities that workloads give up. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        getrlimit(RLIMIT_NOFILE, &inherited_files) < 0)
        return -1;
    rlim_t most = inherited_files.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most });
}

int workload_null(void)
{
    return null_fd;
}

void workload_inherit_environment(struct strings *env)
{
    for (char **item = environ; item && *item; item++) {
        scoped_free char *name = xstrndup(*item, strcspn(*item, "="));
        if (!strings_lookup(env, name))
            strings_add(env, *item);
    }
}

static int lower_limit(int resource, uint64_t value)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, value);
    return value ? setrlimit(resource, &limit) : 0;
}

int workload_limit_processes(const struct guest_config *config)
{
    return lower_limit(RLIMIT_NPROC, config->max_processes);
}

int workload_enter(const struct guest_config *config)
{
    if ((own_cgroup && file_put(AT_FDCWD, own_cgroup, "0") < 0) ||
        file_put(AT_FDCWD, "/proc/self/oom_score_adj", "1000") < 0 ||
        workload_limit_processes(config) < 0 ||
        lower_limit(RLIMIT_FSIZE, config->max_file_bytes) < 0 ||
        setrlimit(RLIMIT_NOFILE, &inherited_files) < 0)
        return -1;
    return capability_keep_only(CAPS_WORKLOAD);
}

int workload_forbid_prlimit(struct error *err)
{
    enum { PRLIMIT_I386 = 340, PRLIMIT_ARM = 369 };
    struct sock_filter rules[] = {
        LOAD(offsetof(struct seccomp_data, arch)),
        IF_EQUAL(AUDIT_ARCH_I386, 0, 2),
        LOAD(offsetof(struct seccomp_data, nr)),
        IF_EQUAL(PRLIMIT_I386, 6, 13),
        IF_EQUAL(AUDIT_ARCH_ARM, 0, 2),
        LOAD(offsetof(struct seccomp_data, nr)),
        IF_EQUAL(PRLIMIT_ARM, 3, 10),
        LOAD(offsetof(struct seccomp_data, nr)),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ~X32_BIT),
        IF_EQUAL(SYS_prlimit64, 0, 7),
        /* It is prlimit(). The pid must be 0, or both halves of the pointer to the new limit. */
        LOAD(offsetof(struct seccomp_data, args[0]) + (BYTE_ORDER == BIG_ENDIAN ? 4 : 0)),
        IF_EQUAL(0, 5, 0),
        LOAD(offsetof(struct seccomp_data, args[2])),
        IF_EQUAL(0, 0, 2),
        LOAD(offsetof(struct seccomp_data, args[2]) + 4),
        IF_EQUAL(0, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT_OF(rules), rules }) <
            0)
        return fail(err, errno, "cannot filter system calls: %m");
    return 0;
}
