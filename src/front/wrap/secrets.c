#include "front/wrap/secrets.h"

#include <errno.h>

#include "store/ini_file.h"

#define SECRET_MIN 8 /* A shorter value turns up in text by chance. */

/* No failure quotes the line, since any part of it may be the secret. */
static int read_variable(void *variables, const char *section, const char *name, const char *value,
                         struct error *err)
{
    if (text_starts(name, "export ") || text_starts(name, "export\t"))
        name += strlen("export") + strspn(name + strlen("export"), " \t");
    if (*section || !wrap_is_variable_name(name, strlen(name)))
        return fail(err, EINVAL, "write NAME=VALUE, with letters, digits and _ in NAME");
    if (!*value)
        return fail(err, EINVAL,
                    "the value is empty; fill it in or remove the line, and put one that begins "
                    "with # or ; in quotes");
    if ((*value == '"' || *value == '\'') && !strchr(value + 1, *value))
        return fail(err, EINVAL, "the quote is not closed; a value must fit on one line");
    scoped_free char *assignment = xformat("%s=%s", name, value);
    strings_assign(variables, assignment);
    return 0;
}

int wrap_secrets_gather(const struct wrap_policy *policy, struct strings *variables,
                        struct error *err)
{
    for (size_t i = 0; i < policy->env_files.count; i++)
        if (ini_file_read(policy->env_files.items[i], read_variable, variables, err) < 0)
            return fail_context(err, "--env-file");
    for (size_t i = 0; i < policy->env.count; i++) {
        const char *item = policy->env.items[i];
        if (strchr(item, '=')) {
            strings_assign(variables, item);
            continue;
        }
        const char *given = strings_lookup(&policy->values, item);
        const char *value = given ? given : getenv(item);
        if (!given && (!value || !*value) && strings_lookup(variables, item))
            continue;
        if (!given && (!value || !*value))
            return fail(err, EINVAL,
                        "--env %.200s: it is %s in cubby's environment, so the server was not "
                        "started; set it in the client's configuration or in an --env-file",
                        item, value ? "empty" : "not set");
        scoped_free char *assignment = xformat("%s=%s", item, value);
        strings_assign(variables, assignment);
    }
    return 0;
}

/* NULL if it is none. */
static const char *secret_of(const struct wrap_policy *policy, const char *variable)
{
    const char *value = strchr(variable, '=') + 1;
    return strlen(value) >= SECRET_MIN && !strings_contain(&policy->env, variable) ? value : NULL;
}

bool wrap_secrets_within(const struct wrap_policy *policy, const struct strings *variables,
                         const char *text)
{
    for (size_t i = 0; i < variables->count; i++) {
        const char *secret = secret_of(policy, variables->items[i]);
        if (secret && strcasestr(text, secret)) /* Host names come back in lower case. */
            return true;
    }
    return false;
}

static void remove_secret(json_t *json, const char *secret)
{
    size_t i;
    const char *key;
    json_t *member;
    json_array_foreach (json, i, member)
        remove_secret(member, secret);
    json_object_foreach (json, key, member)
        remove_secret(member, secret);
    if (!json_is_string(json))
        return;
    scoped_buffer kept = { 0 };
    const char *at = json_string_value(json), *end = at + json_string_length(json);
    for (const char *found; (found = memmem(at, (size_t)(end - at), secret, strlen(secret)));
         at = found + strlen(secret)) {
        buffer_append(&kept, at, (size_t)(found - at));
        buffer_append_text(&kept, "[secret]");
    }
    if (!kept.length)
        return;
    buffer_append(&kept, at, (size_t)(end - at));
    json_string_setn(json, kept.data, kept.length);
}

void wrap_secrets_remove(const struct wrap_policy *policy, const struct strings *variables,
                         json_t *json)
{
    for (size_t i = 0; i < variables->count; i++) {
        const char *secret = secret_of(policy, variables->items[i]);
        if (secret)
            remove_secret(json, secret);
    }
}
