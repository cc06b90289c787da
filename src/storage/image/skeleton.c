#include "storage/image/skeleton.h"

#include "base/file.h"
#include "guest/boxes/names.h"

static const struct {
    const char *path;
    mode_t mode;
    bool exact; /* Something is mounted there, so an image's link is not followed. */
} folders[] = {
    { "dev", 0755, true },
    { "etc", 0755 },
    { "proc", 0755, true },
    { "root", 0700 },
    { "run", 0755 },
    { "sys", 0755, true },
    { "sys/devices", 0755, true },
    { "sys/devices/system", 0755, true },
    { "sys/devices/system/cpu", 0755, true },
    { "tmp", 01777 },
    { "var", 0755 },
    { "var/tmp", 01777 },
    { "workspace", 0755, true },
};

static const struct {
    const char *path, *text;
} files[] = {
    { "etc/hostname", BOX_HOSTNAME "\n" },
    { "etc/hosts", "127.0.0.1 localhost\n" BOX_HOSTS_OWN "::1 localhost\n" },
    { "etc/resolv.conf", BOX_RESOLVER },
};

#define APT_SETTINGS "etc/apt/apt.conf.d"

static int hand_over(const struct skeleton *skeleton, const char *path)
{
    return fchownat(skeleton->root_fd, path, (uid_t)skeleton->ids->uid, (gid_t)skeleton->ids->gid,
                    AT_SYMLINK_NOFOLLOW);
}

int skeleton_add_folder(const struct skeleton *skeleton, const char *path, mode_t mode)
{
    if (mkdirat(skeleton->root_fd, path, mode) < 0)
        return errno == EEXIST ? 0 : -1;
    return fchmodat(skeleton->root_fd, path, mode, 0) < 0 ? -1 : hand_over(skeleton, path);
}

int skeleton_add_file(const struct skeleton *skeleton, const char *path, const void *data,
                      size_t size, mode_t mode)
{
    if (file_write(skeleton->root_fd, path, data, size, mode) < 0 ||
        fchmodat(skeleton->root_fd, path, mode, 0) < 0)
        return -1;
    return hand_over(skeleton, path);
}

int skeleton_add_link(const struct skeleton *skeleton, const char *path, const char *target)
{
    return symlinkat(target, skeleton->root_fd, path) < 0 ? -1 : hand_over(skeleton, path);
}

int skeleton_build(const struct skeleton *skeleton, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (skeleton_add_folder(skeleton, folders[i].path, folders[i].mode) < 0)
            return fail(err, errno, "cannot make /%s: %m", folders[i].path);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (skeleton_add_file(skeleton, files[i].path, files[i].text, strlen(files[i].text), 0644) <
            0)
            return fail(err, errno, "cannot write /%s: %m", files[i].path);
    if (skeleton_add_link(skeleton, "etc/mtab", "/proc/self/mounts") < 0)
        return fail(err, errno, "cannot write /etc/mtab: %m");
    return 0;
}

/* Opens the folder in the top layer. A link that leads to no possible folder is replaced. */
static int fit_folder(const struct stack *stack, const char *path, mode_t mode, bool exact)
{
    struct stat found;
    scoped_free char *real = exact ? NULL : stack_resolve(stack, path);
    bool usable = real && (stack_find(stack, real, &found) < 0 || S_ISDIR(found.st_mode));
    return stack_make_folder(stack, usable ? real : path, mode);
}

static int fit_file(const struct stack *stack, const char *path, const char *text,
                    struct error *err)
{
    scoped_free char *folder = NULL, *name = NULL;
    path_split(path, &folder, &name);
    scoped_fd fd = fit_folder(stack, folder, 0755, false);
    if (fd < 0 || file_write(fd, name, text, strlen(text), 0644) < 0)
        return fail(err, errno, "cannot write /%s: %m", path);
    return 0;
}

static bool image_has(const struct stack *stack, const char *path)
{
    struct stat found;
    scoped_free char *real = stack_resolve(stack, path);
    return real && stack_find(stack, real, &found) >= 0;
}

int skeleton_fit(const struct stack *stack, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        scoped_fd fd = fit_folder(stack, folders[i].path, folders[i].mode, folders[i].exact);
        if (fd < 0)
            return fail(err, errno, "cannot make /%s: %m", folders[i].path);
    }
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (fit_file(stack, files[i].path, files[i].text, err) < 0)
            return error_result(err);
    scoped_fd etc = fit_folder(stack, "etc", 0755, false);
    if (etc < 0 || symlinkat("/proc/self/mounts", etc, "mtab") < 0)
        return fail(err, errno, "cannot write /etc/mtab: %m");
    /* apt downloads as another user, and fails if it cannot become one. */
    if (!stack->owners && image_has(stack, APT_SETTINGS))
        return fit_file(stack, APT_SETTINGS "/00cubby", "APT::Sandbox::User \"root\";\n", err);
    return 0;
}

void skeleton_environment(struct strings *env)
{
    static const char *const variables[] = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME=/root",
        "USER=root",
        "LANG=C.UTF-8",
        "PYTHONUNBUFFERED=1", /* So that a job's output can be read as it is printed. */
        "DEBIAN_FRONTEND=noninteractive",
        "PIP_BREAK_SYSTEM_PACKAGES=1",
        "PIP_ROOT_USER_ACTION=ignore",
        "PIP_DISABLE_PIP_VERSION_CHECK=1",
        "NPM_CONFIG_FETCH_RETRY_MINTIMEOUT=500", /* Or it waits over a minute when offline. */
        "NPM_CONFIG_FETCH_RETRY_MAXTIMEOUT=2000",
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        strings_assign(env, variables[i]);
}
