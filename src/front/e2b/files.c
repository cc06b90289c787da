/* Calls about files and folders, and watching them. */
#include "sandbox/files.h"

#include <sys/stat.h>

#include "base/random.h"
#include "front/e2b/entries.h"
#include "front/e2b/routes.h"

#define LIST_BYTES_MAX (64 * MIB)
#define WATCHERS_MAX 64
#define EVENTS_MAX 10000 /* In one answer. */

json_t *entry_describe(const struct file_entry *entry)
{
    char permissions[] = "-rwxrwxrwx";
    json_t *metadata = json_object();
    for (int i = 0; i < 9; i++)
        if (!(entry->mode & 0400U >> i))
            permissions[1 + i] = '-';
    *permissions = (char)(entry->target ? 'L' : S_ISDIR(entry->mode) ? 'd' : '-');
    for (size_t i = 0; i < entry->attributes.count; i++) {
        const char *item = entry->attributes.items[i], *value = strchr(item, '=');
        if (!value || !text_starts(item, METADATA_PREFIX))
            continue;
        scoped_free char *name = xstrndup(item, (size_t)(value - item));
        json_put(metadata, name + strlen(METADATA_PREFIX), json_text(value + 1));
    }
    const char *type = S_ISDIR(entry->mode)   ? "DIRECTORY"
                       : S_ISLNK(entry->mode) ? "SYMLINK"
                                              : "FILE";
    return json_pack("{s:o, s:o, s:o, s:o, s:i, s:s, s:o*, s:o*, s:s, s:o*, s:b, s:o}", "name",
                     json_text(basename(entry->path)), "path", json_text(entry->path), "type",
                     json_format("FILE_TYPE_%s", type), "size",
                     json_format("%ju", (uintmax_t)MIN(entry->size, INT64_MAX)), "mode",
                     (int)(entry->mode & 0777), "permissions", permissions, "owner",
                     json_text(entry->owner), "group", json_text(entry->group), "modifiedTime",
                     clock_text(entry->modified_ms).text, "symlinkTarget", json_text(entry->target),
                     "isSymlink", !!entry->target, "metadata", metadata);
}

static int answer_entry(void *user, const struct file_entry *entry, struct error *err)
{
    struct e2b_call *call = user;
    if (!entry->path || call->reply)
        return fail(err, EPROTO, "the sandbox sent an invalid entry");
    call->reply = json_pack("{s:o}", "entry", entry_describe(entry));
    return 0;
}

static char *path_in(const struct e2b_call *call, const char *key)
{
    return call_path(call, json_member_text(call->body, key));
}

int entries_stat(struct e2b_call *call, struct error *err)
{
    scoped_free char *path = path_in(call, "path");
    return files_describe(&call->sandbox, path, 0, answer_entry, call, err);
}

int entries_make_folder(struct e2b_call *call, struct error *err)
{
    scoped_free char *path = path_in(call, "path");
    return files_make_folder(&call->sandbox, path, answer_entry, call, err);
}

int entries_move(struct e2b_call *call, struct error *err)
{
    scoped_free char *from = path_in(call, "source"), *to = path_in(call, "destination");
    return files_move(&call->sandbox, from, to, answer_entry, call, err);
}

int entries_remove(struct e2b_call *call, struct error *err)
{
    scoped_strings paths = { 0 }, deleted = { 0 }, missing = { 0 };
    const char *given = json_member_text(call->body, "path");
    if (!given || !*given)
        return fail(err, EINVAL, "the path to remove is empty");
    strings_adopt(&paths, path_in(call, "path"));
    return files_delete(&call->sandbox, &paths, true, &deleted, &missing, err);
}

/* As text, which takes a tenth of the memory. */
static int add_to_list(void *user, const struct file_entry *entry, struct error *err)
{
    struct buffer *list = user;
    scoped_json *described = entry->path ? entry_describe(entry) : NULL;
    scoped_free char *text = json_dumps(described, JSON_COMPACT);
    if (!text)
        return fail(err, EPROTO, "the sandbox sent an invalid entry");
    buffer_printf(list, "%s%s", list->data[list->length - 1] == '[' ? "" : ",", text);
    return list->length > LIST_BYTES_MAX
               ? fail(err, E2BIG, "the listing is over 64 MiB; give a smaller depth")
               : 0;
}

int entries_list(struct e2b_call *call, struct error *err)
{
    scoped_free char *path = path_in(call, "path");
    scoped_buffer list = { 0 };
    json_int_t depth = json_integer_value(json_object_get(call->body, "depth"));
    buffer_append_text(&list, "{\"entries\":[");
    if (files_describe(&call->sandbox, path, (uint64_t)MAX(depth, 1), add_to_list, &list, err) < 0)
        return error_result(err);
    buffer_append_text(&list, "]}");
    request_reply(call->request, 200, "application/json", buffer_bytes(&list));
    return 0;
}

