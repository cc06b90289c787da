#include "storage/project/git.h"

#include <dlfcn.h>
#include <errno.h>
#include <git2.h>
#include <pthread.h>

#include "base/strings.h"

#define LIBRARY "libgit2.so." LIBGIT2_SOVERSION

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

int git_load(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return git.loaded ? 0 : fail(err, ENOTSUP, "a patch needs " LIBRARY "; install libgit2");
}

int git_append_hunks(struct buffer *out, const struct buffer *before, const struct buffer *after,
                     bool binary, struct error *err)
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
