/* A question is a GUEST_FILE_LIST or a GUEST_FILE_READ. Its answer is followed by FIELD_SIZE bytes:
 * an array of struct layer_entry, or a file's contents. */
#include "storage/project/layer_reader.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "storage/layers/overlay.h"

#define STAY_IN_LAYER (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV)

enum { FIELD_OPAQUE = 220, FIELD_COPIED_UP };

/* In the helper. These fail as system calls do. */

/* Sets `*opaque` if this layer hides what the layers below it have at that path. */
static int open_in_layer(int layer_fd, const struct strings *steps, bool *opaque)
{
    scoped_fd fd = folder_open(layer_fd, ".");
    for (size_t i = 0; fd >= 0 && i < steps->count; i++) {
        fd_replace(&fd, folder_open(fd, steps->items[i]));
        if (fd < 0 && (errno == ENOTDIR || errno == ELOOP)) {
            *opaque = true;
            errno = ENOENT;
        } else if (fd >= 0 && overlay_is_opaque(fd)) {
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
        struct layer_entry entry = { .mode = overlay_is_whiteout(&found) ? 0 : found.st_mode,
                                     .layer = layer };
        snprintf(entry.name, sizeof entry.name, "%s", names.items[i]);
        json_object_set_new_nocheck(seen, entry.name, json_true());
        buffer_append(out, &entry, sizeof entry);
    }
    return 0;
}

static int serve_list(const struct helper_task *task, const char *path, struct buffer *answer,
                      struct buffer *out)
{
    scoped_strings steps = { 0 };
    scoped_json *seen = json_object();
    bool opaque = false;
    strings_split(&steps, path, "/");
    for (uint32_t i = 0; i < task->fd_count && !opaque; i++) {
        scoped_fd fd = open_in_layer(task->fds[i], &steps, &opaque);
        if ((fd < 0 || add_entries(fd, i, seen, out) < 0) && errno != ENOENT)
            return -1;
    }
    message_add_number(answer, FIELD_OPAQUE, opaque);
    return 0;
}

static int serve_file(int layer_fd, const char *path, bool link, struct buffer *answer,
                      struct buffer *out)
{
    int flags = link ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    scoped_fd fd = file_open_resolved(layer_fd, path, flags, STAY_IN_LAYER);
    struct stat found;
    if (fd < 0 || fstat(fd, &found) < 0)
        return -1;
    message_add_number(answer, FIELD_MODE, found.st_mode);
    message_add_number(answer, FIELD_COPIED_UP, overlay_is_copied_up(fd));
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

static int serve(struct helper_task *task, struct error *err)
{
    for (struct message question; wire_receive(&task->wire, &question, err) == 0;) {
        scoped_buffer answer = { 0 }, out = { 0 };
        const char *path = message_text(&question, FIELD_PATH);
        uint64_t layer = message_number(&question, FIELD_DEPTH);
        bool listing = question.type == GUEST_FILE_LIST;
        if (!path || (!listing && layer >= task->fd_count))
            return fail(err, EPROTO, "that is no question");
        message_begin(&answer, MESSAGE_OK);
        if ((listing
                 ? serve_list(task, path, &answer, &out)
                 : serve_file(task->fds[layer], path,
                              S_ISLNK(message_number(&question, FIELD_MODE)), &answer, &out)) < 0)
            message_add_number(&answer, FIELD_CODE, (uint64_t)errno);
        message_add_number(&answer, FIELD_SIZE, out.length);
        if (wire_send(&task->wire, &answer, err) < 0 ||
            wire_write(&task->wire, out.data, out.length, err) < 0)
            break;
    }
    return error_result(err);
}

const struct helper_job helper_job_read_layers = { "read-layers", serve };

/* In the caller. */

int layer_reader_start(struct helper *reader, const struct box_spec *spec, struct error *err)
{
    scoped(project_layers_fini) struct project_layers layers = { 0 };
    if (layers_of_project(spec, &layers, err) < 0)
        return error_result(err);
    const struct helper_plan plan = { "read-layers", NULL, &spec->record->ids, layers.files,
                                      layers.count };
    return helper_start(&plan, reader, err);
}

/* Asks for a listing, or with `entry` for a file. `*flag` is its FIELD_OPAQUE or FIELD_COPIED_UP.
 */
static int ask(struct wire *reader, const char *path, const struct layer_entry *entry, mode_t *mode,
               bool *flag, struct buffer *out, struct error *err)
{
    scoped_buffer question = { 0 };
    struct message answer;
    message_begin(&question, entry ? GUEST_FILE_READ : GUEST_FILE_LIST);
    message_add_text(&question, FIELD_PATH, path);
    message_add_number(&question, FIELD_DEPTH, entry ? entry->layer : 0);
    message_add_number(&question, FIELD_MODE, entry ? entry->mode : 0);
    if (wire_send(reader, &question, err) < 0 || wire_receive(reader, &answer, err) < 0)
        return fail_context(err, "the process that reads the sandbox's files failed");
    int code = (int)message_number(&answer, FIELD_CODE);
    *mode = (mode_t)message_number(&answer, FIELD_MODE);
    *flag = message_number(&answer, entry ? FIELD_COPIED_UP : FIELD_OPAQUE);
    if (wire_read(reader, out, MIN(message_number(&answer, FIELD_SIZE), REVIEW_FILE_MAX), err) < 0)
        return error_result(err);
    if (code == E2BIG)
        return fail(err, E2BIG,
                    "the folder '%.300s' has more than %d entries; add it to .gitignore", path,
                    REVIEW_ENTRIES_MAX);
    return code ? fail(err, code, "cannot read '%.300s' in the sandbox: %m", path) : 0;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct layer_entry *)a)->name, ((const struct layer_entry *)b)->name);
}

int layer_reader_list(struct wire *reader, const char *path, struct layer_listing *out,
                      struct error *err)
{
    scoped_buffer bytes = { 0 };
    if (ask(reader, path, NULL, &(mode_t){ 0 }, &out->opaque, &bytes, err) < 0)
        return error_result(err);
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

int layer_reader_read(struct wire *reader, const char *path, const struct layer_entry *entry,
                      struct version *version, struct buffer *bytes, struct error *err)
{
    mode_t mode;
    bool copied_up;
    if (ask(reader, path, entry, &mode, &copied_up, bytes, err) < 0)
        return error_result(err);
    *version =
        (struct version){ (entry->mode & S_IFMT) | (mode & ACCESSPERMS), .copied_up = copied_up };
    version_measure(version, bytes);
    return 0;
}
