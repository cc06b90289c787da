#include "backend/qemu/kernel.h"

#include <ctype.h>
#include <sys/utsname.h>

#include "backend/backend.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/tree.h"
#include "link/machine.h"

/* From the kernel's x86 boot protocol. */
#define MAGIC_AT 0x202
#define VERSION_POINTER_AT 0x20e
#define VERSION_BASE 0x200
#define SETUP_MAX (64 * KIB + VERSION_BASE)
#define VERSION_MAX 64
#define FILE_MAX (64 * MIB)
#define MODULES_MAX 64
#define DEPENDS "depends="
#define CONSOLE_MAJOR 5
#define CONSOLE_MINOR 1

#define ADVICE                                                                                     \
    "install a kernel (on Debian, linux-image-cloud-amd64), or unpack one and set --qemu-kernel"

void kernel_fini(struct kernel *kernel)
{
    free(take(kernel->path));
    free(take(kernel->version));
    free(take(kernel->modules));
}

char *kernel_parse_version(const char *data, size_t size)
{
    if (size < VERSION_POINTER_AT + 2 || memcmp(data + MAGIC_AT, "HdrS", 4) != 0)
        return NULL;
    const unsigned char *bytes = (const unsigned char *)data;
    size_t start = VERSION_BASE + bytes[VERSION_POINTER_AT] + 256U * bytes[VERSION_POINTER_AT + 1];
    size_t end = start;
    while (end < size && end - start < VERSION_MAX && isgraph(bytes[end]) && data[end] != '/')
        end++;
    return end > start && isdigit(bytes[start]) ? xstrndup(data + start, end - start) : NULL;
}

static char *find_newest(void)
{
    scoped_strings names = { 0 };
    scoped_fd boot = folder_open(AT_FDCWD, "/boot");
    const char *best = NULL;
    folder_list(boot, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (text_starts(name, "vmlinuz-") && !strstr(name, "rescue") &&
            (!best || strverscmp(name, best) > 0))
            best = name;
    }
    return best ? xformat("/boot/%s", best) : NULL;
}

/* The one that is running, which an upgrade may have removed. */
static char *find_hosts_own(void)
{
    static const char *const places[] = { "/boot/vmlinuz-%s", "/usr/lib/modules/%s/vmlinuz" };
    struct utsname host;
    uname(&host);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        scoped_free char *path = xformat(places[i], host.release);
        if (access(path, F_OK) == 0)
            return take(path);
    }
    return find_newest();
}

static char *find_modules(const struct kernel *kernel)
{
    /* From the kernel's folder: an installed or unpacked package, and a kernel among its modules.
     */
    static const char *const places[] = { "%s/../lib/modules/%s", "%s/../usr/lib/modules/%s",
                                          "%s/../%s", "%.0s/lib/modules/%s" };
    scoped_free char *folder = NULL, *name = NULL;
    path_split(kernel->path, &folder, &name);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        scoped_free char *path = xformat(places[i], folder, kernel->version);
        char *real = realpath(path, NULL);
        if (real)
            return real;
    }
    return NULL;
}

