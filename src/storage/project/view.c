#include "storage/project/view.h"

#include "link/protocol.h"
#include "storage/layers/overlay.h"

void view_listing_fini(struct view_listing *listing)
{
    free(listing->entries);
    buffer_fini(&listing->bytes);
    *listing = (struct view_listing){ 0 };
}

void view_fini(struct view *view)
{
    while (view->count)
        close(view->fds[--view->count]);
    free(view->fds);
    free(view->last_folder);
    strings_fini(&view->paths);
    view_listing_fini(&view->last_listing);
    *view = (struct view){ 0 };
}

int view_add_layer(struct view *view, int dir_fd, const char *path)
{
    int fd = folder_open(dir_fd, path);
    if (fd < 0)
        return -1;
    view->fds = xrealloc(view->fds, view->count + 1, sizeof fd);
    view->fds[view->count++] = fd;
    strings_add(&view->paths, path);
    return 0;
}

void view_pair(struct view *one, struct view *other)
{
    size_t shared = 0;
    while (shared < MIN(one->count, other->count) &&
           text_equal(one->paths.items[one->count - 1 - shared],
                      other->paths.items[other->count - 1 - shared]))
        shared++;
    one->shared = other->shared = shared;
}

/* These two give an errno of the sandbox's as `*code`. */

static int ask_guest(struct wire *guest, uint8_t type, const char *path, struct buffer *out,
                     int *code, struct error *err)
{
    scoped_buffer question = { 0 };
    struct message answer;
    message_begin(&question, type);
    message_add_text(&question, FIELD_PATH, path);
    message_add_number(&question, FIELD_MAX_BYTES, REVIEW_FILE_MAX);
    if (wire_send(guest, &question, err) < 0 || wire_expect(guest, MESSAGE_OK, &answer, err) < 0)
        return fail_context(err, "cannot read the sandbox's files");
    *code = (int)MIN(message_number(&answer, FIELD_CODE), EHWPOISON);
    return wire_read(guest, out, MIN(message_number(&answer, FIELD_SIZE), REVIEW_FILE_MAX), err);
}

/* Adds to `ends` where each layer's entries end. */
static void list_layers(const struct view *view, const char *path, struct buffer *out, size_t *ends,
                        int *code)
{
    bool opaque = false;
    for (size_t i = 0; i < view->count; i++) {
        bool wanted = !opaque && !*code;
        scoped_fd fd = wanted ? overlay_open_folder(view->fds[i], path, &opaque) : -1;
        if (wanted && (fd < 0 || project_list_folder(fd, out) < 0) && errno != ENOENT)
            *code = errno;
        ends[i] = out->length;
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct view_entry *)a)->name, ((const struct view_entry *)b)->name);
}

static int compare_entries(const void *a, const void *b)
{
    const struct view_entry *one = a, *other = b;
    int order = compare_names(a, b);
    return order ? order : (one->layer > other->layer) - (one->layer < other->layer);
}

/* Keeps the topmost entry of each name, unless that is a whiteout. */
static int index_entries(struct view_listing *listing, const size_t *ends)
{
    const char *bytes = buffer_text(&listing->bytes);
    size_t count = 0, size = listing->bytes.length;
    listing->entries =
        xrealloc(NULL, size / sizeof(struct project_entry) + 1, sizeof *listing->entries);
    for (size_t at = 0, layer = 0; at + sizeof(struct project_entry) < size; count++) {
        struct view_entry *entry = &listing->entries[count];
        while (at >= ends[layer])
            layer++;
        *entry = (struct view_entry){ bytes + at + sizeof entry->is, .layer = layer };
        memcpy(&entry->is, bytes + at, sizeof entry->is);
        if (!path_is_name(entry->name))
            return -1;
        at += sizeof entry->is + strlen(entry->name) + 1;
    }
    qsort(listing->entries, count, sizeof *listing->entries, compare_entries);
    const char *last = "";
    for (size_t i = 0; i < count; i++) {
        const struct view_entry entry = listing->entries[i];
        /* No sandbox can make a real device. */
        if (!text_equal(entry.name, last) && !S_ISCHR(entry.is.mode))
            listing->entries[listing->count++] = entry;
        last = entry.name;
    }
    return 0;
}

