#include "storage/image/nixos.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"

/* Each leads into the store, some by way of /etc/static. */
static const char *const entrances[] = { (NIXOS_PROGRAMS), "/bin/sh", "/usr/bin/env",
                                         "/etc/ssl/certs/ca-certificates.crt",
                                         "/etc/ssl/certs/ca-bundle.crt" };

/* These two fail as system calls do. */

static int add_link(const struct skeleton *skeleton, const char *path, const char *target)
{
    unlinkat(skeleton->root_fd, path + 1, 0);
    /* Without its folder, it is in one that is mounted from the host. */
    return skeleton_add_link(skeleton, path + 1, target) < 0 && errno != ENOENT ? -1 : 0;
}

static int add_place(const struct skeleton *skeleton, const char *path)
{
    struct stat found;
    if (lstat(path, &found) < 0)
        return -1;
    scoped_free char *target = file_read_link(AT_FDCWD, path);
    if (target)
        return add_link(skeleton, path, target);
    return S_ISDIR(found.st_mode) ? skeleton_add_folder(skeleton, path + 1, 0755)
                                  : skeleton_add_file(skeleton, path + 1, "", 0, 0644);
}

int nixos_fill_layer(const struct skeleton *skeleton, struct error *err)
{
    static const char *const folders[] = { "/nix", NIX_STORE, NIXOS_SYSTEM };
    scoped_strings argv = { 0 }, closure = { 0 };
    scoped_buffer listed = { 0 };
    if (access(NIXOS_PROGRAMS, F_OK) < 0)
        return 0;
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (skeleton_add_folder(skeleton, folders[i] + 1, 0755) < 0)
            return fail(err, errno, "cannot make %s: %m", folders[i]);
    words_add(&argv, WORDS("nix-store", "--query", "--requisites"));
    for (size_t i = 0; i < COUNT_OF(entrances); i++) {
        scoped_free char *real = realpath(entrances[i], NULL);
        if (!real || !path_beneath(real, NIX_STORE))
            continue;
        strings_add(&argv, real);
        if (add_link(skeleton, entrances[i], real) < 0)
            return fail(err, errno, "cannot make %s: %m", entrances[i]);
    }
    if (program_run(&(struct program_call){ &argv, .timeout_ms = MINUTE_MS, .system = true },
                    &listed, err) < 0)
        return fail_context(err, "cannot list the system's programs");
    strings_split(&closure, buffer_text(&listed), "\n");
    for (size_t i = 0; i < closure.count; i++)
        if (add_place(skeleton, closure.items[i]) < 0)
            return fail(err, errno, "cannot make a place for %.600s: %m", closure.items[i]);
    return 0;
}
