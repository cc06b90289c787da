#include "front/wrap/policy.h"

#include <ctype.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/utf8.h"
#include "policy/host.h"
#include "store/settings.h"
#include "store/settings_network.h"
#include "store/settings_path.h"
#include "store/text_file.h"

#define LIST_MAX 200
#define NAME_LENGTH_MAX 63

static int check_name(const char *name, struct error *err)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789-";
    if (strlen(name) > NAME_LENGTH_MAX || name[strspn(name, allowed)])
        return fail(err, EINVAL, "'%.80s' is not a name; use 1 to %d of a-z, 0-9 and -", name,
                    NAME_LENGTH_MAX);
    return 0;
}

static int check_grant(const char *path, struct error *err)
{
    struct stat found;
    if (stat(path, &found) < 0)
        return fail(err, EINVAL, "cannot use '%.600s': %s%s", path, strerror(errno),
                    strpbrk(path, ",:*") ? "; give one path at a time, with no pattern" : "");
    if (!S_ISDIR(found.st_mode) && !S_ISREG(found.st_mode))
        return fail(err, EINVAL, "'%.600s' is neither a folder nor a regular file", path);
    return 0;
}

bool wrap_is_variable_name(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!isalpha((unsigned char)name[i]) && name[i] != '_' &&
            !(i && isdigit((unsigned char)name[i])))
            return false;
    return length;
}

/* Does not quote it, since it may be a secret in the wrong place. */
static int check_variable(const char *value, struct error *err)
{
    if (!wrap_is_variable_name(value, strcspn(value, "=")))
        return fail(err, EINVAL, "give one variable's name, of letters, digits and _");
    return 0;
}

int wrap_policy_parse_call(const char *call, char **tool, json_t **arguments, struct error *err)
{
    json_error_t problem = { 0 };
    size_t length = strcspn(call, " \t{");
    const char *rest = call + length + strspn(call + length, " \t");
    scoped_json *parsed = *rest ? json_loads(rest, 0, &problem) : json_object();
    if (!length || !json_is_object(parsed))
        return fail(err, EINVAL,
                    "give a tool's name and then its arguments as a JSON object, as in "
                    "'echo {\"message\": \"hi\"}'%s%s",
                    *problem.text ? ": " : "", problem.text);
    *tool = xstrndup(call, length);
    *arguments = take(parsed);
    return 0;
}

static int check_call(const char *call, struct error *err)
{
    scoped_free char *tool = NULL;
    scoped_json *arguments = NULL;
    return wrap_policy_parse_call(call, &tool, &arguments, err);
}

char *wrap_policy_parse_registry(const char *url, struct error *err)
{
    struct endpoint endpoint;
    bool tls = text_starts(url, "https://");
    const char *host = tls || text_starts(url, "http://") ? strchr(url, '/') + 2 : "";
    if (endpoint_parse((struct bytes){ host, strcspn(host, "/") }, tls ? 443 : 80, &endpoint))
        return xstrdup(endpoint_text(&endpoint, 0).text);
    error_set(err, EINVAL, "give an http:// or https:// URL with no user or password in it");
    return NULL;
}

static int check_registry(const char *url, struct error *err)
{
    scoped_free char *service = wrap_policy_parse_registry(url, err);
    return service ? 0 : error_result(err);
}

#define AT(member) offsetof(struct wrap_policy, member)

#define LINES .separators = "\n"
#define SEVERAL .separators = ", \t" /* To a line. */

