/* Tools for the files inside a sandbox. */
#include <sys/stat.h>

#include "base/base64.h"
#include "base/utf8.h"
#include "front/tools/result.h"
#include "front/tools/tool.h"
#include "sandbox/copy.h"
#include "sandbox/excerpt.h"
#include "sandbox/files.h"

static const char *const encodings[] = { "utf-8", "base64", NULL };

static bool wants_base64(const json_t *args)
{
    return arg_text(args, "encoding") && text_equal(arg_text(args, "encoding"), "base64");
}

struct batch {
    struct file_to_write *files;
    struct buffer *decoded;
    struct strings paths;
};

static void batch_fini(struct batch *batch)
{
    for (size_t i = 0; i < batch->paths.count; i++)
        buffer_fini(&batch->decoded[i]);
    strings_fini(&batch->paths);
    free(batch->files);
    free(batch->decoded);
}

static int add_to_batch(struct batch *batch, const json_t *item, struct error *err)
{
    size_t index = batch->paths.count;
    struct file_to_write *file = &batch->files[index];
    struct buffer *decoded = &batch->decoded[index];
    strings_adopt(&batch->paths, arg_path(item, "path"));
    *file = (struct file_to_write){
        .path = batch->paths.items[index],
        .content = arg_bytes(item, "content"),
        .executable = json_object_get(item, "executable") ? arg_flag(item, "executable") : -1,
    };
    if (!wants_base64(item))
        return 0;
    if (!base64_decode(decoded, file->content.data, file->content.size))
        return fail(err, EINVAL, "files[%zu]: content is not valid base64; nothing was written",
                    index);
    file->content = (struct bytes){ decoded->data, decoded->length };
    return 0;
}

static int write_files(struct call *call, struct error *err)
{
    const json_t *items = json_object_get(call->args, "files");
    size_t count = json_array_size(items);
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped(batch_fini) struct batch batch = { xalloc(count * sizeof *batch.files),
                                              xalloc(count * sizeof *batch.decoded),
                                              { 0 } };
    for (size_t i = 0; i < count; i++)
        if (add_to_batch(&batch, json_array_get(items, i), err) < 0)
            return error_result(err);
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        files_write(&sandbox, batch.files, count, err) < 0)
        return error_result(err);
    json_t *written = json_array();
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(written,
                              json_pack("{s:o, s:I}", "path", json_name(batch.files[i].path),
                                        "size", (json_int_t)batch.files[i].content.size));
        total += batch.files[i].content.size;
    }
    json_put(call->result, "files", written);
    json_put_number(call->audit, "files", count);
    json_put_number(call->audit, "bytes", total);
    return 0;
}

static const char *picture_type(const struct buffer *start)
{
    if (start->length >= 8 && memcmp(start->data, "\x89PNG\r\n\x1a\n", 8) == 0)
        return "image/png";
    return start->length >= 3 && memcmp(start->data, "\xff\xd8\xff", 3) == 0 ? "image/jpeg" : NULL;
}

/* The bytes of the first `count` lines, or of all. */
static size_t lines_length(struct bytes text, uint64_t count, uint64_t *found)
{
    size_t length = 0;
    const char *end;
    for (*found = 0; *found < count && (end = memchr(text.data + length, '\n', text.size - length));
         ++*found)
        length = (size_t)(end + 1 - text.data);
    return length;
}

/* Cuts a page down to the lines that were asked for, and to the room that there is. */
static void shorten_page(struct call *call, struct file_part *part, bool base64, bool is_text)
{
    struct bytes page = buffer_bytes(&part->data);
    uint64_t wanted = arg_count(call->args, "line_count"),
             first = arg_count(call->args, "start_line"), lines;
    if (!call->unbounded)
        page.size = base64 ? MIN(page.size, RESULT_BUDGET / 4 * 3)
                           : text_fitting(page, is_text ? RESULT_BUDGET : RESULT_BUDGET / 3);
    bool more = part->truncated || page.size < part->data.length;
    size_t whole_lines = lines_length(page, wanted ? wanted : UINT64_MAX, &lines);
    if (lines && (lines == wanted ||
                  (more && (first || wanted ||
                            (!call->unbounded && !base64 && whole_lines > page.size / 2)))))
        page.size = whole_lines;
    part->truncated |= page.size < part->data.length;
    part->data.length = page.size;
    if (part->truncated && (first || wanted) && !lines)
        call_add_note(call, "This line goes on; read the rest from next_offset.");
    else if (part->truncated && (first || (wanted && !arg_count(call->args, "offset"))))
        json_put_number(call->result, "next_line", MAX(first, 1) + lines);
}