int kernel_find(struct kernel *kernel, const char *path, const char *modules, struct error *err)
{
    if (!(kernel->path = path ? xstrdup(path) : find_hosts_own()))
        return fail(err, ENOTSUP, "there is no kernel in /boot for a virtual machine; " ADVICE);
    scoped_free char *setup = xalloc(SETUP_MAX);
    scoped_fd fd = open(kernel->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : fd_read_all(fd, setup, SETUP_MAX);
    if (size < 0)
        return fail(
            err, ENOTSUP, "cannot read the kernel %.500s (%s); %s", kernel->path, strerror(errno),
            errno == EACCES ? "have it made readable, or set --qemu-kernel to a copy" : ADVICE);
    if (!(kernel->version = kernel_parse_version(setup, (size_t)size)))
        return fail(err, ENOTSUP,
                    "%.500s is not an x86 Linux kernel; set --qemu-kernel to a vmlinuz file",
                    kernel->path);
    kernel->modules = modules ? realpath(modules, NULL) : find_modules(kernel);
    if (modules && !kernel->modules)
        return fail(err, ENOTSUP, "cannot use %.500s (--qemu-modules): %s", modules,
                    strerror(errno));
    return 0;
}

/* ext4 asks for its checksum by name when it mounts, and so does not list it. */
static const struct {
    const char *name;
    bool optional;
} wanted[] = {
    { "virtio_pci" },       { "virtio_console" },       { "virtio_blk" },
    { "virtio_net", true }, { "crc32c_generic", true }, { "ext4" },
};

static const struct {
    const char *suffix, *program;
} packings[] = { { ".ko" }, { ".ko.xz", "xz" }, { ".ko.zst", "zstd" }, { ".ko.gz", "gzip" } };

struct builder {
    const struct kernel *kernel;
    struct buffer *archive;
    struct strings files;    /* NAME=PATH, for every module that the kernel has. */
    struct strings built_in; /* Names. */
    struct strings visited;
    unsigned entries;
};

static void builder_fini(struct builder *builder)
{
    strings_fini(&builder->files);
    strings_fini(&builder->built_in);
    strings_fini(&builder->visited);
}

static void append_padded(struct buffer *archive, const void *data, size_t size)
{
    buffer_append(archive, data, size);
    buffer_append(archive, "\0\0\0", -archive->length % 4);
}

/* In the "newc" format. The only device is the console. libarchive would add 1.6 ms to every
 * start of cubby, for these few lines. */
static void add_entry(struct builder *builder, const char *name, mode_t mode, struct bytes contents)
{
    bool device = S_ISCHR(mode);
    buffer_printf(builder->archive, "070701%08X%08X%016X%08X%08X%08zX%016X%08X%08X%08zX%08X",
                  ++builder->entries, mode, 0, 1, 0, contents.size, 0, device ? CONSOLE_MAJOR : 0,
                  device ? CONSOLE_MINOR : 0, strlen(name) + 1, 0);
    append_padded(builder->archive, name, strlen(name) + 1);
    append_padded(builder->archive, contents.size ? contents.data : "", contents.size);
}

/* The kernel makes no difference between "-" and "_". */
static char *module_name(const char *path)
{
    const char *slash = strrchr(path, '/'), *start = slash ? slash + 1 : path;
    char *name = xstrndup(start, strcspn(start, "."));
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return name;
}

static int packing_of(const char *path)
{
    size_t length = strlen(path);
    for (size_t i = 0; i < COUNT_OF(packings); i++) {
        size_t suffix = strlen(packings[i].suffix);
        if (length > suffix && text_equal(path + length - suffix, packings[i].suffix))
            return (int)i;
    }
    return -1;
}

static int note_file(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    struct builder *builder = user;
    if (!S_ISDIR(entry->stat.st_mode) && packing_of(entry->name) >= 0) {
        scoped_free char *name = module_name(entry->name);
        strings_adopt(&builder->files,
                      xformat("%s=%s/%s", name, builder->kernel->modules, entry->path));
    }
    return TREE_CONTINUE;
}

/* Without modules.dep, which a package that was only unpacked does not have. */
static int survey(struct builder *builder, struct error *err)
{
    const char *folder = builder->kernel->modules;
    scoped_buffer list = { 0 };
    scoped_strings paths = { 0 };
    scoped_free char *built_in = xformat("%s/modules.builtin", folder);
    file_read(AT_FDCWD, built_in, FILE_MAX, &list);
    strings_split(&paths, buffer_text(&list), "\n");
    for (size_t i = 0; i < paths.count; i++)
        strings_adopt(&builder->built_in, module_name(paths.items[i]));
    const struct tree_visitor visitor = { .enter = note_file, .user = builder, .lenient = true };
    return tree_walk(AT_FDCWD, folder, &visitor, err);
}

static int read_module(const char *path, struct buffer *module, struct error *err)
{
    const char *program = packings[packing_of(path)].program;
    if (!program)
        return file_read(AT_FDCWD, path, FILE_MAX, module) < 0
                   ? fail(err, ENOTSUP, "%s", strerror(errno))
                   : 0;
    scoped_strings argv = { 0 };
    words_add(&argv, WORDS(program, "-dc", path));
    return program_run(&(struct program_call){ &argv, .timeout_ms = MINUTE_MS }, module, err);
}

void initramfs_parse_depends(const char *module, size_t size, struct strings *names)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-,";
    const char *end = module + size;
    for (const char *at = module;
         (at = memmem(at, (size_t)(end - at), DEPENDS, strlen(DEPENDS)));) {
        at += strlen(DEPENDS);
        if (memchr(at, '\0', (size_t)(end - at)) && !at[strspn(at, allowed)]) {
            strings_split(names, at, ",");
            return;
        }
    }
}

/* After those that it needs. It recurses at most MODULES_MAX deep. */
static int add_module(struct builder *builder, const char *spelling, bool optional,
                      struct error *err)
{
    scoped_free char *name = module_name(spelling);
    const char *path = strings_lookup(&builder->files, name);
    if (strings_contain(&builder->visited, name) || strings_contain(&builder->built_in, name) ||
        (!path && optional))
        return 0;
    if (!path)
        return fail(err, ENOTSUP,
                    "the kernel's module %.80s is not in %.600s; set --qemu-modules, or use "
                    "another kernel",
                    name, builder->kernel->modules);
    if (builder->visited.count == MODULES_MAX)
        return fail(err, ENOTSUP, "the kernel needs more than %d modules to boot", MODULES_MAX);
    strings_add(&builder->visited, name);
    scoped_buffer module = { 0 };
    scoped_strings needs = { 0 };
    if (read_module(path, &module, err) < 0)
        return fail_context(err, "cannot read %.500s", path);
    initramfs_parse_depends(buffer_text(&module), module.length, &needs);
    for (size_t i = 0; i < needs.count; i++)
        if (add_module(builder, needs.items[i], false, err) < 0)
            return error_result(err);
    scoped_free char *entry = xformat(MACHINE_MODULES "/%03u-%s", builder->entries, name);
    add_entry(builder, entry, S_IFREG | 0644, (struct bytes){ module.data, module.length });
    return 0;
}

int initramfs_build(const struct kernel *kernel, const char *guest_path, struct buffer *archive,
                    struct error *err)
{
    static const char *const folders[] = {
        "dev", "sys", "proc", "cgroup", "disk", MACHINE_MODULES
    };
    const struct bytes nothing = { 0 };
    scoped(builder_fini) struct builder builder = { kernel, archive };
    scoped_buffer guest = { 0 };
    if (file_read(AT_FDCWD, guest_path, FILE_MAX, &guest) < 0)
        return fail(err, errno, "cannot read %.600s: %m", guest_path);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        add_entry(&builder, folders[i], S_IFDIR | 0755, nothing);
    add_entry(&builder, "dev/console", S_IFCHR | 0600, nothing);
    add_entry(&builder, "init", S_IFREG | 0755, (struct bytes){ guest.data, guest.length });
    if (kernel->modules && survey(&builder, err) < 0)
        return error_result(err);
    for (size_t i = 0; kernel->modules && i < COUNT_OF(wanted); i++)
        if (add_module(&builder, wanted[i].name, wanted[i].optional, err) < 0)
            return error_result(err);
    add_entry(&builder, "TRAILER!!!", 0, nothing);
    return 0;
}
