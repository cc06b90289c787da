/* A layer's archive, unpacked with none of the helper's confinement, so that the unpacking's own
 * care is what is tested. The scratch folder is the process's root meanwhile: an escape then lands
 * where it is seen, and harms nothing. */
#include "fuzz.h"

#include <archive.h>
#include <archive_entry.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/tree.h"
#include "storage/image/tool/unpack.h"

#define STACKED_MAX 3
#define FILE_BYTES_MAX (8 * MIB)

/* The sanitizers call these before a report, for which they need the real root. */
void before_asan_report(void) __asm__("__asan_on_error");
void before_ubsan_report(void) __asm__("__ubsan_on_report");

static int real_root_fd = -1, real_directory_fd = -1;

static void leave_scratch(void)
{
    if (real_root_fd >= 0)
        require(fchdir(real_root_fd) == 0 && chroot(".") == 0 && fchdir(real_directory_fd) == 0);
    fd_drop(&real_root_fd);
    fd_drop(&real_directory_fd);
}

void before_asan_report(void)
{
    leave_scratch();
}

void before_ubsan_report(void)
{
    leave_scratch();
}

static void enter_scratch(int scratch_fd)
{
    real_root_fd = open("/", O_PATH | O_CLOEXEC);
    real_directory_fd = open(".", O_PATH | O_CLOEXEC);
    require(fchdir(scratch_fd) == 0 && chroot(".") == 0);
}

/* Before libFuzzer starts its threads, which would rule a user namespace out. */
static void become_root(void)
{
    scoped_free char *uids = xformat("0 %u 1", geteuid()), *gids = xformat("0 %u 1", getegid());
    require(chroot("/") == 0 || (unshare(CLONE_NEWUSER) == 0 &&
                                 file_put(AT_FDCWD, "/proc/self/setgroups", "deny") == 0 &&
                                 file_put(AT_FDCWD, "/proc/self/uid_map", uids) == 0 &&
                                 file_put(AT_FDCWD, "/proc/self/gid_map", gids) == 0));
}

/* Mutations cannot keep tar's checksums. So an entry is a line: a kind, a path, and a target. */
static void add_entry(struct archive *tar, char *line)
{
    static const char kinds[] = "dlpcs";
    static const unsigned modes[] = { AE_IFDIR | 06755, AE_IFLNK | 0777,  AE_IFIFO | 0600,
                                      AE_IFCHR | 0666,  AE_IFREG | 06755, AE_IFREG | 0 };
    const char kind = *strsep(&line, " "), *path = strsep(&line, " ");
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, path ? path : "a");
    archive_entry_set_mode(entry, modes[strchrnul(kinds, kind) - kinds]);
    archive_entry_set_size(entry, kind == 'f' ? 2 : 0);
    archive_entry_set_rdevmajor(entry, line != NULL);
    archive_entry_set_symlink(entry, kind == 'l' ? line : NULL);
    if (kind == 'h')
        archive_entry_set_hardlink(entry, line);
    if (archive_write_header(tar, entry) >= ARCHIVE_WARN && kind == 'f')
        archive_write_data(tar, "hi", 2);
    archive_entry_free(entry);
}

/* Takes lines up to an empty one. */
static int make_archive(char **lines)
{
    int fd = fuzz_file((struct bytes){ "", 0 });
    struct archive *tar = archive_write_new();
    archive_write_set_format_gnutar(tar);
    archive_write_set_bytes_in_last_block(tar, 1);
    archive_write_open_fd(tar, fd);
    for (char *line; (line = strsep(lines, "\n")) && *line;)
        add_entry(tar, line);
    archive_write_free(tar);
    lseek(fd, 0, SEEK_SET);
    return fd;
}

struct survey {
    const char *top;
    struct buffer outside;
};

