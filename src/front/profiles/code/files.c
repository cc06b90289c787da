#include <ctype.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/utf8.h"
#include "front/profiles/code/code.h"
#include "front/profiles/command.h"

#define PATH_LENGTH_MAX 512
#define REQUEST_BYTES_MAX (8 * MIB)

/* The other server's rules for a path, which are those of Windows and Linux together. */

static void decode_percents(char *text)
{
    char *out = text;
    for (const char *at = text; *at; at++) {
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            char byte = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
            *out++ = (char)(byte ? byte : '?');
            at += 2;
        } else {
            *out++ = *at;
        }
    }
    *out = '\0';
}

static bool climbs(const char *path)
{
    scoped_free char *decoded = xstrdup(path);
    scoped_strings parts = { 0 };
    decode_percents(decoded);
    decode_percents(decoded);
    strings_split(&parts, decoded, "/\\");
    return strings_contain(&parts, "..");
}

/* With any extension, too. */
static bool is_windows_device(const char *name)
{
    size_t stem = strcspn(name, ".");
    while (stem && name[stem - 1] == ' ')
        stem--;
    bool numbered = stem == 4 && name[3] >= '1' && name[3] <= '9';
    const char *devices = numbered ? "COMLPT" : stem == 3 ? "CONPRNAUXNUL" : "";
    for (; *devices; devices += 3)
        if (strncasecmp(name, devices, 3) == 0)
            return true;
    return false;
}

/* What is wrong with a path that uses slashes, or NULL. */
static const char *find_fault(const char *path)
{
    scoped_strings parts = { 0 };
    strings_split(&parts, path, "/");
    scoped_free char *plain = strings_join(&parts, "/");
    if (*path == '/')
        return "it is absolute";
    if (path_beneath(path, "~"))
        return "~ is the home folder, outside the workspace";
    if (strchr(path, ':'))
        return "it has a colon";
    if (!*path || !text_equal(plain, path) || strings_contain(&parts, "."))
        return "it has an empty or '.' component";
    if (parts.count > WORKSPACE_DEPTH_MAX)
        return "it has more than 20 components";
    for (size_t i = 0; i < parts.count; i++)
        if (is_windows_device(parts.items[i]))
            return "it has the name of a Windows device";
    return NULL;
}

char *code_path_parse(struct bytes given, struct error *err)
{
    if (given.size > PATH_LENGTH_MAX || memchr(given.data, '\0', given.size)) {
        error_set(err, CODE_INVALID_PATH, "a path has at most %d bytes, and no NUL",
                  PATH_LENGTH_MAX);
        return NULL;
    }
    scoped_free char *path = xstrndup(given.data, given.size);
    for (char *at = path; (at = strchr(at, '\\'));)
        *at = '/';
    const char *fault = find_fault(path);
    if (climbs(path))
        error_set(err, CODE_PATH_TRAVERSAL, "'%s' has a '..' component; stay in the workspace",
                  path);
    else if (fault)
        error_set(err, CODE_INVALID_PATH,
                  "'%s' is refused because %s; give a path such as src/a.js", path, fault);
    else
        return take(path);
    return NULL;
}

int workspace_survey(struct visit *visit, struct file_listing *listing, struct error *err)
{
    return files_list(&visit->sandbox, ".", WORKSPACE_DEPTH_MAX + 1, listing, err);
}

static size_t depth_of(const char *path)
{
    size_t depth = 1;
    for (; (path = strchr(path, '/')); path++)
        depth++;
    return depth;
}

static int check_entry(const struct listed_file *entry, struct error *err)
{
    if (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode))
        return fail(err, CODE_UNSAFE_FILE_TYPE, "'%.600s' is a link or a special file; delete it",
                    entry->path);
    if (entry->size > WORKSPACE_FILE_MAX)
        return fail(err, CODE_FILE_TOO_LARGE, "'%.600s' is over the 2 MiB that a file may have",
                    entry->path);
    return 0;
}

static int check_totals(size_t entries, uint64_t bytes, struct error *err)
{
    if (entries > WORKSPACE_ENTRIES_MAX || bytes > WORKSPACE_BYTES_MAX)
        return fail(err, CODE_WORKSPACE_LIMIT_EXCEEDED,
                    "a workspace holds at most %d files and folders, and 64 MiB; delete some",
                    WORKSPACE_ENTRIES_MAX);
    return 0;
}

