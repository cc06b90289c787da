/* The caller sends a struct question. The helper sends a struct answer and then `size` bytes:
 * an array of struct layer_entry, or a file's contents. */
#include "storage/project/layer_reader.h"

#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "storage/image/stack.h"

#define PATIENCE_MS (int)(2 * MINUTE_MS)
#define STAY_IN_LAYER (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV)

struct question {
    enum { ASK_LIST, ASK_FILE, ASK_LINK } kind;
    uint32_t layer;
    char path[PATH_MAX];
};

struct answer {
    int code;
    uint32_t mode, opaque, copied_up;
    uint64_t size;
};

struct service {
    struct project_layers layers;
    int fd;
};

/* In the helper. These fail as system calls do. */

/* Sets `*opaque` if this layer hides what the layers below it have at that path. */
static int open_in_layer(int layer_fd, const struct strings *steps, uint32_t *opaque)
{
    scoped_fd fd = folder_open(layer_fd, ".");
    for (size_t i = 0; fd >= 0 && i < steps->count; i++) {
        fd_replace(&fd, folder_open(fd, steps->items[i]));
        if (fd < 0 && (errno == ENOTDIR || errno == ELOOP)) {
            *opaque = true;
            errno = ENOENT;
        } else if (fd >= 0 && stack_is_opaque(fd)) {
            *opaque = true;
        }
    }
    return fd_move(&fd);
}

static int add_entries(int fd, uint32_t layer, json_t *seen, struct buffer *out)
{
    scoped_strings names = { 0 };
    if (folder_list(fd, &names) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        struct stat found;
        if (json_object_get(seen, names.items[i]))
            continue;
        if (fstatat(fd, names.items[i], &found, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return -1;
        }
        if (json_object_size(seen) == REVIEW_ENTRIES_MAX) {
            errno = E2BIG;
            return -1;
        }
        struct layer_entry entry = { .mode = stack_is_whiteout(&found) ? 0 : found.st_mode,
                                     .layer = layer };
        snprintf(entry.name, sizeof entry.name, "%s", names.items[i]);
        json_object_set_new_nocheck(seen, entry.name, json_true());
        buffer_append(out, &entry, sizeof entry);
    }
    return 0;
}

static int serve_list(const struct project_layers *layers, const char *path, struct answer *answer,
                      struct buffer *out)
{
    scoped_strings steps = { 0 };
    scoped_json *seen = json_object();
    strings_split(&steps, path, "/");
    for (uint32_t i = 0; i < layers->count && !answer->opaque; i++) {
        scoped_fd fd = open_in_layer(layers->fds[i], &steps, &answer->opaque);
        if ((fd < 0 || add_entries(fd, i, seen, out) < 0) && errno != ENOENT)
            return -1;
    }
    return 0;
}

static int serve_file(int layer_fd, const struct question *question, struct answer *answer,
                      struct buffer *out)
{
    bool link = question->kind == ASK_LINK;
    int flags = link ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    scoped_fd fd = file_open_resolved(layer_fd, question->path, flags, STAY_IN_LAYER);
    struct stat found;
    if (fd < 0 || fstat(fd, &found) < 0)
        return -1;
    answer->mode = found.st_mode;
    answer->copied_up = fgetxattr(fd, "user.overlay.origin", NULL, 0) >= 0;
    if (link ? !S_ISLNK(found.st_mode) : !S_ISREG(found.st_mode)) {
        errno = ENOENT;
        return -1;
    }
    if ((uint64_t)found.st_size > REVIEW_FILE_MAX) {
        errno = EFBIG;
        return -1;
    }
    size_t size = link ? PATH_MAX : (size_t)found.st_size;
    char *room = buffer_reserve(out, size + 1);
    ssize_t got = link ? readlinkat(fd, "", room, size) : fd_read_all(fd, room, size);
    out->length = (size_t)MAX(got, 0);
    return got < 0 ? -1 : 0;
}

static int serve(void *user, struct buffer *result, struct error *err)
{
    (void)result;
    const struct service *service = user;
    struct question question;
    while (fd_read_all(service->fd, &question, sizeof question) == sizeof question) {
        struct answer answer = { 0 };
        scoped_buffer out = { 0 };
        if ((question.kind == ASK_LIST
                 ? serve_list(&service->layers, question.path, &answer, &out)
                 : serve_file(service->layers.fds[question.layer], &question, &answer, &out)) < 0)
            answer.code = errno;
        else
            answer.size = out.length;
        if (fd_write_all(service->fd, &answer, sizeof answer) < 0 ||
            fd_write_all(service->fd, out.data, answer.size) < 0)
            return fail(err, errno, "cannot answer: %m");
    }
    return 0;
}

/* In the caller. */

int layer_reader_open(struct layer_reader *reader, const struct box_spec *spec, struct error *err)
{
    scoped(project_layers_fini) struct project_layers layers = { 0 };
    scoped_fd theirs = -1;
    reader->cancel_fd = box_cancel_fd(spec);
    if (layers_of_project(spec, &layers, err) < 0)
        return error_result(err);
    if (fd_socket_pair(SOCK_STREAM, &reader->fd, &theirs) < 0)
        return fail(err, errno, "cannot make a socket: %m");
    scoped_free struct landlock_rule *rules = xalloc((layers.count + 1) * sizeof *rules);
    for (size_t i = 0; i < layers.count; i++)
        rules[i].fd = layers.fds[i];
    struct service service = { layers, theirs };
    const struct helper helper = { .ids = &spec->record->ids,
                                   .folders = rules,
                                   .folder_count = layers.count,
                                   .extra_fds = &theirs,
                                   .extra_count = 1,
                                   .work = serve,
                                   .user = &service };
    return helper_start(&helper, &reader->child, err);
}

void layer_reader_fini(struct layer_reader *reader)
{
    helper_cancel(&reader->child);
    fd_drop(&reader->fd);
}

static int ask(struct layer_reader *reader, struct question *question, const char *path,
               struct answer *answer, struct buffer *out, struct error *err)
{
    snprintf(question->path, sizeof question->path, "%s", path);
    if (fd_is_readable(reader->cancel_fd))
        return fail_cancelled(err);
    if (send(reader->fd, question, sizeof *question, MSG_NOSIGNAL) != sizeof *question ||
        fd_wait(reader->fd, POLLIN, PATIENCE_MS) != 1 ||
        fd_read_all(reader->fd, answer, sizeof *answer) != sizeof *answer ||
        answer->size > REVIEW_FILE_MAX ||
        fd_read_all(reader->fd, buffer_reserve(out, answer->size + 1), answer->size) !=
            (ssize_t)answer->size)
        return fail(err, EIO, "the process that reads the sandbox's files stopped answering");
    out->length += answer->size;
    if (answer->code == E2BIG)
        return fail(err, E2BIG,
                    "the folder '%.300s' has more than %d entries; add it to .gitignore", path,
                    REVIEW_ENTRIES_MAX);
    if (answer->code)
        return fail(err, answer->code, "cannot read '%.300s' in the sandbox: %m", path);
    return 0;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct layer_entry *)a)->name, ((const struct layer_entry *)b)->name);
}

