/* A record's variables, arguments and headers: which have a value that may be written down. */
#include <ctype.h>
#include <errno.h>

#include "base/clock.h"
#include "base/program.h"
#include "front/install/secrets.h"
#include "front/plugin/plugin.h"

#define VALUE_MAX (64 * KIB)
#define JOBS_VERSION 1
#define JOBS_MAX 100
#define WHEN_MAX 1024
#define PATIENCE_MS (30 * MINUTE_MS) /* It may have to be installed first. */

static bool text_is_placeholder(const char *text)
{
    static const char *const parts[] = { "${", "your_", "your-", "path/to", NULL };
    const char *brace = strchr(text, '{'), *angle = strchr(text, '<');
    return contains_any(text, parts) || (angle && strchr(angle, '>')) ||
           (brace && (isalpha((unsigned char)brace[1]) || brace[1] == '_') && strchr(brace, '}'));
}

static bool is_set(const json_t *input, const char *key)
{
    const char *text = member_text(input, key);
    return json_is_true(json_object_get(input, key)) || strcasecmp(text, "true") == 0;
}

static char *recorded_value(const json_t *input)
{
    const json_t *value = json_object_get(input, "value");
    value = value ? value : json_object_get(input, "default");
    if (json_is_number(value) || json_is_boolean(value))
        return json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return json_string_length(value) ? xstrdup(json_string_value(value)) : NULL;
}

struct resolution {
    struct buffer text, purpose;
    bool secret, required, missing;
};

static void resolution_fini(struct resolution *resolution)
{
    buffer_fini(&resolution->text);
    buffer_fini(&resolution->purpose);
}

/* A description that quotes a secret's value is not repeated. */
static void consider(struct resolution *result, const char *name, const json_t *input, bool early)
{
    scoped_free char *value = recorded_value(input);
    const char *purpose = member_text(input, "description");
    bool secret =
        is_set(input, "isSecret") || name_is_secret(name) || (value && value_is_secret(value));
    result->secret |= secret;
    result->required |= is_set(input, "isRequired");
    /* The first format kept a sample value there, in place of a description. */
    if (*purpose && !(early && (secret || value_is_secret(purpose))) &&
        !(secret && value && strstr(purpose, value)))
        buffer_printf(&result->purpose, "%s%s", result->purpose.length ? " " : "", purpose);
}

static void substitute(struct resolution *result, const char *at, const json_t *variables)
{
    for (; *at && result->text.length <= VALUE_MAX; at++) {
        scoped_free char *name =
            *at == '{' ? xstrndup(at + 1, MIN(strcspn(at + 1, "}"), 200)) : NULL;
        const json_t *variable =
            name && at[strlen(name) + 1] ? json_object_get(variables, name) : NULL;
        scoped_free char *value = recorded_value(variable);
        buffer_append_text(&result->text, value ? value : (char[]){ *at, 0 });
        result->missing |= variable && !value;
        at += value && name ? strlen(name) + 1 : 0;
    }
}

char *input_resolve(struct wiring *wiring, const json_t *input, const char *place)
{
    scoped(resolution_fini) struct resolution result = { 0 };
    const char *name = member_text(input, json_object_get(input, "name") ? "name" : "valueHint"),
               *key;
    scoped_free char *value = recorded_value(input);
    json_t *variables = json_object_get(input, "variables"), *variable;
    bool early = json_object_get(wiring->source, "registryName");
    consider(&result, name, input, early);
    json_object_foreach (variables, key, variable)
        consider(&result, key, variable, early);
    substitute(&result, value ? value : "", variables);
    const char *text = buffer_text(&result.text);
    bool known = value && !result.missing && !result.secret && !text_is_placeholder(text) &&
                 !value_is_secret(text) && result.text.length <= VALUE_MAX;
    /* A fixed argument is part of the command, and nobody's to choose. */
    if (!known || !text_equal(place, "argument") || !json_object_get(input, "value"))
        json_array_append_new(wiring->inputs,
                              json_pack("{s:s, s:s, s:s, s:b, s:b, s:s*}", "name",
                                        *name && !value_is_secret(name) ? name : "(no name)",
                                        "place", place, "purpose", buffer_text(&result.purpose),
                                        "required", result.required, "secret", result.secret,
                                        "preset", known ? text : NULL));
    return known ? xstrdup(text) : NULL;
}

/* The file in which an author gives a plugin's jobs and says where it stops. */

