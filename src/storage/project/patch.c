#include "storage/project/patch.h"

#include <dlfcn.h>
#include <errno.h>
#include <git2.h>
#include <pthread.h>
#include <sha1.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/strings.h"
#include "base/utf8.h"
#include "confine/helper.h"
#include "storage/project/host.h"

#define LIBRARY "libgit2.so." LIBGIT2_SOVERSION
#define CPU_SECONDS_MAX 300

/* clang-format off */
#define FUNCTIONS(X) \
    X(libgit2_init) X(libgit2_opts) X(buf_dispose) X(patch_from_buffers) X(patch_to_buf) X(patch_free) \
    X(repository_open_ext) X(repository_workdir) X(repository_index) X(repository_free) \
    X(index_find) X(index_find_prefix) X(index_free)
/* clang-format on */

static struct {
#define DECLARE(name) __typeof__(git_##name) *(name);
    FUNCTIONS(DECLARE)
    bool loaded;
} git;

static void load_once(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    bool whole = library != NULL;
#define FIND(name) whole = whole && (git.name = dlsym(library, "git_" #name));
    FUNCTIONS(FIND)
    git.loaded = whole && git.libgit2_init() > 0;
#if LIBGIT2_VER_MAJOR > 1 || LIBGIT2_VER_MINOR >= 5
    /* Root reads the index of a project that a user owns, and runs nothing from it. */
    if (git.loaded)
        git.libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
#endif
}

static int git_load(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return git.loaded ? 0 : fail(err, ENOTSUP, "a patch needs " LIBRARY "; install libgit2");
}

/* Appends the part of a patch that follows a file's header, if the bytes differ. Needs git_load().
 */
static int git_append_hunks(struct buffer *out, const struct buffer *before,
                            const struct buffer *after, bool binary, struct error *err)
{
    git_diff_options options = GIT_DIFF_OPTIONS_INIT;
    options.flags = binary ? GIT_DIFF_FORCE_BINARY | GIT_DIFF_SHOW_BINARY : GIT_DIFF_FORCE_TEXT;
    git_patch *patch = NULL;
    git_buf text = { 0 };
    bool made = git.patch_from_buffers(&patch, before->length ? before->data : "", before->length,
                                       "f", after->length ? after->data : "", after->length, "f",
                                       &options) == 0 &&
                git.patch_to_buf(&text, patch) == 0;
    const char *start =
        made && text.size ? strstr(text.ptr, binary ? "\nGIT binary" : "\n@@") : NULL;
    if (start)
        buffer_append(out, start + 1, text.size - (size_t)(start + 1 - text.ptr));
    git.buf_dispose(&text);
    git.patch_free(patch);
    return start ? 0 : fail(err, EIO, "libgit2 could not compare the two versions");
}

static void read_index(struct tracked *tracked)
{
    git_repository *repository = NULL;
    tracked->state = TRACKED_UNKNOWN;
    if (git_load(&(struct error){ 0 }) < 0)
        return;
    int result = git.repository_open_ext(&repository, tracked->folder, 0, NULL);
    if (result == GIT_ENOTFOUND)
        tracked->state = TRACKED_NOTHING;
    if (result == 0 && git.repository_workdir(repository) &&
        git.repository_index(&tracked->index, repository) == 0) {
        tracked->top = xstrdup(git.repository_workdir(repository));
        tracked->state = TRACKED_LISTED;
    }
    git.repository_free(repository);
}

void tracked_fini(struct tracked *tracked)
{
    if (tracked->index)
        git.index_free(tracked->index);
    free(tracked->top);
    free(tracked->folder);
}

bool tracked_holds(struct tracked *tracked, const char *path)
{
    if (tracked->state == TRACKED_UNREAD)
        read_index(tracked);
    if (tracked->state != TRACKED_LISTED || !text_starts(path, tracked->top))
        return tracked->state != TRACKED_NOTHING;
    const char *inside = path + strlen(tracked->top);
    scoped_free char *prefix = xformat("%s/", inside);
    return git.index_find(NULL, tracked->index, inside) == 0 ||
           git.index_find_prefix(NULL, tracked->index, prefix) == 0;
}

