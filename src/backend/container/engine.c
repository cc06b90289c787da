#include "backend/container/engine.h"

#include "base/file.h"
#include "guest/boxes/names.h"

#define CONFIG_MAX (4 * MIB)

static const struct dialect docker = {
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

static const struct dialect podman = {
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

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* What `docker context use` last chose, since it may choose another while a sandbox lasts. */
static char *current_context(void)
{
    scoped_buffer text = { 0 };
    scoped_free char *home = settings_home();
    const char *folder = variable("DOCKER_CONFIG");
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
    for (const char *const *name = engine.dialect->variables; *name; name++)
        if (variable(*name))
            strings_adopt(&engine.address, xformat("%s=%s", *name, variable(*name)));
        else
            strings_add(&engine.address, *name);
    if (engine.dialect->has_contexts && !variable("DOCKER_HOST") && !variable("DOCKER_CONTEXT"))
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
    strings_add(&argv, engine->dialect->program);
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
    if (engine_call(engine, (struct engine_call){ words, ENGINE_QUICK_MS }, &out, err) < 0)
        return error_result(err);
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
                    engine->dialect->program, kind);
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
    strings_add(&argv, engine->dialect->program);
    strings_extend(&argv, words);
    return program_stream(&(struct program_call){ &argv, &engine->address }, stream, err);
}
