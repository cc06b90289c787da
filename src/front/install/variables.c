#include "front/install/variables.h"

#include <unistd.h>

#include "backend/backend.h"
#include "base/program.h"
#include "front/install/secrets.h"
#include "policy/inspection.h"

/* These say where things are. Any other that a backend reads may hold a credential. */
static const char places[] =
    "XDG_CONFIG_HOME XDG_STATE_HOME XDG_DATA_HOME XDG_CACHE_HOME SSL_CERT_FILE SSL_CERT_DIR "
    "DOCKER_CONFIG GIT_CONFIG_GLOBAL http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY "
    "NO_PROXY";
static const char engine_places[] =
    "XDG_RUNTIME_DIR DOCKER_HOST DOCKER_CONTEXT DOCKER_TLS_VERIFY DOCKER_CERT_PATH "
    "CONTAINER_HOST CONTAINER_CONNECTION CONTAINERS_CONF KUBECONFIG";

static bool is_a_setting(const struct settings *settings, const char *name)
{
    for (size_t row = 0; setting_at(row); row++)
        if (settings->sources[row] && text_equal(settings->sources[row], name))
            return !text_starts(name, "CUBBY_HTTP_");
    return false;
}

static bool has_password(const char *value)
{
    return strchr(value, '@') && *value != '/' && !text_starts(value, "ssh://");
}

int entry_variables_find(struct entry_variables *variables, const struct settings *settings,
                         const char *profile_variables, struct error *err)
{
    const struct backend *backend = backend_find(settings->backend, err);
    if (!backend)
        return error_result(err);
    variables->values = json_object();
    for (size_t i = 0; i < settings->env.count; i++) {
        const char *item = settings->env.items[i];
        if (!strchr(item, '='))
            strings_add_once(&variables->needed, item);
        else if (text_equal(settings_source(settings, "env"), "--env") && value_is_secret(item))
            return fail(err, EINVAL,
                        "--env would write what looks like a secret into the client's file; set "
                        "%.*s in the client's environment, and give --env only its name",
                        (int)strcspn(item, "="), item);
    }
    for (size_t i = 0; i < settings->secrets.count; i++) {
        scoped_free char *name = secret_name(settings->secrets.items[i]);
        strings_add_once(&variables->needed, name);
    }
    for (char **item = environ; *item; item++) {
        scoped_free char *name = xstrndup(*item, strcspn(*item, "="));
        const char *value = getenv(name);
        bool foreign = profile_variables && variable_is_listed(profile_variables, *item);
        bool setting = foreign || is_a_setting(settings, name);
        bool place = variable_is_listed(places, *item) ||
                     (backend->variables && variable_is_listed(engine_places, *item));
        if (!value || strings_contain(&variables->needed, name))
            continue;
        if (setting && (text_equal(name, "CUBBY_ENV") || value_is_secret(value) ||
                        (foreign && (strstr(name, "TOKEN") || strstr(name, "PASSWORD") ||
                                     has_password(value)))))
            strings_add_once(&variables->needed, name);
        else if (setting || (place && !has_password(value)))
            json_put(variables->values, name, json_text(value));
        else if (place || (backend->variables && variable_is_listed(backend->variables, *item)))
            strings_add_once(&variables->secret, name);
    }
    strings_extend(&variables->secret, &variables->needed);
    strings_sort(&variables->secret);
    return 0;
}

void entry_variables_fini(struct entry_variables *variables)
{
    json_decref(variables->values);
    strings_fini(&variables->secret);
    strings_fini(&variables->needed);
}