int layer_reader_list(struct layer_reader *reader, const char *path, struct layer_listing *out,
                      struct error *err)
{
    struct answer answer;
    scoped_buffer bytes = { 0 };
    if (ask(reader, &(struct question){ ASK_LIST }, path, &answer, &bytes, err) < 0)
        return error_result(err);
    out->opaque = answer.opaque;
    out->count = bytes.length / sizeof *out->entries;
    out->entries = memcpy(xalloc(bytes.length + 1), buffer_text(&bytes), bytes.length);
    for (size_t i = 0; i < out->count; i++) {
        char *name = out->entries[i].name;
        if (!memchr(name, 0, sizeof out->entries[i].name) || !path_is_name(name))
            return fail(err, EIO, "the listing of '%.300s' has a name that cannot be", path);
    }
    qsort(out->entries, out->count, sizeof *out->entries, compare_entries);
    return 0;
}

void layer_listing_fini(struct layer_listing *listing)
{
    free(listing->entries);
}

const struct layer_entry *layer_listing_find(const struct layer_listing *listing, const char *name)
{
    struct layer_entry key;
    snprintf(key.name, sizeof key.name, "%s", name);
    return listing->count
               ? bsearch(&key, listing->entries, listing->count, sizeof key, compare_entries)
               : NULL;
}

int layer_reader_read(struct layer_reader *reader, const char *path,
                      const struct layer_entry *entry, struct version *version,
                      struct buffer *bytes, struct error *err)
{
    struct answer answer;
    struct question question = { S_ISLNK(entry->mode) ? ASK_LINK : ASK_FILE, entry->layer };
    if (ask(reader, &question, path, &answer, bytes, err) < 0)
        return error_result(err);
    *version = (struct version){ .mode = (entry->mode & S_IFMT) | (answer.mode & ACCESSPERMS) };
    version->copied_up = answer.copied_up;
    version_measure(version, bytes);
    return 0;
}
