#include "storage/image/host.h"

#include <fnmatch.h>
#include <sha2.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/program.h"
#include "base/tree.h"
#include "config.h"
#include "guest/boxes/names.h"
#include "storage/image/nixos.h"
#include "storage/image/skeleton.h"

extern const char script_packages_sh[];

#define CACHE "host"
#define COPIED_FILE_MAX (16 * MIB)

const char *const host_program_folders[] = { "/usr",   "/bin",   "/sbin",   "/lib",
                                             "/lib32", "/lib64", "/libx32", NULL };
const char *const host_private_folders[] = { "/usr/etc",       "/usr/local/etc", "/usr/local/var",
                                             "/usr/local/src", "/usr/home",      NULL };

/* An allow list. What often holds a password or names a private server is left off it: pip.conf,
 * npmrc, gitconfig, wgetrc, apt, profile.d, Maven's settings.xml, Renviron.site. */
static const char *const shown_paths[] = {
    "etc/alternatives",
    "etc/ld.so.cache",
    "etc/ld.so.conf",
    "etc/ld.so.conf.d",
    "etc/os-release",
    "etc/debian_version",
    "etc/localtime",
    "etc/timezone",
    "etc/locale.alias",
    "etc/inputrc",
    "etc/terminfo",
    "etc/mime.types",
    "etc/magic",
    "etc/protocols",
    "etc/services",
    "etc/shells",
    "etc/manpath.config",
    "etc/groff",
    "etc/papersize",
    "etc/xml",
    "etc/sgml",
    /* Recent versions of adduser, which packages' scripts call, fail without theirs. */
    "etc/adduser.conf",
    "etc/deluser.conf",
    /* Certificate authorities */
    "etc/ssl/certs",
    "etc/ssl/cert.pem",
    "etc/ssl/ca-bundle.pem",
    "etc/ssl/openssl.cnf",
    "etc/ca-certificates/extracted",
    "etc/pki/ca-trust/extracted",
    "etc/pki/java",
    "etc/pki/tls/certs",
    "etc/pki/tls/cert.pem",
    "etc/pki/tls/openssl.cnf",
    "etc/crypto-policies",
    "var/lib/ca-certificates",
    /* Fonts and pictures */
    "etc/fonts",
    "etc/ghostscript",
    "etc/matplotlibrc",
    "etc/X11/rgb.txt",
    "etc/X11/app-defaults",
    /* Languages */
    "etc/perl",
    "etc/java",
    "etc/maven/m2.conf",
    "etc/maven/logging",
    "etc/R/Makeconf",
    "etc/R/Renviron",
    "etc/R/Rprofile.site",
    "etc/R/ldpaths",
    "etc/R/repositories",
    "etc/gdb/gdbinit",
    "etc/vim/vimrc",
    "etc/fpc.cfg",
};

/* More of them, whose names in /etc carry a version. */
static const char *const shown_patterns[] = { "python3*", "java-*", "ImageMagick-*", "fpc-*.cfg",
                                              "ld-musl-*.path" };

/* Where these change, something was installed, also deep within a shown folder. */
static const char *const package_databases[] = { "var/lib/dpkg/status", "var/lib/rpm",
                                                 "var/lib/pacman/local", &NIXOS_SYSTEM[1] };

static const struct {
    const char *path, *text;
} own_files[] = {
    { "etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"
                    "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n" },
    { "etc/group", "root:x:0:\nnogroup:x:65534:\n" },
    { "etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n" },
    /* Debian's launcher fails without a file here. Chromium's own sandbox needs namespaces. */
    { "etc/chromium.d/cubby",
      "CHROMIUM_FLAGS=\"$CHROMIUM_FLAGS --no-sandbox --test-type --no-first-run \\\n"
      "  --no-default-browser-check --disable-dev-shm-usage --password-store=basic\"\n" },
};

void host_add_private_folders(struct strings *masks)
{
    for (const char *const *folder = host_private_folders; *folder; folder++)
        if (access(*folder, F_OK) == 0)
            strings_add(masks, *folder);
}