int workspace_check(const struct file_listing *listing, struct error *err)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < listing->count; i++) {
        if (check_entry(&listing->items[i], err) < 0)
            return error_result(err);
        if (depth_of(listing->items[i].path) > WORKSPACE_DEPTH_MAX)
            return fail(err, CODE_WORKSPACE_LIMIT_EXCEEDED, "the workspace is over %d folders deep",
                        WORKSPACE_DEPTH_MAX);
        bytes += listing->items[i].size;
    }
    return check_totals(listing->count, bytes, err);
}

static const struct listed_file *find(const struct file_listing *listing, const char *path)
{
    for (size_t i = 0; i < listing->count; i++)
        if (text_equal(listing->items[i].path, path))
            return &listing->items[i];
    return NULL;
}

/* Fails if anything on the way to `path` is not a folder. */
static int check_parents(const struct file_listing *listing, const char *path, struct error *err)
{
    for (size_t i = 0; i < listing->count; i++) {
        const struct listed_file *entry = &listing->items[i];
        const char *rest = path_beneath(path, entry->path);
        if (!rest || !*rest || S_ISDIR(entry->mode))
            continue;
        if (!S_ISREG(entry->mode))
            return check_entry(entry, err);
        return fail(err, CODE_INVALID_PATH, "'%.600s' is a file, not a folder", entry->path);
    }
    return 0;
}

/* The entry, which breaks no rule, or NULL. */
static const struct listed_file *look_up(const struct file_listing *listing, const char *path,
                                         struct error *err)
{
    const struct listed_file *entry = find(listing, path);
    if (check_parents(listing, path, err) < 0)
        return NULL;
    if (!entry && listing->truncated)
        check_totals(listing->count, 0, err);
    else if (!entry)
        error_set(err, CODE_FILE_NOT_FOUND, "there is no '%s' in the workspace", path);
    return entry && check_entry(entry, err) == 0 ? entry : NULL;
}

int workspace_find_file(struct visit *visit, const char *path, struct error *err)
{
    scoped_listing listing = { 0 };
    const struct listed_file *entry;
    if (workspace_survey(visit, &listing, err) < 0 || !(entry = look_up(&listing, path, err)))
        return error_result(err);
    if (S_ISDIR(entry->mode))
        return fail(err, CODE_INVALID_PATH, "'%s' is a folder, not a file", path);
    return 0;
}

static int add_path(struct strings *paths, struct bytes given, struct error *err)
{
    scoped_free char *path = code_path_parse(given, err);
    if (!path)
        return error_result(err);
    if (strings_contain(paths, path))
        return fail(err, CODE_INVALID_REQUEST, "'%s' is given twice", path);
    strings_add(paths, path);
    return 0;
}

/* Writing */

struct batch {
    struct strings paths, new_entries;
    struct file_to_write files[WORKSPACE_ENTRIES_MAX];
    size_t count;
    uint64_t bytes;
};

static void batch_fini(struct batch *batch)
{
    strings_fini(&batch->paths);
    strings_fini(&batch->new_entries);
}

static int read_batch(struct call *call, struct batch *batch, struct error *err)
{
    const json_t *files = json_object_get(call->args, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        struct bytes content = arg_bytes(json_array_get(files, i), "content");
        if (add_path(&batch->paths, arg_bytes(json_array_get(files, i), "path"), err) < 0) {
            json_put(call->facts, "is_error", json_boolean(err->code != CODE_INVALID_REQUEST));
            return error_result(err);
        }
        if (content.size > WORKSPACE_FILE_MAX)
            return check_entry(
                &(struct listed_file){ batch->paths.items[i], S_IFREG, content.size }, err);
        batch->files[batch->count++] = (struct file_to_write){ batch->paths.items[i], content, -1 };
        batch->bytes += content.size;
    }
    if (batch->bytes > REQUEST_BYTES_MAX)
        return fail(err, CODE_INVALID_REQUEST,
                    "the files are over 8 MiB together; send fewer at once");
    return 0;
}

