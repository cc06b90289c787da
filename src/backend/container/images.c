#include "backend/container/images.h"

#include "backend/container/labels.h"
#include "storage/image/platform.h"
#include "storage/image/reference.h"
#include "storage/image/skeleton.h"

/* In cubby's own spelling, which is the same for both engines. */
static void add_name(struct strings *names, const char *name)
{
    scoped_reference reference = { 0 };
    if (!text_starts(name, SNAPSHOT_REPOSITORY ":") &&
        reference_parse(&reference, name, &(struct error){ 0 }) == 0 &&
        !strings_contain(names, reference.name))
        strings_add(names, reference.name);
}

int images_list(const struct settings *settings, struct strings *names, struct error *err)
{
    scoped_engine engine = engine_current(settings->backend);
    scoped_strings lines = { 0 };
    if (engine_lines(&engine, WORDS("images", "--format={{.Repository}}:{{.Tag}}"), &lines, err) <
        0)
        return error_result(err);
    strings_sort(&lines);
    add_name(names, backend_default_image(settings));
    for (size_t i = 0; i < lines.count; i++)
        add_name(names, lines.items[i]);
    return 0;
}

static int refuse_pull(const struct box_order *order, const char *name, struct error *err)
{
    scoped_strings names = { 0 };
    if (images_list(order->settings, &names, err) < 0)
        return error_result(err);
    scoped_free char *list = strings_join(&names, ", ");
    return fail(err, ENOENT,
                "there is no image '%.200s', and a tool call may not pull it. The operator can run "
                "`%s pull %.200s` or pass --allow-image. It may use: %.400s",
                name, order->settings->backend, name, list);
}

/* By its full name, so that the registry that was judged is the one that is asked. */
static int pull(const struct engine *engine, const struct box_order *order,
                const struct reference *reference, json_t **image, struct error *err)
{
    const struct image_watcher *watcher = order->watcher;
    scoped_free char *full =
        xformat("%s/%s%c%s", reference->registry, reference->repository,
                reference_is_digest(reference->version) ? '@' : ':', reference->version);
    scoped_free char *news = xformat("pulling %s", full);
    if (watcher && watcher->progress)
        watcher->progress(watcher->user, news, 0, 0);
    struct engine_call call = { WORDS("pull", "--quiet", "--", full), ENGINE_SLOW_MS,
                                watcher ? &watcher->cancel_fd : NULL };
    if (engine_call(engine, call, NULL, err) < 0)
        return fail_context(err, "cannot pull the image '%s'", reference->name);
    return engine_inspect(engine, "image", full, image, err);
}

static const char *id_of(const json_t *image)
{
    const char *id = json_member_text(image, "Id");
    return !id ? "" : text_starts(id, "sha256:") ? id + strlen("sha256:") : id;
}

/* An engine also takes the start of an id for a name, which would reach unlisted images. */
static bool is_off_limits(const json_t *image, const char *name)
{
    return engine_label(image, LABEL_KEY) || text_starts(name, "sha256:") ||
           text_starts(id_of(image), name);
}

static int check_usable(const struct box_order *order, const json_t *image, const char *name,
                        struct error *err)
{
    const char *architecture = json_member_text(image, "Architecture");
    if (!reference_is_hash(id_of(image)))
        return fail(err, ENOTSUP, "the engine gave no id for the image '%.200s'", name);
    if (order->tool_chose && is_off_limits(image, name))
        return fail(err, EPERM,
                    "'%.200s' is an image's id or a sandbox's checkpoint; use a name from "
                    "sandbox_images, or `from`",
                    name);
    if (architecture && *architecture && !text_equal(architecture, PLATFORM_ARCHITECTURE))
        return fail(
            err, ENOTSUP,
            "the image '%.200s' is for %.40s, and this cubby's guest is for " PLATFORM_ARCHITECTURE
            "; pull it with --platform linux/" PLATFORM_ARCHITECTURE,
            name, architecture);
    return 0;
}

static void take_variables(const json_t *config, struct strings *env)
{
    scoped_strings variables = { 0 };
    skeleton_environment(env);
    json_names_value(json_object_get(config, "Env"), &variables);
    /* In a record, a bare name stands for the host's value. An image cannot ask for that. */
    for (size_t i = 0; i < variables.count; i++)
        if (strchr(variables.items[i], '=') > variables.items[i])
            strings_assign(env, variables.items[i]);
}

int images_choose(const struct box_order *order, struct record *record, bool *has_volumes,
                  struct error *err)
{
    const char *name = order->image;
    if (text_equal(name, IMAGE_HOST)) {
        if (!text_equal(order->settings->image, IMAGE_HOST) ||
            settings_source(order->settings, "image"))
            return fail(
                err, ENOTSUP,
                "only the native backend has the image 'host'; name one of %s's, such as %s",
                record->backend, BACKEND_DEFAULT_IMAGE);
        name = BACKEND_DEFAULT_IMAGE;
    }
    scoped_engine engine = engine_current(record->backend);
    scoped_reference reference = { 0 };
    scoped_json *image = NULL;
    if (reference_parse(&reference, name, err) < 0)
        return error_result(err);
    int result = engine_inspect(&engine, "image", name, &image, err);
    if (result == -ENOENT)
        result = backend_may_pull(order, &reference) ? pull(&engine, order, &reference, &image, err)
                                                     : refuse_pull(order, name, err);
    if (result < 0 || check_usable(order, image, name, err) < 0)
        return error_result(err);
    const json_t *config = json_object_get(image, "Config");
    record->image = xstrdup(name);
    record->image_id = xstrdup(id_of(image));
    take_variables(config, &record->env);
    *has_volumes =
        !engine.dialect->can_ignore_volumes && json_object_size(json_object_get(config, "Volumes"));
    return 0;
}
