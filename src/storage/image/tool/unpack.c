/* The archive is hostile. Three things keep it in its folder, each enough alone: links are followed
 * only by stack_resolve(), within the image; folders are opened through no link and entries are
 * made by bare name; and the helper can write nowhere else.
 *
 * Extended attributes and devices are left out, so a layer brings no overlay marks of its own. */
#include "storage/image/tool/unpack.h"

#include <poll.h>
#include <stdio.h>
#include <sys/sendfile.h>

#include "base/file.h"
#include "base/tree.h"
#include "base/units.h"
#include "storage/image/tool/news.h"
#include "storage/image/tool/tar.h"

#define WHITEOUT ".wh."
#define OPAQUE_MARK ".wh..wh..opq"
#define ENTRIES_MAX 4000000
#define ID_MAX 65535
#define NOBODY 65534
#define TICK_MS 100
#define DATED_MAX_BYTES (32 * MIB)

struct unpacking {
    const struct stack *stack;
    struct tar tar;
    uint64_t entries, bytes, folders, dated_bytes;
    /* The folder of the last entry, which is usually that of the next. */
    char *folder, *real_folder;
    int folder_fd;
    struct strings dated; /* "SECONDS PATH" for each folder: filling one changes its time. */
};

static void unpacking_fini(struct unpacking *self)
{
    tar_fini(&self->tar);
    free(self->folder);
    free(self->real_folder);
    fd_drop(&self->folder_fd);
    strings_fini(&self->dated);
}

/* The name is "" for the root. False if the path has a "..". */
static bool split_path(const char *path, char **folder, char **name)
{
    scoped_strings parts = { 0 }, kept = { 0 };
    strings_split(&parts, path, "/");
    if (strings_contain(&parts, ".."))
        return false;
    for (size_t i = 0; i < parts.count; i++)
        if (path_is_name(parts.items[i]))
            strings_add(&kept, parts.items[i]);
    scoped_free char *tidy = strings_join(&kept, "/");
    const char *slash = strrchr(tidy, '/');
    *name = xstrdup(slash ? slash + 1 : tidy);
    *folder = xstrndup(tidy, slash ? (size_t)(slash - tidy) : 0);
    return true;
}

static int enter_folder(struct unpacking *self, const char *folder)
{
    if (self->folder && text_equal(self->folder, folder))
        return 0;
    free(take(self->folder));
    free(self->real_folder);
    fd_replace(&self->folder_fd, stack_open_folder(self->stack, 0, folder));
    if (self->folder_fd >= 0)
        self->real_folder = xstrdup(folder);
    else if ((self->real_folder = stack_resolve(self->stack, folder)))
        self->folder_fd = stack_make_folder(self->stack, self->real_folder, 0755);
    if (self->folder_fd < 0)
        return -1;
    /* Where a link led there, the next entry may replace that link. */
    if (text_equal(folder, self->real_folder))
        self->folder = xstrdup(folder);
    return 0;
}

static int white_out(const struct unpacking *self, const char *name)
{
    struct stat found;
    scoped_free char *path = path_join(self->real_folder, name);
    /* A whiteout with nothing beneath it can show up in listings. */
    if (!path_is_name(name) || stack_find(self->stack, path, &found) < 0)
        return 0;
    return stack_white_out(self->folder_fd, name);
}

static int make_opaque(const struct unpacking *self)
{
    if (*self->real_folder)
        return overlay_make_opaque(self->folder_fd);
    /* An overlay ignores that mark on a layer's root. */
    scoped_strings names = { 0 };
    for (size_t i = 1; i < self->stack->count; i++)
        if (folder_list(self->stack->fds[i], &names) < 0)
            return -1;
    for (size_t i = 0; i < names.count; i++)
        if (white_out(self, names.items[i]) < 0)
            return -1;
    return 0;
}

static int finish_entry(const struct stack *stack, int dir_fd, const char *name,
                        const struct stat *like)
{
    if (stack_set_attributes(stack, dir_fd, name, like) < 0)
        return -1;
    return utimensat(dir_fd, name, (struct timespec[]){ like->st_mtim, like->st_mtim },
                     AT_SYMLINK_NOFOLLOW);
}