int view_list(const struct view *view, const char *path, struct view_listing *out,
              struct error *err)
{
    int code = 0;
    scoped_free size_t *ends = xrealloc(NULL, view->count + 1, sizeof *ends);
    ends[view->count] = SIZE_MAX;
    list_layers(view, path, &out->bytes, ends, &code);
    if (view->guest && ask_guest(view->guest, PROJECT_LIST, path, &out->bytes, &code, err) < 0)
        return error_result(err);
    if (code == E2BIG)
        return fail(err, E2BIG,
                    "the folder '%.300s' has more than %d entries; add it to .gitignore", path,
                    PROJECT_ENTRIES_MAX);
    if (code && code != ENOENT)
        return fail(err, code, "cannot read '%.300s' in the sandbox: %m", path);
    if (index_entries(out, ends) < 0)
        return fail(err, EIO, "the listing of '%.300s' has a name that cannot be", path);
    return 0;
}

struct view_entry view_listing_find(const struct view_listing *listing, const char *name)
{
    const struct view_entry key = { name };
    const struct view_entry *found =
        listing->count ? bsearch(&key, listing->entries, listing->count, sizeof key, compare_names)
                       : NULL;
    return found ? *found : key;
}

int view_look(struct view *view, const char *path, struct view_entry *out, struct error *err)
{
    const char *name = basename(path);
    scoped_free char *folder = xstrndup(path, (size_t)MAX(name - path - 1, 0));
    if (!view->last_folder || !text_equal(view->last_folder, folder)) {
        free(take(view->last_folder));
        view_listing_fini(&view->last_listing);
        if (view_list(view, folder, &view->last_listing, err) < 0)
            return error_result(err);
        view->last_folder = take(folder);
    }
    *out = view_listing_find(&view->last_listing, name);
    out->name = NULL;
    return 0;
}

int view_read(const struct view *view, const char *path, const struct view_entry *entry,
              struct version *version, struct buffer *bytes, struct error *err)
{
    int code = 0;
    *version = (struct version){ 0 };
    bytes->length = 0;
    if (!mode_is_file(entry->is.mode))
        return 0;
    if (view->guest && ask_guest(view->guest, PROJECT_READ, path, bytes, &code, err) < 0)
        return error_result(err);
    if (!view->guest &&
        project_read_file(view->fds[entry->layer], path, REVIEW_FILE_MAX, bytes) < 0)
        code = errno;
    /* A running sandbox has just moved it. To call that no change could lose it. */
    if (code == ENOENT || code == ENXIO)
        return fail(err, EBUSY, "'%.300s' changed while it was being read; try again", path);
    if (code)
        return fail(err, code, "cannot read '%.300s' in the sandbox: %m", path);
    version->mode = (mode_t)entry->is.mode & (S_IFMT | ACCESSPERMS);
    version_measure(version, bytes);
    return 0;
}

int view_read_path(struct view *view, const char *path, struct version *version,
                   struct buffer *bytes, struct error *err)
{
    struct view_entry entry;
    return view_look(view, path, &entry, err) < 0
               ? error_result(err)
               : view_read(view, path, &entry, version, bytes, err);
}

void view_folders_fini(struct view_folders *folders)
{
    view_listing_fini(&folders->listings[0]);
    view_listing_fini(&folders->listings[1]);
}

int view_folders_list(struct view_folders *folders, const char *path, const bool is_folder[2],
                      struct error *err)
{
    for (int i = 0; i < 2; i++)
        if (is_folder[i] && view_list(folders->views[i], path, &folders->listings[i], err) < 0)
            return error_result(err);
    return 0;
}

static bool is_shared(const struct view *view, const struct view_entry *entry)
{
    return entry->is.mode && view->shared && entry->layer >= view->count - view->shared;
}

bool view_folders_next(struct view_folders *folders, struct view_entry entries[2])
{
    do {
        const char *name = NULL;
        for (int i = 0; i < 2; i++) {
            const struct view_listing *listing = &folders->listings[i];
            entries[i] = folders->next[i] < listing->count ? listing->entries[folders->next[i]]
                                                           : (struct view_entry){ 0 };
            if (entries[i].name && (!name || strcmp(entries[i].name, name) < 0))
                name = entries[i].name;
        }
        if (!name)
            return false;
        for (int i = 0; i < 2; i++)
            if (entries[i].name && text_equal(entries[i].name, name))
                folders->next[i]++;
            else
                entries[i] = (struct view_entry){ name };
    } while (is_shared(folders->views[0], &entries[0]) &&
             is_shared(folders->views[1], &entries[1]));
    return true;
}