/* Watching */

struct watcher {
    LIST_ENTRY(watcher) entry;
    char *id;
    struct file_watch watch;
    bool with_entries;
    json_t *event; /* The latest. */
};

static void watcher_fini(struct watcher *watcher)
{
    free(watcher->id);
    file_watch_fini(&watcher->watch);
    json_decref(watcher->event);
}

static void watcher_free(struct watcher *watcher)
{
    LIST_REMOVE(watcher, entry);
    watcher_fini(watcher);
    free(watcher);
}

void watchers_forget(struct lease *lease)
{
    for (struct watcher *next, *watcher = LIST_FIRST(&lease->watchers); watcher; watcher = next) {
        next = LIST_NEXT(watcher, entry);
        watcher_free(watcher);
    }
}

static int watcher_init(struct watcher *watcher, struct e2b_call *call, struct error *err)
{
    scoped_free char *path = path_in(call, "path");
    *watcher = (struct watcher){ .watch = FILE_WATCH_NONE,
                                 json_is_true(json_object_get(call->body, "includeEntry")) };
    return files_watch(&call->sandbox, path, json_is_true(json_object_get(call->body, "recursive")),
                       &watcher->watch, err);
}

static int note_event(void *user, const struct file_entry *entry, struct error *err)
{
    (void)err;
    static const char *const types[] = { "CREATE", "WRITE", "REMOVE", "RENAME", "CHMOD" };
    struct watcher *watcher = user;
    watcher->event = json_pack("{s:o*, s:o, s:o*}", "name", json_text(entry->name), "type",
                               json_format("EVENT_TYPE_%s", types[entry->change]), "entry",
                               watcher->with_entries && entry->path ? entry_describe(entry) : NULL);
    return 0;
}

int watchers_stream(struct e2b_call *call, struct error *err)
{
    scoped(watcher_fini) struct watcher watcher;
    int result = watcher_init(&watcher, call, err) < 0
                     ? error_result(err)
                     : call_send(call, json_pack("{s:{}}", "start"), err);
    while (result == 0 &&
           (result = files_next_change(&watcher.watch, E2B_KEEPALIVE_MS, call->caller.cancel_fd,
                                       note_event, &watcher, err)) >= 0)
        result = call_send(call,
                           result ? json_pack("{s:o}", "filesystem", take(watcher.event))
                                  : json_pack("{s:{}}", "keepalive"),
                           err);
    return result;
}

int watchers_create(struct e2b_call *call, struct error *err)
{
    scoped(watcher_fini) struct watcher made;
    const struct watcher *each;
    size_t count = 0;
    if (watcher_init(&made, call, err) < 0)
        return error_result(err);
    LOCKED(&call->lease->lock);
    LIST_FOREACH (each, &call->lease->watchers, entry)
        count++;
    if (count >= WATCHERS_MAX)
        return fail(err, EAGAIN, "the sandbox has %d watchers; stop one", WATCHERS_MAX);
    struct watcher *watcher = memcpy(xalloc(sizeof made), &made, sizeof made);
    made.watch = FILE_WATCH_NONE;
    watcher->id = random_name("w", 12);
    LIST_INSERT_HEAD(&call->lease->watchers, watcher, entry);
    call->reply = json_pack("{s:s}", "watcherId", watcher->id);
    return 0;
}

static struct watcher *find(const struct e2b_call *call, struct error *err)
{
    const char *id = json_member_text(call->body, "watcherId");
    struct watcher *watcher;
    LIST_FOREACH (watcher, &call->lease->watchers, entry)
        if (id && text_equal(watcher->id, id))
            return watcher;
    error_set(err, ENOENT, "the sandbox has no such watcher");
    return NULL;
}

int watchers_read(struct e2b_call *call, struct error *err)
{
    LOCKED(&call->lease->lock);
    struct watcher *watcher = find(call, err);
    json_t *events = json_array();
    int result = watcher ? 1 : error_result(err);
    call->reply = json_pack("{s:o}", "events", events);
    while (result > 0 && json_array_size(events) < EVENTS_MAX &&
           (result = files_next_change(&watcher->watch, 0, -1, note_event, watcher, err)) > 0)
        json_array_append_new(events, take(watcher->event));
    return MIN(result, 0);
}

int watchers_remove(struct e2b_call *call, struct error *err)
{
    LOCKED(&call->lease->lock);
    struct watcher *watcher = find(call, err);
    if (!watcher)
        return error_result(err);
    watcher_free(watcher);
    return 0;
}
