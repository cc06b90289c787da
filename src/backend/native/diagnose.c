#include "backend/native/diagnose.h"

#include <ctype.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "confine/mounts.h"

#define KERNEL_MIN 514
#define PRINTED_PATH_MAX 400 /* More would not fit in an error. */

static bool file_has(const char *path, const char *part)
{
    scoped_buffer text = { 0 };
    return file_read(AT_FDCWD, path, KIB, &text) == 0 && strstr(buffer_text(&text), part);
}

static bool setting_is(const char *path, const char *value)
{
    scoped_buffer text = { 0 };
    return file_read(AT_FDCWD, path, KIB, &text) == 0 && text_equal(buffer_text(&text), value);
}

static bool proc_is_masked(void)
{
    scoped_strings mounts = { 0 };
    mount_list(&mounts);
    for (size_t i = 0; i < mounts.count; i++) {
        const char *rest = path_beneath(mounts.items[i], "/proc");
        /* The kernel keeps those two folders empty for mounting on. */
        if (rest && *rest && !text_equal(rest, "sys/fs/binfmt_misc") &&
            !text_equal(rest, "fs/nfsd"))
            return true;
    }
    return false;
}

/* It misses a chroot into a mount point. */
static bool is_in_chroot(void)
{
    struct statx root;
    return statx(AT_FDCWD, "/", 0, 0, &root) == 0 &&
           (root.stx_attributes_mask & ~root.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static enum host_container find_container(void)
{
    if (getenv("KUBERNETES_SERVICE_HOST"))
        return CONTAINER_KUBERNETES;
    if (access("/run/.containerenv", F_OK) == 0)
        return CONTAINER_PODMAN;
    return access("/.dockerenv", F_OK) == 0 ? CONTAINER_DOCKER : CONTAINER_NONE;
}

struct host_facts diagnose_host(void)
{
    struct utsname system;
    char *minor;
    uname(&system);
    unsigned long major = strtoul(system.release, &minor, 10);
    return (struct host_facts){
        .root = geteuid() == 0,
        .apparmor_restricts =
            setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n") &&
            !setting_is("/proc/self/attr/current", "cubby (unconfined)\n"),
        .apparmor_confines = file_has("/proc/self/attr/current", " (enforce)"),
        .userns_switched_off = setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"),
        .no_userns_allowed = setting_is("/proc/sys/user/max_user_namespaces", "0\n"),
        .proc_masked = proc_is_masked(),
        .filtered = prctl(PR_GET_SECCOMP) > 0,
        .in_chroot = is_in_chroot(),
        .wsl1 = strstr(system.release, "Microsoft") != NULL,
        .container = find_container(),
        .kernel = (unsigned)(major * 100 + (*minor ? strtoul(minor + 1, NULL, 10) : 0)),
    };
}

/* A profile's path is a pattern, and it is printed inside a shell's quotes. AppArmor takes a
 * hexadecimal escape as that very byte, which settles both. */
static void advise_profile(const char *program, struct error *err)
{
    scoped_buffer path = { 0 };
    for (const unsigned char *c = (const unsigned char *)program; *c; c++)
        buffer_printf(&path, isalnum(*c) || strchr("/._-+ ", *c) ? "%c" : "\\x%02x", *c);
    error_append(err, ". AppArmor lets only programs with a profile use a user namespace. ");
    if (path.length > PRINTED_PATH_MAX)
        error_append(err, "Install cubby at a shorter path, and this message will give one");
    else
        error_append(err,
                     "To give one to cubby alone, run:\n"
                     "  printf '%%s\\n' 'abi <abi/4.0>,' 'profile cubby \"%s\" flags=(unconfined) "
                     "{ userns, }' | sudo tee /etc/apparmor.d/cubby\n"
                     "  sudo apparmor_parser -r /etc/apparmor.d/cubby",
                     buffer_text(&path));
}

/* Every obstacle at once, so that the container need be made again only once. */
static void advise_container(const struct host_facts *host, bool filter_refused, struct error *err)
{
    static const struct {
        const char *seccomp, *apparmor, *proc;
    } settings[] = {
        [CONTAINER_DOCKER] = { "--security-opt seccomp=unconfined",
                               "--security-opt apparmor=unconfined",
                               "--security-opt systempaths=unconfined" },
        [CONTAINER_PODMAN] = { "--security-opt seccomp=unconfined",
                               "--security-opt apparmor=unconfined",
                               "--security-opt 'unmask=/proc/*'" },
        [CONTAINER_KUBERNETES] = { "seccompProfile.type=Unconfined",
                                   "appArmorProfile.type=Unconfined",
                                   "procMount=Unmasked hostUsers=false" },
    };
    scoped_strings needed = { 0 };
    if (filter_refused)
        strings_add(&needed, settings[host->container].seccomp);
    if (host->apparmor_confines)
        strings_add(&needed, settings[host->container].apparmor);
    if (host->proc_masked)
        strings_add(&needed, settings[host->container].proc);
    scoped_free char *line = strings_join(&needed, " ");
    error_append(err,
                 ". cubby is inside a container that forbids this; start the container with `%s`",
                 line);
}

/* For EPERM and EACCES from the steps that need a working user namespace. */
static bool explain_refusal(const struct host_facts *host, bool at_clone, const char *program,
                            struct error *err)
{
    /* Docker's filter refuses the namespace. Podman's allows it, and refuses the host name. */
    bool filter_refused = host->filtered && (at_clone || err->reason == REASON_HOST_NAME);
    bool mask_refused = host->proc_masked && err->reason == REASON_MOUNT_PROC;
    if (at_clone && host->userns_switched_off && !host->root)
        error_append(err, ". User namespaces are turned off for ordinary users; as root, run "
                          "`sysctl -w kernel.unprivileged_userns_clone=1`");
    else if (at_clone && host->in_chroot)
        error_append(err, ". The kernel allows no user namespace inside a chroot; run cubby "
                          "outside it, or in a container");
    else if (host->container && (filter_refused || mask_refused || host->apparmor_confines))
        advise_container(host, filter_refused, err);
    else if (mask_refused)
        error_append(err, ". Parts of /proc are covered by other mounts; run cubby outside that "
                          "container, or in a service without ProtectKernelTunables, "
                          "ProtectKernelLogs and ProtectHostname");
    else if (host->apparmor_confines)
        error_append(err, ". An AppArmor profile confines cubby, perhaps that of a snap which "
                          "started it; start it from a program that is not confined");
    else if (filter_refused)
        error_append(err, ". A system call filter around cubby forbids this; run it outside "
                          "that service or sandbox");
    else if (host->apparmor_restricts && (!host->root || host->container))
        advise_profile(program, err);
    else
        return false;
    return true;
}

void diagnose_failure(const struct host_facts *host, const char *program, struct error *err)
{
    /* A file that cannot be opened or run is a matter of its own permissions. */
    bool refused = err->code == EPERM || (err->code == EACCES && err->reason != REASON_FILE_ACCESS);
    bool at_clone = err->reason == REASON_USER_NAMESPACE;
    if (host->wsl1)
        error_append(err, ". This is WSL 1, which has no namespaces; in Windows, run "
                          "`wsl --set-version DISTRIBUTION 2`");
    else if (host->kernel < KERNEL_MIN)
        error_append(err, ". cubby needs Linux %d.%d or later; upgrade the kernel",
                     KERNEL_MIN / 100, KERNEL_MIN % 100);
    else if (at_clone && host->no_userns_allowed)
        error_append(err, ". User namespaces are turned off; as root, run "
                          "`sysctl -w user.max_user_namespaces=15000`");
    else if (err->code == ENOSPC && (at_clone || err->reason == REASON_NETWORK_NAMESPACE))
        error_append(err, ". There are too many namespaces; destroy sandboxes, or raise the "
                          "user.max_*_namespaces sysctls");
    else if (err->code == ENODEV)
        error_append(err, ". The kernel lacks that file system; as root, run `modprobe overlay`");
    else if (!refused || !explain_refusal(host, at_clone, program, err))
        error_append(err, ". `cubby doctor` checks this host");
}