struct job {
    const struct patch_request *request;
    int view_fd; /* The project with the owners that the sandbox sees, or -1. */
};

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
    char header[32], id[SHA1_DIGEST_STRING_LENGTH];
    SHA1_CTX hash;
    SHA1Init(&hash);
    int length = snprintf(header, sizeof header, "blob %zu", side->bytes.length);
    SHA1Update(&hash, (const uint8_t *)header, (size_t)length + 1);
    if (side->bytes.length)
        SHA1Update(&hash, (const uint8_t *)side->bytes.data, side->bytes.length);
    SHA1End(&hash, id);
    if (!side->mode)
        memset(id, '0', sizeof id - 1);
    buffer_append_text(out, id);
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
    if (style == PATCH_TERMINAL && before->mode)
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

static int append_change(struct buffer *out, const struct patch_request *request,
                         const struct change *change, struct error *err)
{
    const struct side absent = { 0 };
    scoped(side_fini) struct side before = { version_git_mode(&change->before) };
    scoped(side_fini) struct side after = { version_git_mode(&change->after) };
    if (spool_get(request->changes->spool_fd, &change->before, &before.bytes, err) < 0 ||
        spool_get(request->changes->spool_fd, &change->after, &after.bytes, err) < 0)
        return error_result(err);
    if (!before.mode || !after.mode || S_ISLNK(before.mode) == S_ISLNK(after.mode))
        return append_file(out, change->path, &before, &after, request->style, err);
    /* Git has no single step between a file and a link. */
    if (append_file(out, change->path, &before, &absent, request->style, err) < 0)
        return error_result(err);
    return append_file(out, change->path, &absent, &after, request->style, err);
}

/* Keeps newlines and tabs. */
static void make_printable(struct buffer *text)
{
    struct buffer safe = { 0 };
    const char *end = buffer_text(text) + text->length;
    for (const char *at = text->data; at < end; at++) {
        scoped_free char *run = xstrndup(at, strcspn(at, "\n\t"));
        scoped_free char *printable = utf8_printable(run);
        buffer_append_text(&safe, printable);
        at += strlen(run);
        if (at < end)
            buffer_printf(&safe, *at ? "%c" : "\\x00", *at);
    }
    buffer_fini(text);
    *text = safe;
}

/* A sandbox can delete a file that it cannot read, and root reads anything. */
static bool may_show(const struct job *job, const struct change *change)
{
    return job->view_fd < 0 || !S_ISREG(change->before.mode) ||
           faccessat(job->view_fd, change->path, R_OK, 0) == 0;
}

/* The result has a byte for each change: whether it was written. */
static int write_all(void *user, struct buffer *result, struct error *err)
{
    const struct job *job = user;
    const struct patch_request *request = job->request;
    uint64_t room = request->max_bytes ? request->max_bytes : UINT64_MAX;
    setrlimit(RLIMIT_CPU, &(struct rlimit){ CPU_SECONDS_MAX, CPU_SECONDS_MAX });
    for (size_t i = 0; i < request->changes->count; i++) {
        const struct change *change = &request->changes->items[i];
        scoped_buffer part = { 0 };
        /* Spares the work where there is next to no chance of a fit. */
        char fits = (char)(MAX(change->before.size, change->after.size) / KIB < room &&
                           may_show(job, change));
        if (fits && append_change(&part, request, change, err) < 0)
            return fail_context(err, "cannot make a patch for '%.300s'", change->path);
        if (request->style == PATCH_TERMINAL)
            make_printable(&part);
        fits = (char)(fits && part.length <= room);
        if (fits && fd_write_all(request->out_fd, part.data, part.length) < 0)
            return fail(err, errno, "cannot write the patch: %m");
        room -= fits ? part.length : 0;
        buffer_append(result, &fits, 1);
    }
    return 0;
}

int patch_write(const struct patch_request *request, struct strings *left_out, struct error *err)
{
    const struct changes *changes = request->changes;
    scoped_buffer written = { 0 };
    scoped_fd view_fd = -1;
    if (request->readable_in && idmap_privileged() &&
        (view_fd = idmap_open_tree(request->ids, request->readable_in, &(struct error){ 0 })) < 0 &&
        (view_fd = host_open_project(request->readable_in, err)) < 0)
        return error_result(err);
    const struct helper helper = { .ids = request->ids,
                                   .extra_fds =
                                       (int[]){ changes->spool_fd, request->out_fd, view_fd },
                                   .extra_count = view_fd < 0 ? 2 : 3,
                                   .work = write_all,
                                   .user = &(struct job){ request, view_fd } };
    if (changes->count && (git_load(err) < 0 || helper_run(&helper, &written, err) < 0))
        return error_result(err);
    for (size_t i = 0; i < changes->count; i++)
        if (i >= written.length || !written.data[i])
            strings_add(left_out, changes->items[i].path);
    return 0;
}
