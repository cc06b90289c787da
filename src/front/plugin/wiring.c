/* From a record's packages and remotes to an entry of mcp.json. */
#include "front/plugin/plugin.h"

#include <errno.h>

#include "front/plugin/launcher.h"
#include "front/plugin/output.h"

static json_t *words_json(const struct strings *words)
{
    json_t *list = json_array();
    for (size_t i = 0; i < words->count; i++)
        json_array_append_new(list, json_text(words->items[i]));
    return list;
}

static const char *either(const json_t *object, const char *key, const char *older)
{
    return member_text(object, json_object_get(object, key) ? key : older);
}

static bool is_loopback(const char *url)
{
    const char *host = strstr(url, "://") + 3;
    scoped_free char *name =
        xstrndup(host, *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":/"));
    return text_index((const char *[]){ "localhost", "127.0.0.1", "[::1]", NULL }, name) >= 0;
}

static bool wire_url(struct wiring *wiring, const json_t *transport)
{
    const char *type = either(transport, "type", "transportType");
    const json_t *headers = json_object_get(transport, "headers");
    scoped_json *input =
        json_pack("{s:s, s:s, s:O*}", "name", "URL", "value", member_text(transport, "url"),
                  "variables", json_object_get(transport, "variables"));
    scoped_json *fixed = json_object();
    scoped_free char *url = input_resolve(wiring, input, "argument");
    scoped_free char *address = url ? xstrndup(url, strcspn(url, "?")) : NULL;
    type = text_equal(type, "streamable") ? "streamable-http" : type;
    if (!text_equal(type, "streamable-http") && !text_equal(type, "sse"))
        return refuse(wiring, "An address has the transport %c, which plugins do not have.", type);
    if (!url || !url_is_plain(address) || strpbrk(url, "# "))
        return refuse(wiring,
                      "An address is not a whole URL, or has a secret or a part to fill in. "
                      "A plugin can hold neither.");
    if (!text_starts(url, "https:") && !is_loopback(url))
        return refuse(wiring, "%c is not HTTPS, which plugins require.", url);
    for (size_t i = 0; i < json_array_size(headers); i++) {
        const char *name = member_text(json_array_get(headers, i), "name");
        scoped_free char *value = input_resolve(wiring, json_array_get(headers, i), "header");
        if (!is_made_of(name, LETTERS "-_") || (value && strpbrk(value, "\r\n")))
            return refuse(wiring, "A header for %c is not a valid one.", url);
        json_put(fixed, name, value ? json_string(value) : NULL);
    }
    if (is_loopback(url))
        markdown_note(&wiring->notes, "The address is on your own machine. A person must start the "
                                      "server there; the plugin does not.");
    markdown_note(&wiring->notes, "An address pins no version: whoever runs it can change it.");
    wiring->remote = true;
    wiring->entry = json_pack("{s:s, s:s, s:O*}", "type", type, "url", url, "headers",
                              json_object_size(fixed) ? fixed : NULL);
    return true;
}

/* A named argument that says nothing of a value is a flag. */
static bool is_flag(const json_t *argument)
{
    static const char *const signs[] = { "value",   "default",   "valueHint", "placeholder",
                                         "choices", "variables", "isSecret",  "format" };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (json_object_get(argument, signs[i]) &&
            !json_is_false(json_object_get(argument, signs[i])))
            return false;
    return !json_object_get(argument, "description");
}

/* An engine's NAME=VALUE is a variable, and goes by its name alone if its value is withheld. */
static char *resolve_assignment(struct wiring *wiring, const json_t *argument, const char *text)
{
    scoped_free char *name = xstrndup(text, strcspn(text, "="));
    scoped_json *variable = json_deep_copy(argument);
    json_put(variable, "name", json_string(name));
    json_put(variable, "value", json_string(text + strlen(name) + 1));
    scoped_free char *value = input_resolve(wiring, variable, "variable");
    return value ? xformat("%s=%s", name, value) : take(name);
}