static int create_file(int dir_fd, const char *name)
{
    return openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static int reserve(struct unpacking *self, uint64_t size, struct error *err)
{
    if (size > TAR_MAX_BYTES || (self->bytes += size) > TAR_MAX_BYTES)
        return fail(err, EFBIG, "a layer can hold at most %s", units_size(TAR_MAX_BYTES).text);
    return layer_check_room(self->folder_fd, size, err);
}

static int write_file(struct unpacking *self, const char *name, off_t size, struct error *err)
{
    if (reserve(self, (uint64_t)size, err) < 0)
        return error_result(err);
    scoped_fd fd = create_file(self->folder_fd, name);
    if (fd < 0)
        return fail(err, errno, "%m");
    if (archive_read_data_into_fd(self->tar.entries, fd) != ARCHIVE_OK) {
        const char *reason = archive_error_string(self->tar.entries);
        return fail(err, EBADMSG, "%s", reason ? reason : "the archive is cut short");
    }
    /* A sparse file may end in a hole. */
    if (lseek(fd, 0, SEEK_CUR) != size && ftruncate(fd, size) < 0)
        return fail(err, errno, "%m");
    return 0;
}

static int copy_file(struct unpacking *self, int from_fd, const char *from, const struct stat *like,
                     int to_fd, const char *to, struct error *err)
{
    if (reserve(self, (uint64_t)like->st_size, err) < 0)
        return error_result(err);
    scoped_fd source = openat(from_fd, from, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    scoped_fd copy = source < 0 ? -1 : create_file(to_fd, to);
    ssize_t sent = -1;
    while (copy >= 0 && (sent = sendfile(copy, source, NULL, GIB)) > 0)
        continue;
    return sent < 0 || finish_entry(self->stack, to_fd, to, like) < 0 ? fail(err, errno, "%m") : 0;
}

static int make_hard_link(struct unpacking *self, const char *name, const char *target,
                          struct error *err)
{
    struct stat found;
    scoped_free char *folder = NULL, *original = NULL;
    if (!split_path(target, &folder, &original))
        return fail(err, EBADMSG, "'%.200s' leads out of the image", target);
    scoped_free char *real_folder = stack_resolve(self->stack, folder);
    scoped_free char *path = real_folder ? path_join(real_folder, original) : NULL;
    int layer = path ? stack_find(self->stack, path, &found) : -1;
    if (layer < 0 || S_ISDIR(found.st_mode) || (layer > 0 && !S_ISREG(found.st_mode)))
        return fail(err, EBADMSG, "it is a hard link to '%.200s', which is not a file in the image",
                    target);
    scoped_fd dir_fd = stack_make_folder(self->stack, real_folder, 0755);
    if (dir_fd < 0)
        return fail(err, errno, "%m");
    /* Layers share no files, so one from beneath is brought up first. */
    scoped_fd lower_fd = layer ? stack_open_folder(self->stack, (size_t)layer, real_folder) : -1;
    if (layer && copy_file(self, lower_fd, original, &found, dir_fd, original, err) < 0)
        return error_result(err);
    if (linkat(dir_fd, original, self->folder_fd, name, 0) == 0)
        return 0;
    /* The first version of Landlock allows no link between folders. */
    if (errno == EXDEV && S_ISREG(found.st_mode))
        return copy_file(self, dir_fd, original, &found, self->folder_fd, name, err);
    return fail(err, errno, "%m");
}

static int make_folder(struct unpacking *self, const char *name, const struct stat *like,
                       struct error *err)
{
    scoped_free char *path = path_join(self->real_folder, name);
    scoped_fd fd = stack_make_folder(self->stack, path, 0755);
    if (fd < 0 || stack_set_attributes(self->stack, self->folder_fd, name, like) < 0)
        return fail(err, errno, "%m");
    if ((self->dated_bytes += strlen(path) + 64) <= DATED_MAX_BYTES) /* Times are a nicety. */
        strings_adopt(&self->dated, xformat("%jd %s", (intmax_t)like->st_mtime, path));
    return 0;
}

static void date_folders(const struct unpacking *self)
{
    for (size_t i = 0; i < self->dated.count; i++) {
        char *path;
        struct timespec time = { .tv_sec = strtoll(self->dated.items[i], &path, 10) };
        scoped_fd fd = stack_open_folder(self->stack, 0, path + 1);
        if (fd >= 0)
            futimens(fd, (struct timespec[]){ time, time });
    }
}

static unsigned mapped_id(la_int64_t id)
{
    return id >= 0 && id <= ID_MAX ? (unsigned)id : NOBODY;
}

static int make_entry(struct unpacking *self, const char *name, struct archive_entry *entry,
                      struct error *err)
{
    struct stat like = *archive_entry_stat(entry);
    like.st_uid = mapped_id(archive_entry_uid(entry));
    like.st_gid = mapped_id(archive_entry_gid(entry));
    const char *original = archive_entry_hardlink(entry), *target = archive_entry_symlink(entry);
    if (S_ISDIR(like.st_mode) && !original)
        return make_folder(self, name, &like, err);
    if (faccessat(self->folder_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
        tree_remove(self->folder_fd, name, err) < 0)
        return error_result(err);
    if (original)
        return make_hard_link(self, name, original, err);
    int made = 0;
    if (S_ISLNK(like.st_mode))
        made = symlinkat(target ? target : "", self->folder_fd, name);
    else if (S_ISFIFO(like.st_mode))
        made = mkfifoat(self->folder_fd, name, 0600);
    else if (!S_ISREG(like.st_mode))
        return 0;
    else if (write_file(self, name, like.st_size, err) < 0)
        return error_result(err);
    if (made < 0 || finish_entry(self->stack, self->folder_fd, name, &like) < 0)
        return fail(err, errno, "%m");
    return 0;
}

static int unpack_entry(struct unpacking *self, struct archive_entry *entry, struct error *err)
{
    const char *path = archive_entry_pathname(entry);
    scoped_free char *folder = NULL, *name = NULL;
    if (!path)
        return fail(err, EBADMSG, "an entry has no name");
    /* One entry can imply hundreds of folders. */
    if (++self->entries > ENTRIES_MAX || self->folders > ENTRIES_MAX)
        return fail(err, EFBIG, "a layer can hold at most %d entries or folders", ENTRIES_MAX);
    if (layer_check_room(self->stack->fds[0], 0, err) < 0)
        return error_result(err);
    if (!split_path(path, &folder, &name))
        return fail(err, EBADMSG, "'%.200s' leads out of the image", path);
    if (!*name)
        return 0;
    if (enter_folder(self, folder) < 0)
        return fail(err, errno, "cannot make the folder of '%.200s': %m", path);
    if (!text_starts(name, WHITEOUT))
        return make_entry(self, name, entry, err) < 0
                   ? fail_context(err, "cannot unpack '%.200s'", path)
                   : 0;
    int hidden = text_equal(name, OPAQUE_MARK) ? make_opaque(self)
                                               : white_out(self, name + strlen(WHITEOUT));
    if (hidden < 0)
        return fail(err, errno,
                    "cannot record the deletion '%.200s': %m; --state-dir must be on a local file "
                    "system with extended attributes, not on an overlay",
                    path);
    return 0;
}

int unpack_archive(const struct stack *stack, int archive_fd, struct digest *digest,
                   struct error *err)
{
    struct stack counted = *stack;
    scoped(unpacking_fini) struct unpacking self = { .stack = &counted, .folder_fd = -1 };
    counted.folders_made = &self.folders;
    struct archive_entry *entry;
    int more;
    if (tar_open(&self.tar, archive_fd, err) < 0)
        return error_result(err);
    while ((more = tar_next(&self.tar, &entry, err)) > 0)
        if (unpack_entry(&self, entry, err) < 0)
            return error_result(err);
    if (more < 0 || tar_finish(&self.tar, digest, err) < 0)
        return error_result(err);
    date_folders(&self);
    return 0;
}

/* OpenSSL reads its configuration once, which the helper could not do later. */
static int prepare(struct helper_task *task, struct error *err)
{
    (void)task, (void)err;
    digest_of("", 0);
    return 0;
}

static int unpack(struct helper_task *task, struct error *err)
{
    const struct stack stack = layer_task_stack(task);
    struct digest digest;
    if (unpack_archive(&stack, layer_task_input(task), &digest, err) < 0)
        return error_result(err);
    message_add_text(&task->reply, FIELD_TEXT, digest.text);
    return 0;
}

const struct helper_job helper_job_unpack = { "unpack", unpack, prepare };

int unpack_layer(const struct layer_draft *draft, const struct chain *chain, int archive_fd,
                 const char *label, struct digest *digest, struct error *err)
{
    scoped_helper helper = HELPER_NONE;
    struct message reply;
    if (layer_draft_start(draft, chain, "unpack", archive_fd, &helper, err) < 0)
        return error_result(err);
    while (fd_wait(helper.wire.fd, POLLIN, TICK_MS) == 0) {
        struct stat file;
        off_t at = lseek(archive_fd, 0, SEEK_CUR); /* The helper shares the position. */
        bool sized = at >= 0 && fstat(archive_fd, &file) == 0;
        news_progress(label, sized ? (uint64_t)at : 0, sized ? (uint64_t)file.st_size : 0);
    }
    if (helper_receive(&helper, &reply, err) < 0)
        return error_result(err);
    const char *text = message_text(&reply, FIELD_TEXT);
    snprintf(digest->text, sizeof digest->text, "%s", text ? text : "");
    return 0;
}