static int check_keys(const json_t *object, const char *const *known, struct error *err)
{
    const char *key;
    json_t *value;
    if (!json_is_object(object))
        return fail(err, EINVAL, "it must be an object");
    json_object_foreach ((json_t *)object, key, value) {
        if (text_index(known, key) >= 0)
            continue;
        error_set(err, EINVAL, "there is no key '%.80s'; there are", key);
        for (size_t i = 0; known[i]; i++)
            error_append(err, "%s %s", i ? "," : "", known[i]);
        return error_result(err);
    }
    return 0;
}

static int check_list(const json_t *object, const char *key, struct error *err)
{
    const json_t *list = json_object_get(object, key);
    bool valid = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        valid &= json_is_string(json_array_get(list, i));
    return valid ? 0 : fail(err, EINVAL, "'%s' must be a list of sentences", key);
}

static int check_job(const json_t *job, struct strings *names, struct error *err)
{
    static const char *const keys[] = { "steps", "name", "title", "when", "good", "empty", NULL };
    const char *name = member_text(job, "name");
    scoped_free char *valid = plugin_valid_name(name, false, PLUGIN_NAME_MAX);
    if (check_keys(job, keys, err) < 0 || check_list(job, "steps", err) < 0)
        return error_result(err);
    for (size_t i = 1; keys[i]; i++)
        if (!*member_text(job, keys[i]))
            return fail(err, EINVAL, "it needs text for '%s'", keys[i]);
    if (!text_equal(name, valid) || strings_contain(names, name))
        return fail(err, EINVAL,
                    "its name must be its own, and 1 to 64 of a-z and 0-9 with single "
                    "hyphens between");
    if (strlen(member_text(job, "when")) > WHEN_MAX)
        return fail(err, EINVAL, "'when' is over %d bytes", WHEN_MAX);
    strings_add(names, name);
    return 0;
}

int plugin_check_jobs(const json_t *jobs, struct error *err)
{
    static const char *const keys[] = { "no_tool_for", "needs_a_person", "not_for",
                                        "version",     "jobs",           NULL };
    const json_t *list = json_object_get(jobs, "jobs");
    json_int_t version = json_integer_value(json_object_get(jobs, "version"));
    scoped_strings names = { 0 };
    if (version > JOBS_VERSION)
        return fail(err, ENOTSUP, "it is for a newer cubby (version %lld); upgrade cubby",
                    (long long)version);
    if (check_keys(jobs, keys, err) < 0)
        return error_result(err);
    if (version < 1 || !json_array_size(list) || json_array_size(list) > JOBS_MAX)
        return fail(err, EINVAL, "it needs \"version\": 1, and a list of 1 to %d \"jobs\"",
                    JOBS_MAX);
    for (size_t i = 0; i < 3; i++)
        if (check_list(jobs, keys[i], err) < 0)
            return error_result(err);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (check_job(json_array_get(list, i), &names, err) < 0)
            return fail_context(err, "job %zu", i + 1);
    return 0;
}

/* Runs the server once, through `cubby wrap`. */

int plugin_probe(struct plugin *plugin, const struct strings *variables, struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_program_result result = { 0 };
    strings_split(&argv, "/proc/self/exe wrap --learn --json", " ");
    if (wiring_wrap_arguments(plugin, &argv, err) < 0 ||
        program_try(&(struct program_call){ &argv, .timeout_ms = PATIENCE_MS }, &result, err) < 0)
        return error_result(err);
    if (!(plugin->observed = json_loads(buffer_text(&result.out), 0, NULL))) {
        error_set(err, ENOTSUP, "the server could not be run");
        program_quote((struct bytes){ result.errors.data, result.errors.length }, err);
        return error_result(err);
    }
    for (size_t i = 0; i < variables->count; i++) {
        const char *value = getenv(variables->items[i]);
        scoped_json *string = json_text(value ? value : "");
        scoped_free char *quoted = json_dumps(string, JSON_ENCODE_ANY);
        scoped_free char *report = json_dumps(plugin->observed, 0);
        quoted[strlen(quoted) - 1] = '\0';
        if (strlen(quoted) > 6 && strstr(report, quoted + 1))
            return fail(err, EPERM,
                        "the server repeated the value of %s, which must not be written down; "
                        "probe with a dummy value that it does not repeat",
                        variables->items[i]);
    }
    return 0;
}