void host_image_environment(struct strings *env)
{
    skeleton_environment(env);
    /* /usr is read-only, so what is installed goes to the home directory. */
    scoped_free char *path =
        xformat("PATH=/root/.local/bin:" BOX_HOST_PROGRAMS ":%s%s", strings_lookup(env, "PATH"),
                access(NIXOS_PROGRAMS, F_OK) == 0 ? ":" NIXOS_PROGRAMS "/bin" : "");
    strings_assign(env, path);
    strings_assign(env, "NPM_CONFIG_PREFIX=/root/.local");
}

static void list_shown(int host_fd, struct strings *paths)
{
    for (size_t i = 0; i < COUNT_OF(shown_paths); i++)
        strings_add(paths, shown_paths[i]);
    scoped_fd etc = folder_open(host_fd, "etc");
    scoped_strings names = { 0 };
    folder_list(etc, &names);
    for (size_t i = 0; i < names.count; i++)
        for (size_t j = 0; j < COUNT_OF(shown_patterns); j++)
            if (*names.items[i] == *shown_patterns[j] &&
                fnmatch(shown_patterns[j], names.items[i], 0) == 0)
                strings_adopt(paths, xformat("etc/%s", names.items[i]));
}

static void stamp_path(SHA2_CTX *hash, int host_fd, const char *path)
{
    struct stat found;
    if (fstatat(host_fd, path, &found, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    int64_t facts[] = { (int64_t)found.st_ino, found.st_ctim.tv_sec, found.st_ctim.tv_nsec };
    SHA256Update(hash, (const uint8_t *)facts, sizeof facts);
}

/* A name that changes whenever the layer would. */
static char *layer_name(int host_fd, const struct strings *shown, const struct idmap *ids)
{
    static const char recipe[] = CUBBY_VERSION SKELETON_VERSION;
    char digest[SHA256_DIGEST_STRING_LENGTH];
    SHA2_CTX hash;
    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)recipe, sizeof recipe);
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        SHA256Update(&hash, (const uint8_t *)own_files[i].text, strlen(own_files[i].text));
    SHA256Update(&hash, (const uint8_t *)script_packages_sh, strlen(script_packages_sh));
    SHA256Update(&hash, (const uint8_t *)ids, sizeof *ids);
    for (size_t i = 0; i < shown->count; i++)
        stamp_path(&hash, host_fd, shown->items[i]);
    scoped_free char *guest = program_path("cubby-guest", &(struct error){ 0 });
    if (guest)
        stamp_path(&hash, host_fd, guest);
    for (size_t i = 0; i < COUNT_OF(package_databases); i++)
        stamp_path(&hash, host_fd, package_databases[i]);
    return xstrndup(SHA256End(&hash, digest), 16);
}

struct copy {
    const struct skeleton *skeleton;
    const char *top;
};

static int copy_file(const struct copy *copy, const struct tree_entry *entry, const char *path)
{
    scoped_buffer data = { 0 };
    /* Administrators do leave a key beside its certificate, and forget its mode. */
    if (file_read(entry->dir_fd, entry->name, COPIED_FILE_MAX, &data) < 0 ||
        memmem(data.data, data.length, "PRIVATE KEY-----", 16))
        return 0;
    if (skeleton_add_file(copy->skeleton, path, data.data, data.length,
                          (entry->stat.st_mode & 0755) | S_IWUSR) < 0)
        return -1;
    /* Caches, such as fontconfig's and Python's, compare times. */
    return utimensat(copy->skeleton->root_fd, path,
                     (struct timespec[]){ entry->stat.st_atim, entry->stat.st_mtim }, 0);
}

