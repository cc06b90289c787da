/* Checks arguments against their rows, reading what clients really send as it was meant: "30" and
 * 30.0 for 30, null for absent, and a list as JSON text. */
#include "front/tools/tool.h"

#include <strings.h>

#define EXACT_INTEGER_MAX 9007199254740992.0

static const char *describe(const json_t *value)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number", [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",      [JSON_NULL] = "null",
    };
    return names[json_typeof(value)];
}

static bool is_textual(const struct param *param)
{
    return param->type == PARAM_TEXT || param->type == PARAM_DATA;
}

/* Where something other than a string is wanted, a string is read once as JSON. */
static json_t *unwrap(const json_t *value)
{
    const char *text = json_string_value(value);
    if (!text)
        return json_incref((json_t *)value);
    if (!*text)
        return json_null();
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return json_boolean(strcasecmp(text, "true") == 0);
    json_t *inner =
        json_load_bounded(text, json_string_length(value), JSON_DECODE_ANY | JSON_ALLOW_NUL);
    return inner ? inner : json_incref((json_t *)value);
}

static bool is_absent(const struct param *param, const json_t *value)
{
    if (!value || json_is_null(value))
        return true;
    if (param->required)
        return false;
    if (param->type == PARAM_TEXT && json_is_string(value))
        return !json_string_length(value) || text_equal(json_string_value(value), "null");
    return json_is_number(value) && json_number_value(value) == 0 && param->min > 0;
}

static int check_text(const char *label, const json_t *value, bool allow_nul, struct error *err)
{
    if (!json_is_string(value))
        return fail(err, EINVAL, "%s must be a string, not %s", label, describe(value));
    if (!allow_nul && strlen(json_string_value(value)) != json_string_length(value))
        return fail(err, EINVAL, "%s must not contain a NUL character", label);
    return 0;
}

static json_t *check_string(const struct param *param, json_t *value, struct error *err)
{
    if (check_text(param->name, value, param->type == PARAM_DATA, err) < 0)
        return NULL;
    size_t length = json_string_length(value);
    if (param->type == PARAM_TEXT && !length) {
        error_set(err, EINVAL, "%s must not be empty", param->name);
        return NULL;
    }
    if ((double)length < param->min) {
        error_set(err, EINVAL, "%s has %zu bytes; the least is %.0f", param->name, length,
                  param->min);
        return NULL;
    }
    if (param->max && (double)length > param->max) {
        error_set(err, EINVAL, "%s has %zu bytes; the most is %.0f", param->name, length,
                  param->max);
        return NULL;
    }
    if (!param->choices)
        return json_incref(value);
    error_set(err, EINVAL, "%s is '%.80s'; it must be one of", param->name,
              json_string_value(value));
    for (const char *const *choice = param->choices; *choice; choice++) {
        if (strcasecmp(*choice, json_string_value(value)) == 0)
            return json_string(*choice);
        error_append(err, "%s %s", choice == param->choices ? "" : ",", *choice);
    }
    return NULL;
}

static json_t *check_number(const struct param *param, const json_t *value, struct error *err)
{
    double number = json_number_value(value), max = param->max ? param->max : EXACT_INTEGER_MAX;
    if (!json_is_number(value))
        error_set(err, EINVAL, "%s must be a number, not %s", param->name, describe(value));
    else if (number < param->min || number > max)
        error_set(err, EINVAL, "%s is %.15g; it must be from %.15g to %.16g", param->name, number,
                  param->min, max);
    else if (param->type == PARAM_INTEGER && number != (double)(int64_t)number)
        error_set(err, EINVAL, "%s is %.15g; it must be a whole number", param->name, number);
    else
        return json_real(number);
    return NULL;
}

static json_t *check_item(const struct param *param, size_t index, const json_t *item,
                          struct error *err)
{
    scoped_free char *label = xformat("%s[%zu]", param->name, index);
    if (param->type == PARAM_TEXTS)
        return check_text(label, item, param->raw, err) < 0 ? NULL : json_incref((json_t *)item);
    json_t *checked = arguments_check(param->fields, item, err);
    if (!checked)
        error_prefix(err, "%s", label);
    return checked;
}

static json_t *check_list(const struct param *param, const json_t *value, struct error *err)
{
    size_t count = json_array_size(value);
    if (!json_is_array(value)) {
        error_set(err, EINVAL, "%s must be a list of %s, not %s", param->name,
                  param->type == PARAM_TEXTS ? "strings" : "objects", describe(value));
        return NULL;
    }
    if ((double)count > param->max || (!count && param->required)) {
        error_set(err, EINVAL, "%s has %zu items; give from 1 to %.0f", param->name, count,
                  param->max);
        return NULL;
    }
    scoped_json *checked = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(checked, check_item(param, i, json_array_get(value, i), err)) < 0)
            return NULL;
    return take(checked);
}

