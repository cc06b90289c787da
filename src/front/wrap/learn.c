#include "front/wrap/learn.h"

#include <fnmatch.h>

#include "front/wrap/paths.h"
#include "front/wrap/secrets.h"
#include "storage/project/credentials.h"

/* A server that asks for a credential, or one of these, has not thereby earned it. */
static const char *const sensitive[] = {
    "*/.docker", "*/.npmrc",     "*/.env*",  "*/.mozilla",    "*/keyrings", "*/.*_history",
    "*.pem",     "/etc/shadow*", "/etc/ssh", "/etc/sudoers*", NULL,
};

static bool is_sensitive(const char *path)
{
    for (const char *const *pattern = sensitive; *pattern; pattern++)
        if (fnmatch(*pattern, path, FNM_LEADING_DIR) == 0)
            return true;
    return credential_holds(path);
}

/* NULL if nothing speaks against it. */
static const char *objection(const struct wrap_server *server, const char *key, const char *value)
{
    bool writes = text_equal(key, "write");
    if (text_equal(key, "allow-private"))
        return "it is a private service";
    if (!writes && !text_equal(key, "read"))
        return NULL;
    const char *in_home = path_beneath(value, server->user_home);
    if (path_beneath(server->user_home, value) || (in_home && text_equal(in_home, ".config")))
        return "it holds far more than one server needs";
    if (is_sensitive(value) || paths_holder(&server->hidden, value))
        return "it may hold keys or passwords";
    if (writes && (paths_is_system(value) || path_beneath(value, "/etc") ||
                   (in_home && *in_home == '.') || paths_holder(&server->program.read, value)))
        return "programs or their settings are kept there";
    return NULL;
}

/* `wanted` has a list of values for each key. */
static bool is_covered(const struct wrap_server *server, const json_t *wanted, const char *key,
                       const char *value)
{
    static const char *const wider_keys[] = { "write", "read" };
    size_t count = text_equal(key, "read") ? 2 : text_equal(key, "write") ? 1 : 0;
    for (size_t i = 0; i < count; i++) {
        scoped_strings others = { 0 };
        json_names_value(json_object_get(wanted, wider_keys[i]), &others);
        for (size_t j = 0; j < others.count; j++) {
            const char *rest = path_beneath(value, others.items[j]);
            if (rest && (*rest || !text_equal(key, wider_keys[i])) &&
                !objection(server, wider_keys[i], others.items[j]))
                return true;
        }
    }
    return false;
}

static json_t *gather(const json_t *denials)
{
    size_t i;
    const char *key;
    json_t *denial, *value, *wanted = json_object();
    json_array_foreach (denials, i, denial)
        json_object_foreach (json_object_get(denial, "grant"), key, value) {
            if (!json_object_get(wanted, key))
                json_put(wanted, key, json_array());
            json_array_append(json_object_get(wanted, key), value);
        }
    return wanted;
}

static void propose(const struct wrap_server *server, const char *key, const char *value,
                    struct buffer *out)
{
    scoped_free char *line = wrap_policy_line(key, value);
    const char *against = objection(server, key, value);
    if (wrap_secrets_within(server->policy, &server->secrets, value))
        buffer_printf(out, "# A value for %s is left out, since it holds a variable's value.\n",
                      key);
    else if (line && against)
        buffer_printf(out, "# Tried, but left out, since %s:\n# %s\n", against, line);
    else
        wrap_policy_print_line(key, value, out);
}

void learn_propose(const struct wrap_server *server, struct buffer *out)
{
    const char *key;
    json_t *list;
    scoped_json *wanted = gather(server->denials);
    buffer_append_text(out, LEARN_PROPOSAL_MARK
                       " `cubby wrap --learn`. Nothing is granted until you pass "
                       "it with --policy.\n");
    wrap_policy_print(server->policy, out);
    buffer_append_text(
        out, json_object_size(wanted)
                 ? "\n# The server also tried these. Keep only what it has a reason to reach.\n"
                 : "\n# The server tried nothing more that could be granted.\n");
    json_object_foreach (wanted, key, list) {
        scoped_strings values = { 0 };
        json_names_value(list, &values);
        strings_sort(&values);
        for (size_t i = 0; i < values.count; i++)
            if ((!i || !text_equal(values.items[i], values.items[i - 1])) &&
                !is_covered(server, wanted, key, values.items[i]))
                propose(server, key, values.items[i], out);
    }
}
