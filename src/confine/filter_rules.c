/* A build tool: prints the filters of filter.h as C, for the architecture that argv[1] names.
 * Compiling them here saves every sandbox more than a millisecond. */
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "filter_code.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define LOW_32 0xffffffffU /* The kernel ignores the upper half of an int argument. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, LOW_32, value)
#define SOCKET_TYPE_MASK 0xf
#define UNKNOWN_CALL SCMP_ACT_ERRNO(ENOSYS)
#define FOREIGN_CALL SCMP_ACT_KILL_PROCESS /* By SIGSYS, which an outcome can explain. */
#define X32_BIT 0x40000000U

#define CHOWN_CALLS "chown fchown fchownat lchown"

/* A name that the architecture lacks is passed over. Anything not listed gets ENOSYS, which makes
 * C libraries fall back to an older call. That includes clone3, whose flags cannot be inspected. */
static const char *const box_calls[] = {
    /* Files */
    "access chdir chmod close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2",
    "fadvise64 fchdir fchmod fchmodat fchmodat2 fcntl fdatasync flock fstat fstatfs fsync",
    "ftruncate futimesat getcwd getdents getdents64 link linkat lseek lstat mkdir mkdirat mknod",
    "mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev",
    "pwritev2 read readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile",
    "splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask",
    "unlink unlinkat utime utimensat utimes write writev ioctl",
    CHOWN_CALLS,
    "getxattr fgetxattr lgetxattr listxattr flistxattr llistxattr removexattr fremovexattr",
    "lremovexattr setxattr fsetxattr lsetxattr",
    /* Waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2",
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select",
    "io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit",
    /* Memory */
    "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect",
    "mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect map_shadow_stack",
    /* Processes and threads */
    "arch_prctl execve execveat exit exit_group fork vfork futex futex_waitv get_robust_list",
    "set_robust_list set_tid_address rseq getpgid getpgrp getpid getppid getsid gettid setpgid",
    "setsid wait4 waitid prctl pidfd_open pidfd_send_signal getrlimit setrlimit getrusage times",
    "getpriority setpriority ioprio_get ioprio_set getcpu sched_get_priority_max",
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler",
    "sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler",
    "sched_yield",
    /* Debugging and confining the sandbox's own programs */
    "ptrace process_vm_readv process_vm_writev seccomp landlock_add_rule landlock_create_ruleset",
    "landlock_restrict_self",
    /* Users */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid",
    "setgid setgroups setregid setresgid setresuid setreuid setuid",
    /* Signals and time */
    "alarm kill pause restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo",
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4",
    "tgkill tkill clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep",
    "setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime",
    "timerfd_create timerfd_gettime timerfd_settime",
    /* Sockets, and IPC within the namespace */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg",
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown mq_getsetattr mq_notify mq_open",
    "mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop",
    "semtimedop shmat shmctl shmdt shmget",
    /* The machine */
    "getrandom sysinfo uname",
    NULL,
};

/* What cubby's own confined processes all have. No exec, no new process, no signal, and no unix
 * socket with which to reach a keeper. */
#define CONFINED_CALLS                                                                             \
    "close fstat lseek newfstatat pread64 read readv write writev recvfrom recvmsg poll ppoll",    \
        "brk madvise mmap mprotect mremap munmap futex clock_gettime clock_nanosleep",             \
        "gettimeofday getrandom getpid gettid getuid geteuid getgid getegid uname exit",           \
        "exit_group restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack"
#define SERVER_CALLS                                                                               \
    "bind getpeername getsockname getsockopt setsockopt shutdown",                                 \
        "epoll_ctl epoll_pwait epoll_pwait2 epoll_wait"
/* Landlock does not govern these. */
#define ATTRIBUTE_CALLS "fchmod fchmodat fchown fchownat fremovexattr fsetxattr utimensat"

static const char *const worker_calls[] = { CONFINED_CALLS, SERVER_CALLS,
                                            "accept4 listen pipe2 splice", NULL };
static const char *const egress_calls[] = { CONFINED_CALLS, SERVER_CALLS, "connect sendmsg sendto",
                                            NULL };
static const char *const intercept_calls[] = { CONFINED_CALLS, "shutdown time",
                                               "epoll_ctl epoll_pwait epoll_pwait2 epoll_wait",
                                               NULL };
static const char *const helper_calls[] = {
    CONFINED_CALLS,
    ATTRIBUTE_CALLS,
    "access dup faccessat faccessat2 fgetxattr flistxattr fstatfs ftruncate getdents64 linkat",
    "mkdirat mknodat openat openat2 pwrite64 readlink readlinkat renameat renameat2 sendfile",
    "copy_file_range fdatasync sendto statx symlinkat umask unlinkat",
    NULL,
};