static const struct setting keys[] = {
    { "name", SETTING_TEXT, AT(name), .check = check_name },
    { "read", SETTING_PATH, AT(read), LINES, .check = check_grant },
    { "watch", SETTING_PATH, AT(watch), LINES, .check = check_grant },
    { "write", SETTING_PATH, AT(write), LINES, .check = check_grant },
    { "allow-host", SETTING_TEXT, AT(allow_hosts), SEVERAL, .check = settings_check_host },
    { "allow-private", SETTING_TEXT, AT(allow_private), SEVERAL, .check = settings_check_private },
    { "web-ports", SETTING_TEXT, AT(web_ports), SEVERAL, .check = settings_check_port },
    { "allow-request", SETTING_TEXT, AT(allow_requests), LINES, .check = settings_check_request },
    { "secret", SETTING_TEXT, AT(secrets), LINES, .check = settings_check_secret },
    { "publish", SETTING_TEXT, AT(publish), SEVERAL, .check = settings_check_port },
    { "env", SETTING_TEXT, AT(env), SEVERAL, .check = check_variable },
    { "env-file", SETTING_PATH, AT(env_files), LINES },
    { "unix-sockets", SETTING_SWITCH, AT(unix_sockets) },
    { "registry", SETTING_TEXT, AT(registry), .check = check_registry },
    { "install-host", SETTING_TEXT, AT(install_hosts), SEVERAL, .check = settings_check_host },
    { "call", SETTING_TEXT, AT(calls), LINES, .check = check_call },
    { "pin-tools", SETTING_SWITCH, AT(pin_tools) },
};

static void *slot_of(const struct wrap_policy *policy, const struct setting *key)
{
    return (char *)policy + key->offset;
}

void wrap_policy_fini(struct wrap_policy *policy)
{
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        setting_release(&keys[i], policy);
    strings_fini(&policy->values);
    strings_fini(&policy->flags);
    free(policy->file);
}

static const struct setting *find_key(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (setting_is_called(&keys[i], name + strspn(name, "-")))
            return &keys[i];
    return NULL;
}

bool wrap_policy_has_key(const char *name)
{
    return find_key(name) != NULL;
}

static void note_flag(struct wrap_policy *policy, const struct setting *key, const char *value)
{
    strings_adopt(&policy->flags, xformat("--%s", key->name));
    words_add(&policy->flags, WORDS(value));
}

/* A list keeps each item once, and a variable's value from a flag is kept apart. */
static int store(struct wrap_policy *policy, const struct setting *key, const char *text,
                 enum setting_origin origin, struct error *err)
{
    scoped_strings items = { 0 };
    struct setting row = *key;
    if (!*text)
        return fail(err, EINVAL, "the value is empty");
    row.offset = 0;
    if (key->offset == AT(env) && strchr(text, '='))
        row.separators = "\n";
    if (setting_store(&row, row.separators ? &items : slot_of(policy, key), text, origin, err) < 0)
        return error_result(err);
    if (origin == FROM_FLAG && !row.separators)
        note_flag(policy, key, key->type == SETTING_SWITCH ? NULL : text);
    for (size_t i = 0; i < items.count; i++) {
        char *item = items.items[i];
        struct strings *list = slot_of(policy, key);
        if (key->offset == AT(env) && origin == FROM_FLAG && strchr(item, '=')) {
            strings_assign(&policy->values, item);
            item[strcspn(item, "=")] = '\0';
        }
        if (origin == FROM_FLAG)
            note_flag(policy, key, item);
        if (list->count == LIST_MAX)
            return fail(err, EINVAL, "there are more than %d of them", LIST_MAX);
        if (!strings_contain(list, item))
            strings_add(list, item);
    }
    return 0;
}

int wrap_policy_set_flag(struct wrap_policy *policy, const char *name, const char *value,
                         struct error *err)
{
    const struct setting *key = find_key(name);
    if (store(policy, key, key->type == SETTING_SWITCH ? "on" : value, FROM_FLAG, err) < 0)
        return fail_context(err, "--%s", key->name);
    return 0;
}

/* The file */

struct reading {
    struct wrap_policy *policy;
    bool has_version, seen[COUNT_OF(keys)];
};

static int read_version(void *user, const char *section, const char *name, const char *value,
                        struct error *err)
{
    (void)section;
    if (strcasecmp(name, "version") != 0)
        return 0;
    char *end;
    unsigned long version = isdigit((unsigned char)*value) ? strtoul(value, &end, 10) : 0;
    if (!version || (*end && !text_equal(end, ".0")))
        return fail(err, EINVAL, "'%.80s' is not a version; write version = %d", value,
                    WRAP_POLICY_VERSION);
    if (version > WRAP_POLICY_VERSION)
        return fail(err, ENOTSUP,
                    "this policy has version %lu, and this cubby reads %d; upgrade it", version,
                    WRAP_POLICY_VERSION);
    ((struct reading *)user)->has_version = true;
    return 0;
}