/* Only what every user of the host may read. */
static int copy_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    const struct copy *copy = user;
    scoped_free char *path = xformat("%s%s%s", copy->top, entry->depth ? "/" : "", entry->path);
    mode_t mode = entry->stat.st_mode;
    if (!(mode & S_IROTH) || (S_ISDIR(mode) && !(mode & S_IXOTH)))
        return TREE_SKIP;
    scoped_free char *target = S_ISLNK(mode) ? file_read_link(entry->dir_fd, entry->name) : NULL;
    if ((S_ISDIR(mode) && skeleton_add_folder(copy->skeleton, path, 0755) < 0) ||
        (S_ISREG(mode) && copy_file(copy, entry, path) < 0) ||
        (target && skeleton_add_link(copy->skeleton, path, target) < 0))
        return fail(err, errno, "cannot copy /%s: %m", path);
    return TREE_CONTINUE;
}

int host_copy_path(const struct skeleton *skeleton, int host_fd, const char *path,
                   struct error *err)
{
    struct stat found;
    if (fstatat(host_fd, path, &found, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        scoped_free char *parent = xstrndup(path, (size_t)(slash - path));
        if (skeleton_add_folder(skeleton, parent, 0755) < 0)
            return fail(err, errno, "cannot make /%s: %m", parent);
    }
    const struct tree_visitor visitor = { .enter = copy_entry,
                                          .user = &(struct copy){ skeleton, path },
                                          .lenient = true };
    return tree_walk(host_fd, path, &visitor, err);
}

static bool host_has(const char *program)
{
    scoped_free char *usual = xformat("/usr/bin/%s", program);
    scoped_free char *local = xformat("/usr/local/bin/%s", program);
    return access(usual, X_OK) == 0 || access(local, X_OK) == 0;
}

/* Fails as a system call does. */
static int add_programs(const struct skeleton *skeleton, const char *guest_path)
{
    static const char *const own[] = { BOX_GUEST_NAMES };
    static const char *const managers[] = { "apt", "apt-get", "apt-cache", "dpkg",
                                            "dnf", "yum",     "zypper",    "pacman" };
    static const char python[] = "#!/bin/sh\nexec python3 \"$@\"\n";
    scoped_fd folder = -1;
    scoped_buffer guest = { 0 };
    if (file_read(AT_FDCWD, guest_path, BOX_GUEST_BYTES_MAX, &guest) < 0 ||
        skeleton_add_folder(skeleton, ".cubby", 0755) < 0 ||
        skeleton_add_file(skeleton, &BOX_HOST_GUEST[1], guest.data, guest.length, 0755) < 0 ||
        skeleton_add_folder(skeleton, &BOX_HOST_PROGRAMS[1], 0755) < 0 ||
        skeleton_add_file(skeleton, ".cubby/packages", script_packages_sh,
                          strlen(script_packages_sh), 0755) < 0 ||
        (folder = folder_open(skeleton->root_fd, &BOX_HOST_PROGRAMS[1])) < 0)
        return -1;
    const struct skeleton programs = { folder, skeleton->ids };
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (skeleton_add_link(&programs, own[i], BOX_GUEST) < 0)
            return -1;
    for (size_t i = 0; i < COUNT_OF(managers); i++)
        if (host_has(managers[i]) && skeleton_add_link(&programs, managers[i], "../packages") < 0)
            return -1;
    return host_has("python") || !host_has("python3")
               ? 0
               : skeleton_add_file(&programs, "python", python, strlen(python), 0755);
}

static int fill_layer(const struct skeleton *skeleton, int host_fd, const struct strings *shown,
                      struct error *err)
{
    if (skeleton_build(skeleton, err) < 0)
        return error_result(err);
    if (skeleton_add_folder(skeleton, "etc/chromium.d", 0755) < 0)
        return fail(err, errno, "cannot make /etc/chromium.d: %m");
    scoped_free char *guest = program_path("cubby-guest", err);
    if (!guest)
        return error_result(err);
    if (add_programs(skeleton, guest) < 0)
        return fail(err, errno, "cannot make " BOX_HOST_PROGRAMS ": %m");
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        if (skeleton_add_file(skeleton, own_files[i].path, own_files[i].text,
                              strlen(own_files[i].text), 0644) < 0)
            return fail(err, errno, "cannot write /%s: %m", own_files[i].path);
    for (const char *const *folder = host_program_folders; *folder; folder++) {
        scoped_free char *target = file_read_link(AT_FDCWD, *folder);
        if (target ? skeleton_add_link(skeleton, *folder + 1, target) < 0
                   : errno == EINVAL && skeleton_add_folder(skeleton, *folder + 1, 0755) < 0)
            return fail(err, errno, "cannot make %s: %m", *folder);
    }
    for (size_t i = 0; i < shown->count; i++)
        if (host_copy_path(skeleton, host_fd, shown->items[i], err) < 0)
            return error_result(err);
    return nixos_fill_layer(skeleton, err);
}

static int build_layer(const struct store *store, int cache_fd, const char *name,
                       const struct idmap *ids, int host_fd, const struct strings *shown,
                       struct error *err)
{
    scoped_free char *draft = NULL;
    scoped_fd draft_fd = store_draft(store, &draft, err);
    if (draft_fd < 0)
        return draft_fd;
    const struct skeleton outer = { draft_fd, ids };
    scoped_fd root_fd = -1;
    if (skeleton_add_folder(&outer, "root", 0755) < 0 ||
        (root_fd = folder_open(draft_fd, "root")) < 0)
        return fail(err, errno, "%m");
    if (fill_layer(&(struct skeleton){ root_fd, ids }, host_fd, shown, err) < 0)
        return error_result(err);
    if (renameat(store->trash_fd, draft, cache_fd, name) < 0)
        return fail(err, errno, "%m");
    return 0;
}

/* The cache's lock keeps a builder and a sweep apart. A layer's own lock is its lease. */
static int lock_cache(const struct store *store, int kind, struct error *err)
{
    scoped_fd fd = store_folder(store, CACHE, err);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, kind)) < 0)
        return fail(err, errno, "cannot lock the host image: %m");
    return fd_move(&fd);
}