static void report_content(struct call *call, struct file_part *part, uint64_t offset)
{
    const char *data = buffer_text(&part->data);
    /* A page of text begins and ends between characters. */
    size_t skipped = offset ? utf8_orphaned_head(data, part->data.length) : 0,
           end = part->data.length;
    if (part->truncated && end - skipped > 3)
        end -= utf8_unfinished_tail(data, end);
    bool is_text = utf8_valid(data + skipped, end - skipped) && !memchr(data, '\0', end);
    bool base64 = arg_text(call->args, "encoding") ? wants_base64(call->args) : !is_text;
    shorten_page(call, part, base64, is_text);
    end = part->data.length;
    skipped = MIN(skipped, end);
    if (!base64 && part->truncated && end - skipped > 3)
        end -= utf8_unfinished_tail(data, end);

    scoped_buffer content = { 0 };
    if (base64)
        base64_encode(&content, data, end);
    else if (utf8_append_repaired(&content, data + skipped, end - skipped) || skipped)
        call_add_note(
            call,
            "Some bytes are not whole UTF-8 characters. Read it as base64 to get them exactly.");
    json_put(call->result, "content", json_stringn_nocheck(buffer_text(&content), content.length));
    json_put(call->result, "encoding", json_string(encodings[base64]));
    if (part->truncated)
        json_put_number(call->result, "next_offset", offset + end);
}

static int read_file(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped(file_part_fini) struct file_part part = { 0 };
    scoped_free char *path = arg_path(call->args, "path");
    uint64_t offset = arg_count(call->args, "offset"), line = arg_count(call->args, "start_line");
    uint64_t max_bytes = arg_count(call->args, "max_bytes");
    call->unbounded = max_bytes;
    if (offset && line)
        return fail(err, EINVAL, "give offset or start_line, not both");
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        (line && files_find_line(&sandbox, path, line, &offset, err) < 0) ||
        files_read(&sandbox, path, offset, max_bytes ? max_bytes : RESULT_BUDGET, &part, err) < 0)
        return error_result(err);

    const char *picture =
        offset || arg_text(call->args, "encoding") ? NULL : picture_type(&part.data);
    if (picture && part.truncated && part.size <= FILE_READ_MAX &&
        files_read(&sandbox, path, 0, FILE_READ_MAX, &part, err) < 0)
        return error_result(err);
    if (!picture) {
        report_content(call, &part, offset);
    } else if (part.truncated) {
        call_add_note(call, "This picture is over 3 MiB, too large to show. Scale it down, copy it "
                            "out, or read it with encoding base64.");
    } else {
        call_add_image(call, picture, part.data.data, part.data.length);
    }
    json_put(call->result, "mime_type", json_text(picture));
    json_put_number(call->result, "size", part.size);
    json_put(call->result, "truncated", json_boolean(part.truncated));
    json_put_number(call->audit, "bytes", part.data.length);
    return 0;
}

static int edit_file(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *path = arg_path(call->args, "path");
    const struct file_edit edit = { path, arg_bytes(call->args, "old_text"),
                                    arg_bytes(call->args, "new_text"),
                                    arg_flag(call->args, "replace_all") };
    int64_t count = -1;
    bool held_open;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        (count = files_edit(&sandbox, &edit, &held_open, err)) < 0)
        return error_result(err);
    if (held_open)
        call_add_note(call, "A process has the old file open for writing. Until it opens the file "
                            "again, what it writes will not be in the edited one.");
    json_put_number(call->result, "replacements", (uint64_t)count);
    json_put_number(call->audit, "bytes", edit.new_text.size);
    return 0;
}

static const char *type_name(mode_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "symlink"
                           : "other";
}

