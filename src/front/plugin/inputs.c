/* A record's variables, arguments and headers: which have a value that may be written down. */
#include "front/plugin/plugin.h"

#include <ctype.h>

#define VALUE_MAX (64 * KIB)

static bool contains_any(const char *text, const char *const *parts)
{
    while (*parts && !strcasestr(text, *parts))
        parts++;
    return *parts;
}

/* Many records mark no secret, so the name counts too. */
static bool name_is_secret(const char *name)
{
    static const char *const parts[] = { "token",      "secret",        "passw",
                                         "credential", "authorization", "cookie",
                                         "apikey",     "mnemonic",      NULL };
    static const char *const endings[] = {
        "key", "_pat", "_pwd", "_pass", "-pass", "_dsn", "auth"
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strlen(name) >= strlen(endings[i]) &&
            strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]) == 0)
            return true;
    return contains_any(name, parts);
}

/* NAME=VALUE with such a name, or a URL with a log-in. */
static bool value_is_secret(const char *value)
{
    scoped_strings pieces = { 0 };
    const char *url = strstr(value, "://");
    strings_split(&pieces, value, " ?&;,");
    for (size_t i = 0; i < pieces.count; i++) {
        scoped_free char *name = xstrndup(pieces.items[i], strcspn(pieces.items[i], "=:"));
        if (pieces.items[i][strlen(name)] && name_is_secret(name))
            return true;
    }
    return (url && strcspn(url + 3, "@") < strcspn(url + 3, "/")) || strcasestr(value, "Bearer ");
}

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
