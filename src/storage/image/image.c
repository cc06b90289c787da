#include "storage/image/image.h"

#include <poll.h>

#include "base/program.h"
#include "storage/image/catalog.h"
#include "storage/image/host.h"
#include "storage/image/reference.h"
#include "storage/image/skeleton.h"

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

bool image_tool_may_pull(const struct settings *settings, const char *default_image,
                         const struct reference *reference)
{
    struct error ignored;
    scoped_reference own = { 0 };
    for (size_t i = 0; i < settings->allow_images.count; i++)
        if (reference_matches(reference, settings->allow_images.items[i]))
            return true;
    return !text_equal(default_image, IMAGE_HOST) &&
           reference_parse(&own, default_image, &ignored) == 0 &&
           text_equal(own.name, reference->name);
}

static int refuse_pull(const struct store *store, const char *name, struct error *err)
{
    scoped_strings names = { 0 };
    if (image_list(store, &names, err) < 0)
        return error_result(err);
    scoped_free char *list = strings_join(&names, ", ");
    return fail(err, ENOENT,
                "there is no image '%.200s', and a tool call may not pull it. The operator can run "
                "`cubby image pull %.200s` or pass --allow-image. These are here: %.400s",
                name, name, list);
}

static int find_or_pull(const struct store *store, const struct settings *settings,
                        const char *name, bool from_tool, const struct image_watcher *watcher,
                        char **id, struct error *err)
{
    scoped_reference reference = { 0 };
    if (reference_parse(&reference, name, err) < 0)
        return error_result(err);
    int result = catalog_find(store, reference.name, id, err);
    if (result != -ENOENT)
        return result;
    if (from_tool && !image_tool_may_pull(settings, settings->image, &reference))
        return refuse_pull(store, name, err);
    if (fetch_pull(store, reference.name, watcher, err) < 0)
        return error_result(err);
    return catalog_find(store, reference.name, id, err);
}

int image_provide(const struct store *store, const struct settings *settings, const char *name,
                  bool from_tool, const struct image_watcher *watcher, struct error *err)
{
    scoped_free char *id = NULL;
    if (text_equal(name, IMAGE_HOST))
        return 0;
    return find_or_pull(store, settings, name, from_tool, watcher, &id, err);
}

int image_choose(const struct store *store, const struct settings *settings, const char *name,
                 bool from_tool, const struct image_watcher *watcher, struct record *record,
                 struct error *err)
{
    record->image = xstrdup(name);
    if (text_equal(name, IMAGE_HOST)) {
        host_image_environment(&record->env);
        return idmap_choose(&record->ids, err);
    }
    scoped_manifest manifest = { 0 };
    scoped_fd lease = -1;
    if (find_or_pull(store, settings, name, from_tool, watcher, &record->image_id, err) < 0 ||
        (lease = catalog_open(store, record->image_id, &manifest, err)) < 0)
        return error_result(err);
    struct idmap ours;
    if (idmap_choose(&ours, err) < 0)
        return error_result(err);
    record->ids = manifest.chain.ids;
    if (record->ids.uid != ours.uid || record->ids.gid != ours.gid)
        return fail(err, ENOTSUP,
                    "the image '%.200s' was stored for the ids %ju:%ju, and sandboxes now get "
                    "%ju:%ju; pull or import it again",
                    name, (uintmax_t)record->ids.uid, (uintmax_t)record->ids.gid,
                    (uintmax_t)ours.uid, (uintmax_t)ours.gid);
    skeleton_environment(&record->env);
    for (size_t i = 0; i < manifest.env.count; i++)
        strings_assign(&record->env, manifest.env.items[i]);
    return 0;
}

int image_open(struct image *image, const struct store *store, const struct record *record,
               struct error *err)
{
    if (image_is_host(record))
        return host_image_open(image, store, &record->ids, err);
    scoped_manifest manifest = { 0 };
    if ((image->lease_fd = catalog_open(store, record->image_id, &manifest, err)) < 0)
        return fail_context(err, "cannot use the image '%s'", record->image);
    strings_adopt(&image->layers, layer_path(manifest.skeleton));
    for (size_t i = manifest.chain.keys.count; i > 0; i--)
        strings_adopt(&image->layers, layer_path(manifest.chain.keys.items[i - 1]));
    return 0;
}

void image_fini(struct image *image)
{
    strings_fini(&image->layers);
    fd_drop(&image->lease_fd);
}

int image_list(const struct store *store, struct strings *names, struct error *err)
{
    scoped_json *entries = NULL;
    if (catalog_list(store, &entries, err) < 0)
        return error_result(err);
    strings_add(names, IMAGE_HOST);
    for (size_t i = 0; i < json_array_size(entries); i++)
        strings_add(names, json_member_text(json_array_get(entries, i), "name"));
    return 0;
}

void image_sweep(const struct store *store)
{
    host_image_sweep(store);
    catalog_sweep(store);
}
