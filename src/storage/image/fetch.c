#include "storage/image/fetch.h"

#include <poll.h>

#include "base/program.h"

static int follow_news(int fd, const struct image_watcher *watcher, struct error *err)
{
    for (;;) {
        struct fetch_news news;
        if (fd_await(fd, POLLIN, NO_DEADLINE, watcher ? watcher->cancel_fd : -1, err) < 0)
            return error_result(err);
        if (fd_read_all(fd, &news, sizeof news) != sizeof news)
            return fail(err, EIO, "cubby-image ended before it had finished");
        news.note.text[sizeof news.note.text - 1] = '\0';
        if (news.last)
            return news.note.code ? fail(err, news.note.code, "%.1000s", news.note.text) : 0;
        if (watcher && watcher->progress)
            watcher->progress(watcher->user, news.note.text, news.done, news.total);
    }
}

static int run_tool(const struct store *store, const char *verb, const char *name, int input_fd,
                    const struct image_watcher *watcher, struct error *err)
{
    scoped_free char *program = program_path("cubby-image", err);
    scoped_fd reader = -1, writer = -1;
    if (!program)
        return error_result(err);
    scoped_strings argv = { 0 };
    scoped_program tool = PROGRAM_NONE;
    words_add(&argv, WORDS(program, verb, store->path, name));
    if (fd_pipe(&reader, &writer) < 0)
        return fail(err, errno, "cannot start cubby-image: %m");
    if (program_start(&(struct program_call){ &argv, .interactive = true },
                      (int[]){ input_fd, writer }, 2, &tool, err) < 0)
        return error_result(err);
    fd_drop(&writer);
    int result = follow_news(reader, watcher, err);
    fd_drop(&reader);
    if (result != -ECANCELED)
        program_wait(&tool);
    return result < 0 ? fail_context(err, "cannot %s %s", verb, name) : 0;
}

int fetch_pull(const struct store *store, const char *name, const struct image_watcher *watcher,
               struct error *err)
{
    return run_tool(store, "pull", name, -1, watcher, err);
}

int fetch_import(const struct store *store, const char *name, int source_fd,
                 const struct image_watcher *watcher, struct error *err)
{
    return run_tool(store, "import", name, source_fd, watcher, err);
}