/* Notes the file and the folders that writing `path` would add. */
static int plan_entries(struct batch *batch, const struct file_listing *listing, const char *path,
                        struct error *err)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        scoped_free char *step = xstrndup(path, (size_t)(end - path));
        if (*end && strings_contain(&batch->paths, step))
            return fail(err, CODE_INVALID_PATH, "'%s' is given both as a file and as a folder",
                        step);
        if (!find(listing, step) && !strings_contain(&batch->new_entries, step))
            strings_add(&batch->new_entries, step);
    }
    return 0;
}

/* Drops the files that are to be skipped, and refuses the batch if it would break a limit. */
static int plan_batch(struct batch *batch, const struct file_listing *listing, bool overwrite,
                      json_t *statuses, struct error *err)
{
    uint64_t bytes = 0;
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        bytes += listing->items[i].size;
    for (size_t i = 0; i < batch->count; i++) {
        const struct file_to_write file = batch->files[i];
        const struct listed_file *old = find(listing, file.path);
        if (old && S_ISDIR(old->mode))
            return fail(err, CODE_INVALID_PATH, "'%s' is a folder, not a file", file.path);
        if ((old && !S_ISREG(old->mode) && check_entry(old, err) < 0) ||
            check_parents(listing, file.path, err) < 0 ||
            plan_entries(batch, listing, file.path, err) < 0)
            return error_result(err);
        json_array_append_new(statuses, json_pack("{s:s, s:s}", "path", file.path, "status",
                                                  !old        ? "written"
                                                  : overwrite ? "overwritten"
                                                              : "exists"));
        if (old && !overwrite)
            continue;
        bytes += file.content.size - (old ? old->size : 0);
        batch->files[kept++] = file;
    }
    batch->count = kept;
    return check_totals(listing->count + batch->new_entries.count, bytes, err);
}

int code_write_files(struct call *call, struct error *err)
{
    scoped(batch_fini) struct batch batch = { 0 };
    scoped_visit visit = VISIT_CLOSED;
    scoped_listing listing = { 0 };
    scoped_json *statuses = json_array();
    if (read_batch(call, &batch, err) < 0 || visit_begin(call, &visit, err) < 0)
        return error_result(err);
    visit_expect_transfer(&visit, batch.bytes);
    if (workspace_survey(&visit, &listing, err) < 0 ||
        plan_batch(&batch, &listing, arg_flag(call->args, "overwrite"), statuses, err) < 0 ||
        (batch.count && files_write(&visit.sandbox, batch.files, batch.count, err) < 0))
        return error_result(err);
    json_put_number(call->facts, "file_count", batch.paths.count);
    json_put_number(call->facts, "submitted_bytes", batch.bytes);
    json_put(call->result, "ok", json_true());
    json_put(call->result, "files", take(statuses));
    return 0;
}

/* Listing */

/* Level by level, and within a level folder by folder. */
static int compare_breadth_first(const void *first, const void *second)
{
    const char *a = ((const struct listed_file *)first)->path;
    const char *b = ((const struct listed_file *)second)->path;
    if (depth_of(a) != depth_of(b))
        return depth_of(a) < depth_of(b) ? -1 : 1;
    for (; *a && *a == *b; a++)
        b++;
    return (*a == '/' ? 0 : (unsigned char)*a) - (*b == '/' ? 0 : (unsigned char)*b);
}

static int describe_beneath(struct file_listing *listing, const char *top, size_t levels,
                            json_t *files, struct error *err)
{
    if (listing->count)
        qsort(listing->items, listing->count, sizeof *listing->items, compare_breadth_first);
    for (size_t i = 0; i < listing->count; i++) {
        const struct listed_file *entry = &listing->items[i];
        const char *rest = top ? path_beneath(entry->path, top) : entry->path;
        if (!rest || (*rest ? depth_of(rest) > levels : S_ISDIR(entry->mode)))
            continue;
        /* A file that is too large is listed, so that it can be found and deleted. */
        if (!S_ISREG(entry->mode) && check_entry(entry, err) < 0)
            return error_result(err);
        json_array_append_new(files, json_pack("{s:o, s:s, s:I}", "path", json_text(entry->path),
                                               "type", S_ISDIR(entry->mode) ? "directory" : "file",
                                               "size", (json_int_t)entry->size));
    }
    return 0;
}