static char *resolve_argument(struct wiring *wiring, const json_t *argument, const char *option)
{
    const char *text = either(argument, "value", "default");
    size_t length = strspn(text, LETTERS "_");
    return wiring->by_engine && text_index(WORDS("-e", "--env"), option) >= 0 && length &&
                   text[length] == '='
               ? resolve_assignment(wiring, argument, text)
               : input_resolve(wiring, argument, "argument");
}

static bool add_arguments(struct wiring *wiring, const json_t *list, bool for_launcher,
                          struct strings *words)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *argument = json_array_get(list, i);
        const char *name = member_text(argument, "name");
        bool named = text_equal(member_text(argument, "type"), "named");
        if (named && (!*name || name[strspn(name, LETTERS "-_.")] ||
                      text_equal(name, member_text(argument, "value"))))
            return refuse(wiring,
                          "A package's arguments are pieces of a sample command line, and do "
                          "not say which are the launcher's and which the server's.");
        const char *option = !for_launcher            ? ""
                             : named || !words->count ? name
                                                      : words->items[words->count - 1];
        scoped_free char *value =
            named && is_flag(argument) ? NULL : resolve_argument(wiring, argument, option);
        if (named && (value || is_flag(argument)))
            strings_add(words, name);
        if (value || (for_launcher && !named))
            strings_add(words, value ? value : WORD_WITHHELD);
    }
    return true;
}

static bool add_variables(struct wiring *wiring, const json_t *list, json_t *env)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = member_text(json_array_get(list, i), "name");
        if (!is_made_of(name, LETTERS "_-.") || text_equal(name, "PLUGIN_ROOT") ||
            text_equal(name, "PLUGIN_DATA"))
            return refuse(wiring, "A package has a variable with a name that a plugin cannot set.");
        scoped_free char *value = input_resolve(wiring, json_array_get(list, i), "variable");
        json_put(env, name, value ? json_string(value) : NULL);
        if (value)
            markdown_note(&wiring->steering, "%c", name);
    }
    return true;
}

static bool wire_program(struct wiring *wiring, const struct launcher *launcher,
                         const char *identifier)
{
    const json_t *package = wiring->source;
    const char *hint = member_text(package, "runtimeHint"),
               *home = member_text(package, "registryBaseUrl");
    scoped_strings options = { 0 }, arguments = { 0 }, words = { 0 };
    scoped_json *env = json_object();
    scoped_free char *bare_home =
        xstrndup(home, strlen(home) - (*home && home[strlen(home) - 1] == '/'));
    bool elsewhere = *home && text_index(launcher->homes, bare_home) < 0;
    const char *host = elsewhere && url_is_plain(home) ? strstr(bare_home, "//") + 2 : "";
    scoped_free char *whole = *host && !text_starts(identifier, host)
                                  ? xformat("%s/%s", host, identifier)
                                  : xstrdup(identifier);
    if (*hint && text_index(launcher->commands, hint) < 0)
        return refuse(wiring, "%c is to be run by %c, and the record does not say how.", identifier,
                      hint);
    if (elsewhere && (!launcher->engine || !*host))
        return refuse(wiring,
                      "%c is in a registry of its own, which would take a flag that the "
                      "record does not give.",
                      identifier);
    wiring->by_engine = launcher->engine;
    if (!add_arguments(wiring, json_object_get(package, "runtimeArguments"), true, &options) ||
        !launcher_words(wiring, launcher, whole, &options, &words, &arguments) ||
        !add_arguments(wiring, json_object_get(package, "packageArguments"), false, &arguments) ||
        !add_variables(wiring, json_object_get(package, "environmentVariables"), env))
        return false;
    if (arguments.count && text_equal(launcher->registry, "nuget"))
        strings_add(&words, "--");
    strings_extend(&words, &arguments);
    if (!*hint)
        markdown_note(&wiring->notes, "The record names no launcher. %c is the usual one for %c.",
                      launcher->commands[0], launcher->registry);
    wiring->entry = json_pack("{s:s, s:s, s:o, s:O*}", "type", "stdio", "command",
                              *hint ? hint : launcher->commands[0], "args", words_json(&words),
                              "env", json_object_size(env) ? env : NULL);
    return true;
}