/* Moves `*names` past the next one that libseccomp knows. False at the end. */
static bool next_call(const char **names, char name[64])
{
    for (int used; sscanf(*names, "%63s%n", name, &used) == 1;) {
        *names += used;
        if (seccomp_syscall_resolve_name(name) != __NR_SCMP_ERROR)
            return true;
    }
    return false;
}

static void add_calls(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    for (char name[64]; next_call(&names, name);)
        code_check(seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(name), 0), name);
}

static void allow_if(scmp_filter_ctx filter, int call, struct scmp_arg_cmp condition)
{
    code_check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1, condition), "a conditional rule");
}

static void allow_network_sockets(scmp_filter_ctx filter)
{
    /* TCP, UDP and ping. Other protocols would load kernel modules that few have looked at. */
    static const unsigned kinds[][2] = {
        { SOCK_STREAM, 0 },          { SOCK_STREAM, IPPROTO_TCP }, { SOCK_DGRAM, 0 },
        { SOCK_DGRAM, IPPROTO_UDP }, { SOCK_DGRAM, IPPROTO_ICMP }, { SOCK_DGRAM, IPPROTO_ICMPV6 }
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (int v6 = 0; v6 < 2; v6++)
            code_check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3,
                                        INT_IS(0, v6 ? AF_INET6 : AF_INET),
                                        SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, kinds[i][0]),
                                        INT_IS(2, kinds[i][1])),
                       "socket");
    code_check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, INT_IS(0, AF_NETLINK),
                                INT_IS(2, NETLINK_ROUTE)),
               "socket");
}

/* The requests that type into a terminal or load a line discipline. */
static void refuse_ioctls(scmp_filter_ctx filter)
{
    static const unsigned requests[] = { TIOCSTI, TIOCLINUX, TIOCSETD };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        code_check(
            seccomp_rule_add(filter, UNKNOWN_CALL, SCMP_SYS(ioctl), 1, INT_IS(1, requests[i])),
            "ioctl");
}

/* Under any limit but the box's 1, even 0, the kernel pipes a dump to the host's handler. Agents
 * that hold keys give up unless they can set 0, so that succeeds and does nothing. */
static void keep_core_limit(scmp_filter_ctx filter)
{
    code_check(
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(setrlimit), 1, INT_IS(0, RLIMIT_CORE)),
        "setrlimit");
    /* A caller that also wants the old limit would be left with none. */
    for (int asks = 0; asks < 2; asks++)
        code_check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(asks ? EPERM : 0), SCMP_SYS(prlimit64),
                                    4, INT_IS(0, 0), INT_IS(1, RLIMIT_CORE),
                                    SCMP_A2(SCMP_CMP_NE, 0),
                                    SCMP_A3(asks ? SCMP_CMP_NE : SCMP_CMP_EQ, 0)),
                   "prlimit64");
}

static void intercept_in_box(scmp_filter_ctx filter)
{
    refuse_ioctls(filter);
    keep_core_limit(filter);
}

/* Space that is reserved past a file's end does not count against RLIMIT_FSIZE. */
static void allow_fallocate(scmp_filter_ctx filter)
{
    const uint32_t both = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE;
    allow_if(filter, SCMP_SYS(fallocate), SCMP_A1(SCMP_CMP_MASKED_EQ, both, 0));
    allow_if(filter, SCMP_SYS(fallocate), SCMP_A1(SCMP_CMP_MASKED_EQ, both, both));
    code_check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(fallocate), 1,
                                SCMP_A1(SCMP_CMP_MASKED_EQ, both, FALLOC_FL_KEEP_SIZE)),
               "fallocate");
}

static void allow_in_box(scmp_filter_ctx filter)
{
    const uint32_t namespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
                                CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
    const uint32_t harmless_unshare = CLONE_FS | CLONE_FILES | CLONE_SYSVSEM;
    /* Linux, 32-bit uname, and no address randomisation, which debuggers ask for; then the query.
     */
    static const uint32_t personalities[] = { 0, 0x8, 0x40000, 0x40008, LOW_32 };
    allow_if(filter, SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, namespaces, 0));
    allow_if(filter, SCMP_SYS(unshare), SCMP_A0(SCMP_CMP_MASKED_EQ, LOW_32 & ~harmless_unshare, 0));
    /* Only a namespace that the supervisor made can be reached (link/ask.h). It owns no other kind,
     * and the sandbox's root has every capability over it already. */
    allow_if(filter, SCMP_SYS(setns), INT_IS(1, CLONE_NEWUSER));
    /* Anybody's limits may be read, but only one's own set: the guest has the same user. */
    allow_if(filter, SCMP_SYS(prlimit64), INT_IS(0, 0));
    allow_if(filter, SCMP_SYS(prlimit64), SCMP_A2(SCMP_CMP_EQ, 0));
    for (size_t i = 0; i < COUNT_OF(personalities); i++)
        allow_if(filter, SCMP_SYS(personality), INT_IS(0, personalities[i]));
    allow_if(filter, SCMP_SYS(socket), INT_IS(0, AF_UNIX));
    allow_if(filter, SCMP_SYS(socketpair), INT_IS(0, AF_UNIX));
    allow_network_sockets(filter);
    /* useradd and PAM give up unless this one is refused as a kernel without auditing would. */
    code_check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), SCMP_SYS(socket), 2,
                                INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_AUDIT)),
               "socket");
    allow_fallocate(filter);
}