int code_list_files(struct call *call, struct error *err)
{
    scoped_visit visit = VISIT_CLOSED;
    scoped_listing listing = { 0 };
    scoped_json *files = json_array();
    struct bytes given = arg_bytes(call->args, "path");
    bool whole = given.size == 1 && *given.data == '.';
    scoped_free char *top = whole ? NULL : code_path_parse(given, err);
    size_t levels =
        1 + (arg_flag(call->args, "recursive") ? arg_count(call->args, "max_depth") : 0);
    if ((!whole && !top) || visit_begin(call, &visit, err) < 0)
        return error_result(err);
    visit_expect_transfer(&visit, 0);
    if (workspace_survey(&visit, &listing, err) < 0 || (top && !look_up(&listing, top, err)) ||
        describe_beneath(&listing, top, levels, files, err) < 0)
        return error_result(err);
    json_put_number(call->facts, "file_count", json_array_size(files));
    json_put(call->result, "ok", json_true());
    json_put(call->result, "files", take(files));
    json_put(call->result, "truncated", json_boolean(listing.truncated));
    return 0;
}

/* Reading and deleting */

int code_read_file(struct call *call, struct error *err)
{
    scoped_visit visit = VISIT_CLOSED;
    scoped(file_part_fini) struct file_part part = { 0 };
    scoped_free char *path = code_path_parse(arg_bytes(call->args, "path"), err);
    size_t max_bytes = arg_count(call->args, "max_bytes"), room = REPLY_TEXT_ROOM;
    if (!path || visit_begin(call, &visit, err) < 0)
        return error_result(err);
    visit_expect_transfer(&visit, max_bytes);
    if (workspace_find_file(&visit, path, err) < 0 ||
        files_read(&visit.sandbox, path, 0, max_bytes, &part, err) < 0)
        return error_result(err);
    struct bytes text = { buffer_text(&part.data), part.data.length };
    if (part.truncated)
        text.size -= utf8_unfinished_tail(text.data, text.size);
    if (memchr(text.data, '\0', text.size) || !utf8_valid(text.data, text.size))
        return fail(err, CODE_BINARY_FILE, "'%s' is not UTF-8 text", path);
    size_t kept = reply_fit(text, false, &room);
    json_put(call->result, "ok", json_true());
    json_put(call->result, "path", json_string(path));
    json_put(call->result, "content", json_stringn_nocheck(text.data, kept));
    json_put_number(call->result, "size", part.size);
    json_put(call->result, "truncated", json_boolean(part.truncated || kept < text.size));
    return 0;
}

static int check_deletable(const struct file_listing *listing, const struct strings *paths,
                           struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        const struct listed_file *entry = find(listing, paths->items[i]);
        if (check_parents(listing, paths->items[i], err) < 0)
            return error_result(err);
        if (entry && S_ISDIR(entry->mode))
            return fail(err, CODE_UNSAFE_FILE_TYPE,
                        "'%s' is a folder, and only files can be deleted", entry->path);
    }
    return 0;
}

int code_delete_files(struct call *call, struct error *err)
{
    scoped_visit visit = VISIT_CLOSED;
    scoped_listing listing = { 0 };
    scoped_strings paths = { 0 }, deleted = { 0 }, missing = { 0 };
    const json_t *given = json_object_get(call->args, "paths");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        if (add_path(&paths, (struct bytes){ json_string_value(item), json_string_length(item) },
                     err) < 0)
            return error_result(err);
    }
    if (visit_begin(call, &visit, err) < 0)
        return error_result(err);
    visit_expect_transfer(&visit, 0);
    if (workspace_survey(&visit, &listing, err) < 0 || check_deletable(&listing, &paths, err) < 0 ||
        files_delete(&visit.sandbox, &paths, false, &deleted, &missing, err) < 0)
        return error_result(err);
    json_put_number(call->facts, "file_count", deleted.count);
    json_put(call->result, "ok", json_true());
    json_put(call->result, "deleted", json_names(&deleted));
    json_put(call->result, "missing", json_names(&missing));
    return 0;
}