static json_t *describe_file(const struct listed_file *file)
{
    return json_pack("{s:o, s:s, s:I}", "path", json_name(file->path), "type",
                     type_name(file->mode), "size", (json_int_t)MIN(file->size, INT64_MAX));
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* The shallowest that there is room for, in order of path. With no `count`, that goes by weight. */
static json_t *choose_files(const struct file_listing *listing, size_t count)
{
    scoped_free json_t **chosen = xalloc((listing->count + 1) * sizeof(json_t *));
    size_t taken = 0, weight = 0;
    bool full = false;
    for (size_t depth = 0; taken < listing->count && !full; depth++)
        for (size_t i = 0; i < listing->count && !full; i++) {
            if (depth_of(listing->items[i].path) != depth)
                continue;
            scoped_json *file = describe_file(&listing->items[i]);
            weight += result_weight(file);
            full = count ? taken == count : taken && weight > RESULT_BUDGET;
            chosen[i] = full ? NULL : take(file);
            taken += !full;
        }
    json_t *files = json_array();
    for (size_t i = 0; i < listing->count; i++)
        if (chosen[i])
            json_array_append_new(files, chosen[i]);
    return files;
}

static int list_files(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped(file_listing_fini) struct file_listing listing = { .shallow = true };
    scoped_free char *path = arg_path(call->args, "path");
    size_t max_entries = arg_count(call->args, "max_entries");
    call->unbounded = max_entries;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        files_list(&sandbox, path, (unsigned)arg_count(call->args, "max_depth"), &listing, err) < 0)
        return error_result(err);

    json_t *files = choose_files(&listing, max_entries);
    bool truncated = listing.truncated || json_array_size(files) < listing.count;
    json_put(call->result, "files", files);
    json_put(call->result, "truncated", json_boolean(truncated));
    if (truncated)
        call_add_note(
            call,
            "Only %zu entries are shown, the shallowest first. List a smaller folder, or use find.",
            json_array_size(files));
    if (listing.shallow && arg_count(call->args, "max_depth") > 1)
        call_add_note(call, "Folders of git, dependencies and caches were not entered. To list "
                            "one, give its path.");
    json_put_number(call->audit, "files", json_array_size(files));
    return 0;
}

static int delete_files(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings paths = { 0 }, deleted = { 0 }, missing = { 0 };
    json_names_value(json_object_get(call->args, "paths"), &paths);
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        files_delete(&sandbox, &paths, arg_flag(call->args, "recursive"), &deleted, &missing, err) <
            0)
        return error_result(err);
    json_put(call->result, "deleted", json_names(&deleted));
    json_put(call->result, "missing", json_names(&missing));
    json_put_number(call->audit, "files", deleted.count);
    return 0;
}

/* Or an edit could land before the write that was sent ahead of it, and be overwritten. */
static char *changes_queue(const json_t *args, const struct caller *caller)
{
    (void)caller;
    return xformat("files %s", arg_text(args, "sandbox_id"));
}

/* clang-format off */
#define PARAM_PATH \
    { "path", PARAM_TEXT, "Absolute, or from /workspace.", \
      .required = true, .max = PATH_BYTES_MAX }

