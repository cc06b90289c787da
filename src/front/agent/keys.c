#include "front/agent/keys.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/program.h"
#include "policy/inspection.h"
#include "store/audit.h"
#include "store/json.h"
#include "store/settings_network.h"
#include "store/text_file.h"

#define LOGIN_FILE_MAX (256 * MIB)

static const json_t *member_at(const json_t *json, const char *path)
{
    scoped_strings steps = { 0 };
    strings_split(&steps, path, ".");
    for (size_t i = 0; i < steps.count; i++)
        json = json_object_get(json, steps.items[i]);
    return json;
}

/* In milliseconds, or 0 unless it is a JSON Web Token that says. */
static uint64_t expiry_within(const char *token)
{
    const char *claims = strchr(token, '.');
    scoped_buffer text = { 0 };
    if (!claims || !base64_decode(&text, claims + 1, strcspn(claims + 1, ".")))
        return 0;
    scoped_json *json = json_loads(buffer_text(&text), 0, NULL);
    return (uint64_t)json_integer_value(json_object_get(json, "exp")) * SECOND_MS;
}

/* Adds VARIABLE=VALUE if the file has it. A refresh token is never read, since using it would log
 * the user out. */
static int read_login(const struct agent *agent, const char *line, struct strings *found,
                      struct error *err)
{
    scoped_strings words = { 0 };
    scoped_buffer text = { 0 };
    strings_split(&words, line, " \t");
    scoped_free char *path = agent_host_path(agent, words.items[1]);
    if (text_file_read(path, LOGIN_FILE_MAX, &text, err) < 0)
        return err->reason == REASON_NO_DOCUMENT ? 0 : error_result(err);
    scoped_json *json = json_loads(buffer_text(&text), 0, NULL);
    const char *value = json_string_value(member_at(json, words.items[2]));
    if (!value || !*value)
        return 0;
    uint64_t until_ms = words.count > 3
                            ? (uint64_t)json_number_value(member_at(json, words.items[3]))
                            : expiry_within(value);
    if (until_ms && until_ms < clock_wall_ms())
        return fail(err, EINVAL, "the log-in in %.500s has expired; %s", path,
                    agent->advice ? agent->advice : "renew it");
    strings_adopt(found, xformat("%s=%s", words.items[0], value));
    return 0;
}

static bool has_key(const struct agent *agent, const struct settings *settings)
{
    bool found = !agent->secrets.count;
    for (size_t i = 0; i < agent->secrets.count; i++) {
        scoped_free char *name = secret_name(agent->secrets.items[i]);
        found |= variable_text(name) || strings_lookup(&settings->env, name);
    }
    return found;
}

static int use_logins(const struct agent *agent, struct strings *env, struct error *err)
{
    scoped_strings found = { 0 };
    for (size_t i = 0; i < agent->logins.count; i++)
        if (read_login(agent, agent->logins.items[i], &found, err) < 0)
            return error_result(err);
    for (size_t i = 0; i < found.count; i++) {
        scoped_free char *name = xstrndup(found.items[i], strcspn(found.items[i], "="));
        setenv(name, strings_lookup(&found, name), true);
    }
    for (size_t i = 0; i < agent->login_details.count; i++)
        if (read_login(agent, agent->login_details.items[i], env, err) < 0)
            return error_result(err);
    return 0;
}

/* Where a variable sends the agent to another server than `usual`, that one gets the key. */
static int follow_base_url(const char *line, const char *name, struct settings *settings,
                           char **binding, struct error *err)
{
    scoped_strings words = { 0 };
    struct endpoint server;
    strings_split(&words, line, " \t");
    const char *variable = words.items[0], *url = getenv(variable);
    if (!url || !*url || !text_equal(strchr(*binding, '@') + 1, words.items[1]))
        return 0;
    const char *host = text_starts(url, "https://") ? url + strlen("https://") : "";
    if (!endpoint_parse((struct bytes){ host, strcspn(host, "/") }, 443, &server))
        return fail(err, EINVAL,
                    "%s is no https:// URL, so %s cannot be kept from the sandbox; to pass it as "
                    "it is, give --env %s, and --allow-private HOST:PORT for a local server",
                    variable, name, name);
    scoped_free char *port = xformat("%u", server.port);
    if (policy_is_public(&server.host))
        strings_add_once(&settings->web_ports, port);
    free(*binding);
    *binding = xformat("%s@%s", name, endpoint_text(&server, 0).text);
    return 0;
}

static bool is_bound(const struct strings *secrets, const char *name)
{
    scoped_free char *start = xformat("%s@", name);
    for (size_t i = 0; i < secrets->count; i++)
        if (text_starts(secrets->items[i], start))
            return true;
    return false;
}

/* A key for which the user has `chosen` hosts goes to those alone. */
static int bind_secret(const struct agent *agent, const char *usual, const struct strings *chosen,
                       struct settings *settings, struct error *err)
{
    scoped_free char *name = secret_name(usual), *binding = xstrdup(usual);
    scoped_strings hosts = { 0 };
    bool passed = strings_contain(&settings->env, name) || strings_lookup(&settings->env, name);
    if ((!variable_text(name) && !passed) || is_bound(chosen, name))
        return 0;
    for (size_t i = 0; i < agent->base_urls.count; i++)
        if (follow_base_url(agent->base_urls.items[i], name, settings, &binding, err) < 0 &&
            !passed)
            return error_result(err);
    policy_add_bound_hosts(&(struct network_policy){ .secrets = { &binding, 1 } }, &hosts);
    if (!passed) {
        strings_add_once(&settings->secrets, binding);
        program_withhold(name);
        audit_hide(getenv(name));
    }
    return settings_add_hosts(&settings->allow_hosts, &hosts, err);
}

int keys_grant(const struct agent *agent, struct settings *settings, struct strings *env,
               struct error *err)
{
    if (!has_key(agent, settings) && use_logins(agent, env, err) < 0)
        return error_result(err);
    /* With a --secret of their own, the user has a provider that the row does not know. */
    if (!has_key(agent, settings) && !settings->secrets.count) {
        scoped_free char *name = secret_name(agent->secrets.items[0]);
        return fail(err, EINVAL, "%s has no key or log-in here; export %s%s%s", agent->name, name,
                    agent->advice ? ". Otherwise, " : "", agent->advice ? agent->advice : "");
    }
    scoped_strings chosen = { 0 };
    strings_extend(&chosen, &settings->secrets);
    for (size_t i = 0; i < agent->secrets.count; i++)
        if (bind_secret(agent, agent->secrets.items[i], &chosen, settings, err) < 0)
            return error_result(err);
    for (size_t i = 0; i < agent->base_urls.count; i++) {
        scoped_free char *name =
            xstrndup(agent->base_urls.items[i], strcspn(agent->base_urls.items[i], " \t"));
        if (variable_text(name))
            strings_adopt(env, xformat("%s=%s", name, getenv(name)));
    }
    return settings_add_hosts(&settings->allow_hosts, &agent->hosts, err);
}