/* With one id there are no groups to change either, and xterm gives up if it cannot. */
static void ignore_chown(scmp_filter_ctx filter)
{
    add_calls(filter, SCMP_ACT_ERRNO(0), CHOWN_CALLS " setgroups");
}

static void ignore_affinity(scmp_filter_ctx filter)
{
    add_calls(filter, SCMP_ACT_ERRNO(0), "sched_setaffinity");
}

static void refuse_set_id(scmp_filter_ctx filter)
{
    /* With `opens`, the mode counts only if the flags before it create a file. */
    static const struct {
        const char *name;
        unsigned mode;
        bool opens;
    } calls[] = { { "chmod", 1, false }, { "fchmod", 1, false },  { "fchmodat", 2, false },
                  { "creat", 1, false }, { "mknodat", 2, false }, { "mknod", 1, false },
                  { "open", 2, true },   { "openat", 3, true } };
    static const unsigned bits[] = { S_ISUID, S_ISGID };
    static const unsigned creating[] = { O_CREAT, O_TMPFILE & ~O_DIRECTORY };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        for (size_t j = 0; j < (calls[i].opens ? 4U : 2U); j++) {
            unsigned mode = calls[i].mode, bit = bits[j % 2], flag = creating[j / 2];
            const struct scmp_arg_cmp conditions[] = {
                SCMP_CMP(mode, SCMP_CMP_MASKED_EQ, bit, bit),
                SCMP_CMP(mode - 1, SCMP_CMP_MASKED_EQ, flag, flag),
            };
            code_check(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM),
                                              seccomp_syscall_resolve_name(calls[i].name),
                                              calls[i].opens ? 2 : 1, conditions),
                       calls[i].name);
        }
    /* openat2's mode cannot be inspected. Callers of both fall back to the older call. */
    add_calls(filter, UNKNOWN_CALL, "openat2 fchmodat2");
}

/* Pairs of streams are left, since they cannot be connected anew. A datagram can go anywhere. */
static void refuse_unix_sockets(scmp_filter_ctx filter)
{
    const uint32_t refuse = SCMP_ACT_ERRNO(EACCES);
    code_check(seccomp_rule_add(filter, refuse, SCMP_SYS(socket), 1, INT_IS(0, AF_UNIX)), "socket");
    for (unsigned type = 0; type <= SOCKET_TYPE_MASK; type++)
        if (type != SOCK_STREAM && type != SOCK_SEQPACKET)
            code_check(seccomp_rule_add(filter, refuse, SCMP_SYS(socketpair), 1,
                                        SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, type)),
                       "socketpair");
}

static void allow_in_helper(scmp_filter_ctx filter)
{
    /* Not F_SETOWN, with which a descriptor can signal any process. */
    static const unsigned commands[] = { F_GETFL, F_SETFL,         F_GETFD,
                                         F_SETFD, F_DUPFD_CLOEXEC, F_SETPIPE_SZ };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        allow_if(filter, SCMP_SYS(fcntl), INT_IS(1, commands[i]));
    allow_if(filter, SCMP_SYS(ioctl), INT_IS(1, FIONREAD));
}

/* A lease signals only its holder. */
static void allow_with_leases(scmp_filter_ctx filter)
{
    allow_in_helper(filter);
    allow_if(filter, SCMP_SYS(fcntl), INT_IS(1, F_SETLEASE));
}

static void refuse_attributes(scmp_filter_ctx filter)
{
    add_calls(filter, SCMP_ACT_ERRNO(EPERM), ATTRIBUTE_CALLS);
}

static void allow_socket(scmp_filter_ctx filter, int call, unsigned family,
                         struct scmp_arg_cmp condition)
{
    code_check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 2, INT_IS(0, family), condition),
               "socket");
}

/* It can listen, for published ports, and learn who has connected. It cannot dial. */
static void allow_in_worker(scmp_filter_ctx filter)
{
    allow_in_helper(filter);
    allow_socket(filter, SCMP_SYS(socket), AF_INET, INT_IS(2, IPPROTO_TCP));
    allow_socket(filter, SCMP_SYS(socket), AF_NETLINK, INT_IS(2, NETLINK_SOCK_DIAG));
    allow_socket(filter, SCMP_SYS(socketpair), AF_UNIX,
                 SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_SEQPACKET));
    allow_socket(filter, SCMP_SYS(socketpair), AF_UNIX,
                 SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_STREAM));
    /* With this flag, sending would connect. */
    allow_if(filter, SCMP_SYS(sendto), SCMP_A3(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, 0));
    allow_if(filter, SCMP_SYS(sendmsg), SCMP_A2(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, 0));
}