static int note_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    struct survey *survey = user;
    const struct stat *found = &entry->stat;
    if (!path_beneath(entry->path, survey->top))
        buffer_printf(&survey->outside, "%s %ju %o %ju %jd %jd.%ld\n", entry->path,
                      (uintmax_t)found->st_ino, found->st_mode, (uintmax_t)found->st_nlink,
                      (intmax_t)found->st_size, (intmax_t)found->st_mtime, found->st_mtim.tv_nsec);
    require(!S_ISBLK(found->st_mode) && !found->st_rdev);
    require(S_ISDIR(found->st_mode) || !(found->st_mode & (S_ISUID | S_ISGID)));
    return TREE_CONTINUE;
}

/* Describes all but the layer that is being written. */
static char *describe_outside(int scratch_fd, const char *top)
{
    struct survey survey = { top };
    const struct tree_visitor visitor = { note_entry, .user = &survey };
    require(tree_walk(scratch_fd, ".", &visitor, &(struct error){ 0 }) == 0);
    char *text = xstrdup(buffer_text(&survey.outside));
    buffer_fini(&survey.outside);
    return text;
}

static bool unpack_checked(int scratch_fd, const char *top, const struct stack *stack,
                           int archive_fd)
{
    struct rlimit usual;
    struct error err;
    scoped_free char *before = describe_outside(scratch_fd, top);
    /* A few bytes can describe a file that would fill the disk. */
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ FILE_BYTES_MAX, usual.rlim_max });
    enter_scratch(scratch_fd);
    int result = unpack_archive(stack, archive_fd, &(struct digest){ 0 }, &err);
    leave_scratch();
    setrlimit(RLIMIT_FSIZE, &usual);
    scoped_free char *after = describe_outside(scratch_fd, top);
    require(text_equal(before, after));
    return result == 0;
}

/* An input with a NUL is an archive as it stands. */
static void run_layers(struct bytes input)
{
    scoped_fd scratch_fd = folder_make(AT_FDCWD, fuzz_folder(), 0700);
    scoped_free char *text = xstrndup(input.data, input.size);
    bool raw = strlen(text) < input.size, more = true;
    int fds[STACKED_MAX];
    size_t count = 0;
    for (char *lines = text; more && count < STACKED_MAX; more &= lines && !raw) {
        const char top[] = { (char)('0' + count), '\0' };
        int *top_fd = &fds[STACKED_MAX - ++count];
        scoped_fd archive_fd = raw ? fuzz_file(input) : make_archive(&lines);
        *top_fd = folder_make(scratch_fd, top, 0755);
        more = unpack_checked(scratch_fd, top, &(struct stack){ top_fd, count }, archive_fd);
    }
    for (; count; count--) {
        const char top[] = { (char)('0' + count - 1), '\0' };
        close(fds[STACKED_MAX - count]);
        require(tree_remove(scratch_fd, top, &(struct error){ 0 }) == 0);
    }
}

static void build_layers(struct buffer *out)
{
    char text[] = "f a/b\nl c a", *lines = text;
    become_root();
    scoped_fd scratch_fd = folder_make(AT_FDCWD, fuzz_folder(), 0700);
    scoped_fd bait_fd = folder_make(scratch_fd, "out", 0700), archive_fd = make_archive(&lines);
    require(file_write(bait_fd, "f", "bait", 4, 0600) == 0);
    /* A digest is first taken here, while OpenSSL can still read its configuration. */
    digest_of("", 0);
    buffer_read(out, archive_fd, 8 * KIB);
}

const struct target targets_layers[] = {
    { "layers", run_layers,
      TEXTS("d a\nf a/b\nh c a/b\np d\nc e 1\ns ./g\nf a\n",
            "l a /out\nf a/f\nl b ../out\nd b/c\nl c ../out/f\nf c\nh d b/f\n",
            "f a/b\nl c a\nl l l\n\nh d c/b\nf a/.wh.b\nf c/e\n\nf a/.wh..wh..opq\nf "
            ".wh..wh..opq\nf l/x",
            "l a ../out\n\nf a/.wh.f\nd a\nf ../out/f"),
      build_layers,
      TEXTS("../", "/out", "out/f", "/f", "../0/", ".wh.", ".wh..wh..opq", "a/", "\n\n", "d a\n",
            "l a ..\n", "l a/b /\n", "h a b\n", "f a/f\n", "f .wh.a\n"),
      .cost = 25 },
    { 0 },
};