static int refuse_key(const char *name, struct error *err)
{
    error_set(err, EINVAL, "a policy has no key '%.100s'; it has version", name);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        error_append(err, ", %s", keys[i].name);
    return error_result(err);
}

static int read_key(void *user, const char *section, const char *name, const char *value,
                    struct error *err)
{
    struct reading *reading = user;
    const struct setting *key = find_key(name);
    if (*section && strcasecmp(section, "policy") != 0 && strcasecmp(section, "wrap") != 0)
        return fail(err, EINVAL, "keys go under [policy] or under no heading, not [%.100s]",
                    section);
    if (strcasecmp(name, "version") == 0)
        return 0;
    if (!key)
        return refuse_key(name, err);
    if (!key->separators && reading->seen[key - keys])
        return fail(err, EINVAL, "%s is given twice; keep one", key->name);
    reading->seen[key - keys] = true;
    return store(reading->policy, key, value, FROM_FILE, err) < 0
               ? fail_context(err, "%s", key->name)
               : 0;
}

int wrap_policy_load(struct wrap_policy *policy, const char *path, struct error *err)
{
    struct reading reading = { policy };
    struct stat found;
    if (!(policy->file = settings_parse_path(path, false, err)))
        return error_result(err);
    /* A pipe would be empty the second time, and pin-tools would go unheeded. */
    if (stat(policy->file, &found) == 0 && !S_ISREG(found.st_mode))
        return fail(err, EINVAL, "the policy %.600s is not a regular file", policy->file);
    /* The version first, since a newer one explains any key that is unknown. */
    if (ini_file_read(policy->file, read_version, &reading, err) < 0)
        return error_result(err);
    if (!reading.has_version)
        return fail(err, EINVAL, "%.600s has no version; begin it with version = %d", policy->file,
                    WRAP_POLICY_VERSION);
    strings_add(&policy->flags, "--policy");
    strings_add(&policy->flags, policy->file);
    return ini_file_read(policy->file, read_key, &reading, err);
}

char *wrap_policy_line(const char *key, const char *value)
{
    scoped_free char *printable = utf8_printable(value);
    size_t length = strlen(value);
    if (!length || !text_equal(printable, value))
        return NULL;
    bool ends_plainly = !strchr(" \xa0", value[length - 1]) && !strchr(" \"'#;", *value);
    if (ends_plainly && !strstr(value, " #") && !strstr(value, " ;"))
        return xformat("%s = %s", key, value);
    char quote = strchr(value, '"') ? '\'' : '"';
    return strchr(value, quote) ? NULL : xformat("%s = %c%s%c", key, quote, value, quote);
}

void wrap_policy_print_line(const char *key, const char *value, struct buffer *out)
{
    scoped_free char *line = wrap_policy_line(key, value), *printable = utf8_printable(value);
    if (line)
        buffer_printf(out, "%s\n", line);
    else
        buffer_printf(out, "# This can only be given as a flag: --%s %s\n", key, printable);
}

void wrap_policy_print(const struct wrap_policy *policy, struct buffer *out)
{
    buffer_printf(out, "version = %d\n", WRAP_POLICY_VERSION);
    for (const struct setting *key = keys; key < keys + COUNT_OF(keys); key++) {
        const void *slot = slot_of(policy, key);
        const struct strings *list = slot;
        if (key->type == SETTING_TEXT && !key->separators && *(char *const *)slot)
            wrap_policy_print_line(key->name, *(char *const *)slot, out);
        if (key->type == SETTING_SWITCH && *(const bool *)slot)
            wrap_policy_print_line(key->name, "on", out);
        for (size_t i = 0; key->separators && i < list->count; i++)
            wrap_policy_print_line(key->name, list->items[i], out);
    }
}