static void allow_in_egress(scmp_filter_ctx filter)
{
    allow_in_helper(filter);
    allow_network_sockets(filter);
    /* Only for reading, even where there is no Landlock. */
    allow_if(filter, SCMP_SYS(openat),
             SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, 0));
}

typedef void rule_adder(scmp_filter_ctx filter);

/* A call meets these in turn. With no list of calls, whatever `intercept` lets by is allowed. */
static const struct filter {
    const char *name;
    rule_adder *intercept;
    const char *const *calls;
    rule_adder *allow_by_argument;
} filters[] = {
    { "filter_box", intercept_in_box, box_calls, allow_in_box },
    { "filter_ignore_chown", ignore_chown },
    { "filter_ignore_affinity", ignore_affinity },
    { "filter_no_set_id", refuse_set_id },
    { "filter_no_unix_sockets", refuse_unix_sockets },
    { "filter_worker", NULL, worker_calls, allow_in_worker },
    { "filter_egress", NULL, egress_calls, allow_in_egress },
    { "filter_intercept", NULL, intercept_calls, allow_in_helper },
    { "filter_helper", NULL, helper_calls, allow_with_leases },
    { "filter_no_attributes", refuse_attributes },
};

static scmp_filter_ctx make_rules(uint32_t architecture, uint32_t otherwise, rule_adder *add)
{
    scmp_filter_ctx rules = seccomp_init(otherwise);
    if (architecture != seccomp_arch_native()) {
        code_check(seccomp_arch_add(rules, architecture), "the architecture");
        code_check(seccomp_arch_remove(rules, SCMP_ARCH_NATIVE), "the architecture");
    }
    code_check(seccomp_attr_set(rules, SCMP_FLTATR_ACT_BADARCH, FOREIGN_CALL),
               "other architectures");
    if (add)
        add(rules);
    return rules;
}

static void add_allow_list(struct code *code, const struct filter *filter, uint32_t architecture)
{
    bool allowed[CALL_NUMBERS] = { false };
    char name[64];
    for (const char *const *line = filter->calls; *line; line++)
        for (const char *names = *line; next_call(&names, name);) {
            int number = seccomp_syscall_resolve_name_arch(architecture, name);
            if (number >= 0 && number < CALL_NUMBERS)
                allowed[number] = true;
        }
    code_pass_on_allowed(code);
    code_add_allowed(code, allowed);
    code_add_filter(code, make_rules(architecture, UNKNOWN_CALL, filter->allow_by_argument));
}

/* Against what libseccomp alone makes of the same list. */
static void verify_allow_list(const struct code *code, const struct filter *filter,
                              uint32_t architecture)
{
    struct code plain = { 0 };
    scmp_filter_ctx rules = make_rules(architecture, UNKNOWN_CALL, filter->allow_by_argument);
    for (const char *const *line = filter->calls; *line; line++)
        add_calls(rules, SCMP_ACT_ALLOW, *line);
    code_add_filter(&plain, rules);
    for (uint32_t number = 0; number < 2 * CALL_NUMBERS; number++)
        if (code_verdict(code, architecture, number) !=
                code_verdict(&plain, architecture, number) ||
            code_verdict(code, architecture, number | X32_BIT) !=
                (architecture == SCMP_ARCH_X86_64 ? FOREIGN_CALL : UNKNOWN_CALL) ||
            code_verdict(code, SCMP_ARCH_X86, number) != FOREIGN_CALL ||
            code_verdict(code, SCMP_ARCH_ARM, number) != FOREIGN_CALL)
            code_check(-EINVAL, filter->name);
}

int main(int argc, char **argv)
{
    uint32_t architecture = argc == 2 ? seccomp_arch_resolve_name(argv[1]) : 0;
    /* Others order clone's arguments differently, or multiplex the socket calls. */
    if (architecture != SCMP_ARCH_X86_64 && architecture != SCMP_ARCH_AARCH64)
        code_check(-ENOTSUP, "the architecture must be x86_64 or aarch64");
    puts("#include \"confine/filter.h\"");
    for (const struct filter *filter = filters; filter < filters + COUNT_OF(filters); filter++) {
        struct code code = { 0 };
        code_add_filter(&code, make_rules(architecture, SCMP_ACT_ALLOW, filter->intercept));
        if (filter->calls) {
            add_allow_list(&code, filter, architecture);
            verify_allow_list(&code, filter, architecture);
        }
        code_print(&code, filter->name);
    }
    return 0;
}
