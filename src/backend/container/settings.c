#include "store/settings.h"

#include <strings.h>

#define VALUE_MAX 4096
#define SCOPE_MAX 63

/* In the kernel's order. */
static const char *const capabilities[] = {
    "CHOWN",
    "DAC_OVERRIDE",
    "DAC_READ_SEARCH",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETGID",
    "SETUID",
    "SETPCAP",
    "LINUX_IMMUTABLE",
    "NET_BIND_SERVICE",
    "NET_BROADCAST",
    "NET_ADMIN",
    "NET_RAW",
    "IPC_LOCK",
    "IPC_OWNER",
    "SYS_MODULE",
    "SYS_RAWIO",
    "SYS_CHROOT",
    "SYS_PTRACE",
    "SYS_PACCT",
    "SYS_ADMIN",
    "SYS_BOOT",
    "SYS_NICE",
    "SYS_RESOURCE",
    "SYS_TIME",
    "SYS_TTY_CONFIG",
    "MKNOD",
    "LEASE",
    "AUDIT_WRITE",
    "AUDIT_CONTROL",
    "SETFCAP",
    "MAC_OVERRIDE",
    "MAC_ADMIN",
    "SYSLOG",
    "WAKE_ALARM",
    "BLOCK_SUSPEND",
    "AUDIT_READ",
    "PERFMON",
    "BPF",
    "CHECKPOINT_RESTORE",
};

const char *container_capability_name(unsigned number)
{
    return number < COUNT_OF(capabilities) ? capabilities[number] : NULL;
}

uint64_t container_capability_bits(const char *name)
{
    if (strcasecmp(name, "ALL") == 0)
        return UINT64_MAX;
    if (strncasecmp(name, "CAP_", 4) == 0)
        name += 4;
    for (size_t i = 0; i < COUNT_OF(capabilities); i++)
        if (strcasecmp(name, capabilities[i]) == 0)
            return (uint64_t)1 << i;
    return 0;
}

static int check_capability(const char *value, struct error *err)
{
    if (!container_capability_bits(value))
        return fail(err, EINVAL, "'%.80s' is not a capability; write ALL or a name such as CHOWN",
                    value);
    return 0;
}

static int check_length(const char *value, struct error *err)
{
    if (strlen(value) > VALUE_MAX)
        return fail(err, EINVAL, "it is longer than %d bytes", VALUE_MAX);
    return 0;
}

int container_check_scope(const char *scope, struct error *err)
{
    size_t length = strlen(scope);
    if (!length || length > SCOPE_MAX ||
        strspn(scope, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") !=
            length)
        return fail(err, EINVAL, "use 1 to %d letters, digits, '.', '_' and '-'", SCOPE_MAX);
    return 0;
}

/* The sandbox depends on these, or another setting gives them. */
static const char *const reserved_flags[] = {
    "cap-add",     "cpu-period", "cpu-quota",   "cpus",        "detach", "entrypoint", "init",
    "interactive", "log-driver", "memory",      "memory-swap", "name",   "net",        "network",
    "pid",         "pids-limit", "pod",         "privileged",  "pull",   "restart",    "rm",
    "rmi",         "rootfs",     "stop-signal", "tty",         "user",   "workdir",    NULL,
};

static int check_flag(const char *value, struct error *err)
{
    /* A loose word would be taken for the image. */
    if (!text_starts(value, "--") || !value[2] || strcspn(value, " \t") < strcspn(value, "="))
        return fail(err, EINVAL, "write each flag as one word, --NAME or --NAME=VALUE");
    scoped_free char *name = xstrndup(value + 2, strcspn(value + 2, "="));
    if (text_index(reserved_flags, name) >= 0)
        return fail(err, EINVAL,
                    "cubby decides --%s itself; for the network and limits, use its own settings",
                    name);
    return check_length(value, err);
}

/* clang-format off */
const struct setting settings_container[] = {
    { "container-read-only", SETTING_SWITCH, SETTING_FIXED(container.read_only), .initial = "off",
      .help = "Docker and Podman: a read-only root. /workspace, /root and /tmp stay writable." },
    { "container-cap-drop", SETTING_TEXT, SETTING_FIXED(container.cap_drop), .placeholder = "CAP",
      .separators = ",", .check = check_capability, .restricts = true,
      .help = "Docker and Podman: a capability that commands lose, or ALL." },
    { "container-security-opt", SETTING_TEXT, SETTING_FIXED(container.security_opts),
      .placeholder = "OPTION", .separators = "\n", .check = check_length, .restricts = true,
      .help = "Docker and Podman: a --security-opt for the engine, such as seccomp=FILE." },
    { "container-flag", SETTING_TEXT, SETTING_FIXED(container.flags), .placeholder = "FLAG",
      .separators = "\n", .check = check_flag,
      .help = "Docker and Podman: a further flag for `run`, as --NAME=VALUE. It can weaken the "
              "sandbox." },
    { "container-runtime", SETTING_TEXT, SETTING_FIXED(container.runtime), .placeholder = "NAME",
      .check = check_length, .default_note = "the engine's",
      .help = "Docker and Podman: the OCI runtime." },
    { "container-scope", SETTING_TEXT, SETTING_FIXED(container.scope), .placeholder = "NAME",
      .check = container_check_scope, .default_note = "the user's name",
      .help = "Docker and Podman: cubby processes with one scope share an engine's sandboxes." },
    { 0 },
};
/* clang-format on */