int host_image_open(struct image *image, const struct store *store, const struct idmap *ids,
                    struct error *err)
{
    scoped_fd host_fd = folder_open(AT_FDCWD, "/");
    scoped_strings shown = { 0 };
    list_shown(host_fd, &shown);
    scoped_free char *name = layer_name(host_fd, &shown, ids);
    scoped_fd cache_fd = lock_cache(store, LOCK_EX, err);
    if (cache_fd < 0)
        return cache_fd;
    if (faccessat(cache_fd, name, F_OK, 0) < 0 &&
        build_layer(store, cache_fd, name, ids, host_fd, &shown, err) < 0)
        return fail_context(err, "cannot prepare the host image");
    image->lease_fd = folder_open(cache_fd, name);
    if (image->lease_fd < 0 || flock(image->lease_fd, LOCK_SH) < 0)
        return fail_as(err, REASON_FILE_ACCESS, errno, "cannot open the host image: %m");
    strings_adopt(&image->layers, xformat(CACHE "/%s/root", name));
    return 0;
}

void host_image_sweep(const struct store *store)
{
    struct error ignored;
    struct idmap ids;
    scoped_fd host_fd = folder_open(AT_FDCWD, "/");
    scoped_fd cache_fd = lock_cache(store, LOCK_EX, &ignored);
    scoped_strings shown = { 0 }, names = { 0 };
    if (folder_list(cache_fd, &names) < 0 || idmap_choose(&ids, &ignored) < 0)
        return;
    list_shown(host_fd, &shown);
    scoped_free char *current = layer_name(host_fd, &shown, &ids);
    for (size_t i = 0; i < names.count; i++) {
        scoped_fd fd = folder_open(cache_fd, names.items[i]);
        if (!text_equal(names.items[i], current) && flock(fd, LOCK_EX | LOCK_NB) == 0)
            renameat(cache_fd, names.items[i], store->trash_fd, names.items[i]);
    }
}