static bool wire_package(struct wiring *wiring)
{
    const json_t *package = wiring->source, *transport = json_object_get(package, "transport");
    const char *registry = either(package, "registryType", "registryName");
    const char *identifier = either(package, "identifier", "name");
    const struct launcher *launcher = launcher_find(registry);
    if (transport && !text_equal(member_text(transport, "type"), "stdio"))
        return wire_url(wiring, transport);
    if (!launcher)
        return refuse(wiring, "A package's registry is %c, for which there is no command to run.",
                      registry);
    /* In npm, a slash with no scope would mean a repository on GitHub. */
    bool scoped_name = text_equal(registry, "npm") && *identifier == '@';
    if (!is_made_of(identifier + scoped_name, launcher->engine ? LETTERS "._-/:@"
                                              : scoped_name    ? LETTERS "._-/"
                                                               : LETTERS "._-"))
        return refuse(wiring, "A package's identifier is not a name that %c could have.", registry);
    return wire_program(wiring, launcher, identifier);
}

int wiring_choose(struct wiring *wiring, const struct listing *listing, size_t choice,
                  struct error *err)
{
    const json_t *packages = json_object_get(listing->server, "packages");
    const json_t *remotes = json_object_get(listing->server, "remotes");
    size_t first_remote = json_array_size(packages),
           count = first_remote + json_array_size(remotes);
    wiring->inputs = json_array();
    if (choice > count)
        return fail(err, EINVAL, "--use is %zu, but the record has %zu packages and remotes",
                    choice, count);
    if (!count)
        markdown_note(&wiring->refused, "The record lists no package and no address.");
    for (size_t i = choice ? choice - 1 : 0; i < (choice ? choice : count); i++) {
        wiring->source = i < first_remote ? json_array_get(packages, i)
                                          : json_array_get(remotes, i - first_remote);
        if (i < first_remote ? wire_package(wiring) : wire_url(wiring, wiring->source))
            break;
        json_array_clear(wiring->inputs);
        strings_fini(&wiring->steering);
        strings_fini(&wiring->notes);
        wiring->by_engine = wiring->pinned = false;
    }
    if (wiring->entry && count > 1)
        markdown_note(&wiring->notes,
                      "The record has other packages or addresses, which are not wired.");
    return 0;
}

/* The record's variables go to the server alone: one such as LD_PRELOAD must not reach cubby. */
int wiring_wrap_arguments(const struct plugin *plugin, struct strings *words, struct error *err)
{
    const struct wiring *wiring = &plugin->wiring;
    const json_t *args = json_object_get(wiring->entry, "args");
    const char *name;
    json_t *value;
    if (!wiring->entry || wiring->remote || wiring->by_engine)
        return fail(err, EINVAL, "cubby wrap runs programs, and this record %s",
                    !wiring->entry   ? "cannot be wired"
                    : wiring->remote ? "is wired to an address"
                                     : "is wired to a container engine");
    strings_extend(words, &plugin->grants);
    json_object_foreach (json_object_get(wiring->entry, "env"), name, value)
        strings_adopt(words, xformat("--env=%s=%s", name, json_string_value(value)));
    strings_add(words, "--");
    strings_add(words, member_text(wiring->entry, "command"));
    for (size_t i = 0; i < json_array_size(args); i++)
        strings_add(words, json_string_value(json_array_get(args, i)));
    return 0;
}

int wiring_confine(struct plugin *plugin, struct error *err)
{
    struct wiring *wiring = &plugin->wiring;
    scoped_strings words = { 0 };
    strings_add(&words, "wrap");
    if (wiring_wrap_arguments(plugin, &words, err) < 0)
        return error_result(err);
    json_decref(wiring->entry);
    wiring->entry = json_pack("{s:s, s:s, s:o}", "type", "stdio", "command", "cubby", "args",
                              words_json(&words));
    wiring->confined = true;
    return 0;
}
