#include "backend/kubernetes/kubectl.h"

#include "base/clock.h"

#define CALL_MS (2 * MINUTE_MS)

static const struct {
    const char *said;
    int code;
    const char *advice;
} failures[] = {
    { "(NotFound)", ENOENT },
    { "(AlreadyExists)", EEXIST },
    { "(Conflict)", EAGAIN },
    { "violates PodSecurity", ENOTSUP,
      "The guest needs NET_ADMIN to take the pod's network away, so use a namespace like the one "
      "in packaging/kubernetes/access.yaml" },
    { "in API group", ENOTSUP, "packaging/kubernetes/access.yaml has the rights that cubby needs" },
};

struct command {
    struct strings argv, env;
};

static void command_fini(struct command *command)
{
    strings_fini(&command->argv);
    strings_fini(&command->env);
}

static struct program_call compose(struct command *command, const json_t *site,
                                   const char *const *words)
{
    const char *program = json_member_text(site, "kubectl");
    const char *kubeconfig = json_member_text(site, "kubeconfig");
    strings_add(&command->argv, program ? program : "kubectl");
    for (const char *const *flag = WORDS("context", "namespace"); *flag; flag++)
        if (json_member_text(site, *flag))
            strings_adopt(&command->argv, xformat("--%s=%s", *flag, json_member_text(site, *flag)));
    words_add(&command->argv, words);
    strings_adopt(&command->env,
                  kubeconfig ? xformat("KUBECONFIG=%s", kubeconfig) : xstrdup("KUBECONFIG"));
    /* A user's preferences could turn a deletion into a question. */
    strings_add(&command->env, "KUBERC=off");
    return (struct program_call){ &command->argv, &command->env, .timeout_ms = CALL_MS };
}

static int report(const char *verb, struct program_result *result, struct error *err)
{
    const char *said = buffer_text(&result->errors);
    size_t row = 0;
    while (row < COUNT_OF(failures) && !strstr(said, failures[row].said))
        row++;
    error_set(err, row < COUNT_OF(failures) ? failures[row].code : ENOTSUP, "kubectl %s failed",
              verb);
    program_quote((struct bytes){ said, result->errors.length }, err);
    if (row < COUNT_OF(failures) && failures[row].advice)
        error_append(err, ". %s", failures[row].advice);
    return error_result(err);
}

static int converse(const json_t *site, const char *const *words, const json_t *input,
                    struct program_result *result, struct error *err)
{
    scoped(command_fini) struct command command = { 0 };
    scoped_free char *text = input ? json_dumps(input, JSON_COMPACT) : NULL;
    struct program_call call = compose(&command, site, words);
    call.input = (struct bytes){ text, text ? strlen(text) : 0 };
    if (program_try(&call, result, err) < 0)
        return error_result(err);
    return result->status ? report(words[0], result, err) : 0;
}

int kubectl_run(const json_t *site, const char *const *words, const json_t *input, json_t **out,
                struct error *err)
{
    scoped_program_result result = { 0 };
    if (converse(site, words, input, &result, err) < 0)
        return error_result(err);
    if (out && result.out.length &&
        !(*out = json_loadb(result.out.data, result.out.length, 0, NULL)))
        return fail(err, ENOTSUP, "kubectl %s printed something other than JSON", words[0]);
    return 0;
}

int kubectl_text(const json_t *site, const char *const *words, const json_t *input,
                 struct buffer *out, struct error *err)
{
    scoped_program_result result = { 0 };
    if (converse(site, words, input, &result, err) < 0)
        return error_result(err);
    buffer_append_text(out, buffer_text(&result.out));
    return 0;
}

int kubectl_create(const json_t *site, const json_t *object, json_t **out, struct error *err)
{
    /* Validation by the client would first download the API's whole schema. */
    return kubectl_run(site, WORDS("create", "--validate=false", "--filename=-", "--output=json"),
                       object, out, err);
}

int kubectl_stream(const json_t *site, const char *const *words, struct program *stream,
                   struct error *err)
{
    scoped(command_fini) struct command command = { 0 };
    struct program_call call = compose(&command, site, words);
    return program_stream(&call, stream, err);
}

json_t *kubectl_take_object(struct buffer *text)
{
    json_error_t parsed;
    json_t *object = json_loadb(buffer_text(text), text->length, JSON_DISABLE_EOF_CHECK, &parsed);
    if (object)
        buffer_consume(text, (size_t)parsed.position);
    return object;
}

json_t *object_at(const json_t *object, const char *path)
{
    scoped_strings steps = { 0 };
    json_t *at = (json_t *)object;
    strings_split(&steps, path, ".");
    for (size_t i = 0; i < steps.count; i++)
        at = json_is_array(at) ? json_array_get(at, strtoul(steps.items[i], NULL, 10))
                               : json_object_get(at, steps.items[i]);
    return at;
}

const char *object_text(const json_t *object, const char *path)
{
    const char *text = json_string_value(object_at(object, path));
    return text ? text : "";
}
