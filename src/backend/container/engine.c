#include "backend/container/engine.h"

#include "backend/container/labels.h"
#include "base/file.h"
#include "base/program.h"
#include "guest/boxes/names.h"
#include "storage/image/platform.h"
#include "storage/image/reference.h"
#include "storage/image/skeleton.h"

#define CONFIG_MAX (4 * MIB)

static const struct engine_kind docker = {
    .program = "docker",
    .variables = WORDS("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_TLS",
                       "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"),
    .create_flags = WORDS("--dns=" NET_STUB_ADDRESS, "--dns-search=.",
                          "--add-host=" BOX_HOSTNAME ":" BOX_HOST_ADDRESS),
    .run_flags = (const char *const[]){ NULL },
    .label_format = "{{.Label \"%s\" | printf \"%%q\"}}",
    .has_contexts = true,
    .writes_resolver = true,
};

static const struct engine_kind podman = {
    .program = "podman",
    .variables = WORDS("CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINER_SSHKEY"),
    /* Left to itself, it copies the host's proxy variables and /etc/hosts in. */
    .create_flags =
        WORDS("--http-proxy=false", "--no-hosts", "--systemd=false", "--image-volume=ignore"),
    /* Or it puts back a deleted /etc/passwd or /etc/group. */
    .run_flags = WORDS("--passwd=false"),
    .label_format = "{{index .Labels \"%s\" | printf \"%%q\"}}",
    .can_ignore_volumes = true,
};

/* What `docker context use` last chose, since it may choose another while a sandbox lasts. */
static char *current_context(void)
{
    scoped_buffer text = { 0 };
    scoped_free char *home = settings_home();
    const char *folder = variable_text("DOCKER_CONFIG");
    scoped_free char *path = folder ? xformat("%s/config.json", folder)
                                    : xformat("%s/.docker/config.json", home ? home : "");
    file_read(AT_FDCWD, path, CONFIG_MAX, &text);
    scoped_json *config = json_loadb(text.data, text.length, 0, NULL);
    const char *context = json_member_text(config, "currentContext");
    return xformat("DOCKER_CONTEXT=%s", context && *context ? context : "default");
}

struct engine engine_at(const char *backend, const json_t *address)
{
    struct engine engine = { text_equal(backend, podman.program) ? &podman : &docker };
    json_names_value(address, &engine.address);
    return engine;
}

struct engine engine_current(const char *backend)
{
    struct engine engine = engine_at(backend, NULL);
    for (const char *const *name = engine.engine_kind->variables; *name; name++)
        if (variable_text(*name))
            strings_adopt(&engine.address, xformat("%s=%s", *name, variable_text(*name)));
        else
            strings_add(&engine.address, *name);
    if (engine.engine_kind->has_contexts && !variable_text("DOCKER_HOST") &&
        !variable_text("DOCKER_CONTEXT"))
        strings_adopt(&engine.address, current_context());
    return engine;
}

void engine_fini(struct engine *engine)
{
    strings_fini(&engine->address);
}

int engine_classify(const char *said)
{
    static const struct {
        const char *words;
        int code;
    } phrases[] = {
        { "no such container", ENOENT }, { "no such image", ENOENT },
        { "no such volume", ENOENT },    { "image not known", ENOENT },
        { "is already in use", EEXIST }, { "volume already exists", EEXIST },
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (strcasestr(said, phrases[i].words))
            return phrases[i].code;
    return ENOTSUP;
}

int engine_call(const struct engine *engine, struct engine_call call, struct buffer *out,
                struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_program_result result = { 0 };
    strings_add(&argv, engine->engine_kind->program);
    words_add(&argv, call.words);
    struct program_call driven = { .argv = &argv,
                                   .env = &engine->address,
                                   .timeout_ms = call.timeout_ms,
                                   .cancel_fd = call.cancel_fd };
    if (program_try(&driven, &result, err) < 0)
        return error_result(err);
    if (result.status) {
        error_set(err, engine_classify(buffer_text(&result.errors)), "`%s %s` failed",
                  argv.items[0], argv.items[1]);
        program_quote((struct bytes){ result.errors.data, result.errors.length }, err);
        return error_result(err);
    }
    if (out && result.out.length)
        buffer_append(out, result.out.data, result.out.length);
    if (call.warnings)
        buffer_append_text(call.warnings, buffer_text(&result.errors));
    return 0;
}

int engine_do(const struct engine *engine, const char *const *words, struct error *err)
{
    return engine_call(engine, (struct engine_call){ words, ENGINE_QUICK_MS }, NULL, err);
}

int engine_remove(const struct engine *engine, const char *const *words, struct error *err)
{
    int result = engine_call(engine, (struct engine_call){ words, ENGINE_SLOW_MS }, NULL, err);
    return result == -ENOENT ? 0 : result;
}

int engine_remove_container(const struct engine *engine, const char *name, struct error *err)
{
    return engine_remove(engine, WORDS("rm", "--force", "--volumes", name), err);
}

int engine_lines(const struct engine *engine, const char *const *words, struct strings *lines,
                 struct error *err)
{
    scoped_buffer out = { 0 };
    int result = -ENOENT;
    for (int tries = 0; result == -ENOENT && tries < ENGINE_RACE_TRIES; tries++)
        result = engine_call(engine, (struct engine_call){ words, ENGINE_QUICK_MS }, &out, err);
    if (result < 0)
        return result;
    strings_split(lines, buffer_text(&out), "\n");
    return 0;
}

int engine_inspect(const struct engine *engine, const char *kind, const char *name, json_t **out,
                   struct error *err)
{
    scoped_buffer text = { 0 };
    struct engine_call call = { WORDS(kind, "inspect", "--", name), ENGINE_QUICK_MS };
    if (engine_call(engine, call, &text, err) < 0)
        return error_result(err);
    scoped_json *list = json_loadb(text.data, text.length, JSON_DECODE_INT_AS_REAL, NULL);
    if (!json_is_object(json_array_get(list, 0)))
        return fail(err, ENOTSUP, "`%s %s inspect` printed something other than its usual JSON",
                    engine->engine_kind->program, kind);
    *out = json_incref(json_array_get(list, 0));
    return 0;
}

const char *engine_label(const json_t *object, const char *name)
{
    return json_member_text(json_object_get(json_object_get(object, "Config"), "Labels"), name);
}

bool engine_state_is(const json_t *container, const char *flag)
{
    return json_is_true(json_object_get(json_object_get(container, "State"), flag));
}

int engine_stream(const struct engine *engine, const struct strings *words, struct program *stream,
                  struct error *err)
{
    scoped_strings argv = { 0 };
    strings_add(&argv, engine->engine_kind->program);
    strings_extend(&argv, words);
    return program_stream(&(struct program_call){ &argv, &engine->address }, stream, err);
}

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
    *has_volumes = !engine.engine_kind->can_ignore_volumes &&
                   json_object_size(json_object_get(config, "Volumes"));
    return 0;
}