const struct tool tools_files[] = {
    { "sandbox_write_files", "Write files",
      "Create or overwrite files in a sandbox, with any missing folders. If one cannot be written, "
      "none is changed.",
      "`files[{path, size}]`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "files", PARAM_OBJECTS, "Such as [{\"path\": \"a.py\", \"content\": \"print(1)\\n\"}].",
            .required = true, .max = 1000, .fields = (const struct param[]){
                PARAM_PATH,
                { "content", PARAM_DATA, "The whole new content.", .required = true },
                { "encoding", PARAM_TEXT, "base64 for binary content.", .choices = encodings },
                { "executable", PARAM_FLAG, .help = "For a script to be run directly." },
                { 0 } } },
          { 0 } },
      .destructive = true, .idempotent = true, .queue = changes_queue, .handle = write_files },

    { "sandbox_read_file", "Read a file",
      "Read a file in a sandbox. Text comes as text, a PNG or JPEG as a picture, and anything else "
      "as base64. If it is truncated, read on from next_offset.",
      "`content`, `encoding`, `size`, `truncated`, `next_offset`; by lines, also `next_line`; "
      "for a picture of up to 3 MiB, "
      "`mime_type` and an image block",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          PARAM_PATH,
          { "offset", PARAM_INTEGER, "The byte to start at.", .initial = "0" },
          { "start_line", PARAM_INTEGER, "Or the line, from 1.", .min = 1 },
          { "line_count", PARAM_INTEGER, "The most lines.", .min = 1 },
          { "max_bytes", PARAM_INTEGER, "The most to read, if not 14 KB.", .min = 1, .max = 1048576 },
          { "encoding", PARAM_TEXT, "Force one encoding.", .choices = encodings },
          { 0 } },
      .read_only = true, .idempotent = true, .handle = read_file },

    { "sandbox_edit_file", "Edit a file",
      "Replace exact text in a file. If old_text is missing, or occurs more than once without "
      "replace_all, nothing changes.",
      "`replacements`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          PARAM_PATH,
          { "old_text", PARAM_DATA, "The text to find, with its exact spaces and line ends.",
            .required = true },
          { "new_text", PARAM_DATA, "What replaces it. Empty deletes it.", .required = true },
          { "replace_all", PARAM_FLAG, "Replace every occurrence.", .initial = "false" },
          { 0 } },
      .destructive = true, .queue = changes_queue, .handle = edit_file },

    { "sandbox_list_files", "List files",
      "List a folder in a sandbox, without following links or entering .git and dependencies. "
      "\\xNN in a name is a raw byte.",
      "`files[{path, type, size}]`, `truncated`; `type` is `file`, `directory`, `symlink` or `other`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "path", PARAM_TEXT, "The folder, if not /workspace.", .max = PATH_BYTES_MAX },
          { "max_depth", PARAM_INTEGER, "Levels to list; 1 is the folder's own entries.", .min = 1,
            .max = 100, .initial = "3" },
          { "max_entries", PARAM_INTEGER, "If not about 150.", .min = 1, .max = FILE_LIST_MAX },
          { 0 } },
      .read_only = true, .idempotent = true, .handle = list_files },

    { "sandbox_delete_files", "Delete files",
      "Delete files, links or folders in a sandbox. A path that does not exist is no error.",
      "`deleted[]`, `missing[]`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "paths", PARAM_TEXTS, "Exact paths, without wildcards, such as [\"build\", \"a.log\"].",
            .required = true, .max = 10000 },
          { "recursive", PARAM_FLAG, "Also delete folders that are not empty.", .initial = "false" },
          { 0 } },
      .destructive = true, .idempotent = true, .queue = changes_queue, .handle = delete_files },
    { 0 },
};
/* clang-format on */

/* Tools that copy between the transfer folder and a sandbox. */

static int copy(struct call *call, bool inwards, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *host = arg_path(call->args, "host_path");
    scoped_free char *guest = arg_path(call->args, "guest_path");
    struct transfer_totals totals;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        (inwards ? copy_in(&sandbox, host, guest, &totals, err)
                 : copy_out(&sandbox, guest, host, &totals, err)) < 0)
        return error_result(err);
    json_put_number(call->result, "files", totals.files);
    json_put_number(call->result, "bytes", totals.bytes);
    json_put_number(call->result, "skipped", totals.skipped);
    json_object_update(call->audit, call->result);
    if (totals.skipped)
        call_add_note(call, "Devices, FIFOs, sockets and links that point outside the copy were "
                            "left out, and set-id bits were dropped.");
    return 0;
}

static int copy_inwards(struct call *call, struct error *err)
{
    return copy(call, true, err);
}

static int copy_outwards(struct call *call, struct error *err)
{
    return copy(call, false, err);
}

/* clang-format off */
#define PARAM_HOST_PATH \
    { "host_path", PARAM_TEXT, "In the transfer folder that the server's instructions name, or relative to it.", .required = true, .max = PATH_BYTES_MAX }
#define PARAM_GUEST_PATH \
    { "guest_path", PARAM_TEXT, "In the sandbox: absolute, or from /workspace.", .required = true, \
      .max = PATH_BYTES_MAX }

const struct tool tools_copy[] = {
    { "sandbox_copy_in", "Copy into a sandbox",
      "Copy a file or folder of any size from the user's transfer folder into a sandbox. A "
      "folder's contents land in guest_path, replacing files of the same name.",
      "`files`, `bytes`, `skipped`",
      (const struct param[]){ PARAM_SANDBOX_ID, PARAM_HOST_PATH, PARAM_GUEST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_inwards },

    { "sandbox_copy_out", "Copy out of a sandbox",
      "Hand the user a file or folder: copy it from a sandbox to their transfer folder. A folder's "
      "contents land in host_path, replacing files of the same name.",
      "`files`, `bytes`, `skipped`",
      (const struct param[]){ PARAM_SANDBOX_ID, PARAM_GUEST_PATH, PARAM_HOST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_outwards },
    { 0 },
};
/* clang-format on */
