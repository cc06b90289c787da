#include "backend/qemu/initramfs.h"

#include "backend/backend.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/tree.h"
#include "link/machine.h"

#define FILE_MAX (64 * MIB)
#define MODULES_MAX 64
#define DEPENDS "depends="
#define CONSOLE_MAJOR 5
#define CONSOLE_MINOR 1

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

/* In the "newc" format. The only device is the console. */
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
