/* Writes changes as a patch in git's format, for patch_write(). */
#include <git2.h>

#include "base/utf8.h"
#include "storage/project/patch.h"
#include "storage/project/tool/jobs.h"

/* Appends the part of a patch that follows a file's header, if the bytes differ. */
static int git_append_hunks(struct buffer *out, const struct buffer *before,
                            const struct buffer *after, bool binary, struct error *err)
{
    git_diff_options options = GIT_DIFF_OPTIONS_INIT;
    options.flags = binary ? GIT_DIFF_FORCE_BINARY | GIT_DIFF_SHOW_BINARY : GIT_DIFF_FORCE_TEXT;
    git_patch *patch = NULL;
    git_buf text = { 0 };
    bool made = git_patch_from_buffers(&patch, before->length ? before->data : "", before->length,
                                       "f", after->length ? after->data : "", after->length, "f",
                                       &options) == 0 &&
                git_patch_to_buf(&text, patch) == 0;
    const char *start =
        made && text.size ? strstr(text.ptr, binary ? "\nGIT binary" : "\n@@") : NULL;
    if (start)
        buffer_append(out, start + 1, text.size - (size_t)(start + 1 - text.ptr));
    git_buf_dispose(&text);
    git_patch_free(patch);
    return start ? 0 : fail(err, EIO, "libgit2 could not compare the two versions");
}

struct side {
    unsigned mode; /* Git's. */
    struct buffer bytes;
};

static void side_fini(struct side *side)
{
    buffer_fini(&side->bytes);
}

static bool is_plain(unsigned char byte)
{
    return byte > ' ' && byte < 0x7f && byte != '"' && byte != '\\';
}

/* With git's quoting, so that no name can forge a line of the patch. */
static char *quote(const char *prefix, const char *path)
{
    scoped_buffer text = { 0 };
    bool quoted = false;
    for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
        quoted |= !is_plain(*at);
        buffer_printf(&text, is_plain(*at) || *at == ' ' ? "%c" : "\\%03o", *at);
    }
    return xformat(quoted ? "\"%s%s\"" : "%s%s", prefix, buffer_text(&text));
}

static void append_blob_id(struct buffer *out, const struct side *side)
{
    buffer_append_text(out, side->mode ? blob_id_of(&side->bytes).text
                                       : "0000000000000000000000000000000000000000");
}

static bool is_binary(const struct buffer *bytes, enum patch_style style)
{
    if (!bytes->length)
        return false;
    if (style == PATCH_UTF8)
        return memchr(bytes->data, 0, bytes->length) || !utf8_valid(bytes->data, bytes->length);
    return bytes_look_binary(bytes);
}

static int append_file(struct buffer *out, const char *path, const struct side *before,
                       const struct side *after, enum patch_style style, struct error *err)
{
    scoped_free char *a = quote("a/", path), *b = quote("b/", path);
    size_t old_size = before->bytes.length, new_size = after->bytes.length;
    bool same = old_size == new_size &&
                (!new_size || memcmp(before->bytes.data, after->bytes.data, new_size) == 0);
    buffer_printf(out, "diff --git %s %s\n", a, b);
    if (!before->mode)
        buffer_printf(out, "new file mode %06o\n", after->mode);
    else if (!after->mode)
        buffer_printf(out, "deleted file mode %06o\n", before->mode);
    else if (before->mode != after->mode)
        buffer_printf(out, "old mode %06o\nnew mode %06o\n", before->mode, after->mode);
    if (same && before->mode && after->mode)
        return 0;
    buffer_append_text(out, "index ");
    append_blob_id(out, before);
    buffer_append_text(out, "..");
    append_blob_id(out, after);
    buffer_printf(out, before->mode == after->mode ? " %06o\n" : "\n", after->mode);
    if (same)
        return 0;
    bool binary = is_binary(&before->bytes, style) || is_binary(&after->bytes, style);
    /* Or one NUL would hide an edit to a script. */
    if ((style == PATCH_PAGE || style == PATCH_TERMINAL) && before->mode)
        binary = is_binary(&before->bytes, style);
    if (binary && style == PATCH_TERMINAL) {
        buffer_printf(out, "Binary file, not shown: %zu bytes before, %zu after\n", old_size,
                      new_size);
        return 0;
    }
    if (!binary)
        buffer_printf(out, "--- %s\n+++ %s\n", before->mode ? a : "/dev/null",
                      after->mode ? b : "/dev/null");
    return git_append_hunks(out, &before->bytes, &after->bytes, binary, err);
}

static int append_change(struct buffer *out, int spool_fd, enum patch_style style,
                         const struct change *change, struct error *err)
{
    const struct side absent = { 0 };
    scoped(side_fini) struct side before = { version_git_mode(&change->before) };
    scoped(side_fini) struct side after = { version_git_mode(&change->after) };
    if (spool_get(spool_fd, &change->before, &before.bytes, err) < 0 ||
        spool_get(spool_fd, &change->after, &after.bytes, err) < 0)
        return error_result(err);
    if (!before.mode || !after.mode || S_ISLNK(before.mode) == S_ISLNK(after.mode))
        return append_file(out, change->path, &before, &after, style, err);
    /* Git has no single step between a file and a link. */
    if (append_file(out, change->path, &before, &absent, style, err) < 0)
        return error_result(err);
    return append_file(out, change->path, &absent, &after, style, err);
}

/* The reply has a byte for each change: whether it was written. */
static int write_patch(struct helper_task *task, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY;
    scoped_buffer written = { 0 };
    enum patch_style style = message_number(&task->request, FIELD_MODE);
    uint64_t room = message_number(&task->request, FIELD_MAX_BYTES);
    room = room ? room : UINT64_MAX;
    if (changes_receive(&task->wire, &changes, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes.count; i++) {
        const struct change *change = &changes.items[i];
        scoped_buffer part = { 0 };
        /* Spares the work where there is next to no chance of a fit. */
        char fits = (char)(MAX(change->before.size, change->after.size) / KIB < room);
        if (fits && append_change(&part, task->fds[PATCH_SPOOL], style, change, err) < 0)
            return fail_context(err, "cannot make a patch for '%.300s'", change->path);
        if (style == PATCH_TERMINAL) {
            scoped_buffer raw = part;
            part = (struct buffer){ 0 };
            utf8_append_printable(&part, buffer_bytes(&raw), "\n\t");
        }
        fits = (char)(fits && part.length <= room);
        if (fits && fd_write_all(task->fds[PATCH_OUT], part.data, part.length) < 0)
            return fail(err, errno, "cannot write the patch: %m");
        room -= fits ? part.length : 0;
        buffer_append(&written, &fits, 1);
    }
    message_add_bytes(&task->reply, FIELD_DATA, written.data, written.length);
    return 0;
}

const struct helper_job helper_job_patch = { "patch", write_patch };