static json_t *check_value(const struct param *param, json_t *value, struct error *err)
{
    if (param->words && json_is_array(value)) {
        scoped_strings words = { 0 };
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (check_text(param->name, json_array_get(value, i), false, err) < 0)
                return NULL;
            strings_add(&words, json_string_value(json_array_get(value, i)));
        }
        scoped_free char *line = strings_join(&words, " ");
        scoped_json *joined = json_string(*line ? line : " ");
        return check_string(param, joined, err);
    }
    if (is_textual(param))
        return check_string(param, value, err);
    if (param->type == PARAM_INTEGER || param->type == PARAM_NUMBER)
        return check_number(param, value, err);
    if (param->type != PARAM_FLAG)
        return check_list(param, value, err);
    if (json_is_boolean(value))
        return value;
    error_set(err, EINVAL, "%s must be true or false, not %s", param->name, describe(value));
    return NULL;
}

/* A misspelt limit that is silently ignored does more harm than a refusal. */
static int check_names(const struct param *params, json_t *given, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (given, name, value) {
        const struct param *param = params;
        while (param->name && !text_equal(param->name, name))
            param++;
        if (param->name || json_is_null(value) || !params->name)
            continue;
        error_set(err, EINVAL, "there is no argument '%.80s'; the arguments are", name);
        for (param = params; param->name; param++)
            error_append(err, "%s %s", param == params ? "" : ",", param->name);
        return error_result(err);
    }
    return 0;
}

json_t *arguments_check(const struct param *params, const json_t *given, struct error *err)
{
    scoped_json *object = given ? unwrap(given) : json_null();
    scoped_json *checked = json_object();
    if (!json_is_object(object) && !json_is_null(object)) {
        error_set(err, EINVAL, "expected an object, not %s", describe(object));
        return NULL;
    }
    if (check_names(params, object, err) < 0)
        return NULL;
    for (const struct param *param = params; param->name; param++) {
        json_t *raw = json_object_get(object, param->name);
        scoped_json *value = !raw || is_textual(param) ? json_incref(raw) : unwrap(raw);
        if (!is_absent(param, value)) {
            if (json_object_set_new(checked, param->name, check_value(param, value, err)) < 0)
                return NULL;
        } else if (param->required) {
            error_set(err, EINVAL, "%s is required. %s", param->name, param->help);
            return NULL;
        } else if (param->initial) {
            json_put(checked, param->name, json_loads(param->initial, JSON_DECODE_ANY, NULL));
        }
    }
    return take(checked);
}

json_t *arguments_dialect_check(const struct param *params, const json_t *given, struct error *err)
{
    scoped_json *object = given ? unwrap(given) : json_null(), *known = json_object();
    if (!json_is_object(object))
        return arguments_check(params, object, err);
    for (const struct param *param = params; param->name; param++) {
        json_t *raw = json_object_get(object, param->name);
        scoped_json *value = raw && param->type == PARAM_INTEGER ? unwrap(raw) : NULL;
        if (json_is_number(value) && json_number_value(value) < param->min)
            return check_number(param, value, err);
        json_put(known, param->name, json_incref(raw));
    }
    return arguments_check(params, known, err);
}

const char *arg_text(const json_t *args, const char *name)
{
    return json_member_text(args, name);
}

struct bytes arg_bytes(const json_t *args, const char *name)
{
    const json_t *value = json_object_get(args, name);
    return (struct bytes){ value ? json_string_value(value) : "", json_string_length(value) };
}

double arg_number(const json_t *args, const char *name)
{
    return json_number_value(json_object_get(args, name));
}

uint64_t arg_count(const json_t *args, const char *name)
{
    return (uint64_t)arg_number(args, name);
}

bool arg_flag(const json_t *args, const char *name)
{
    return json_is_true(json_object_get(args, name));
}

bool arg_texts(const json_t *args, const char *name, struct strings *out)
{
    const json_t *list = json_object_get(args, name);
    for (size_t i = 0; i < json_array_size(list); i++)
        strings_add(out, json_string_value(json_array_get(list, i)));
    return list != NULL;
}

char *arg_path(const json_t *args, const char *name)
{
    return json_name_value(json_object_get(args, name));
}
