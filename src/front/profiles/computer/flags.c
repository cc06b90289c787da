/* The other server's flags. Those that cubby has under the same name and meaning are left to it. */
#include "front/profiles/computer/computer.h"

#include "base/program.h"
#include "base/random.h"
#include "base/units.h"
#include "front/profiles/profile.h"

#define OUTPUT_LIMIT_MAX (16 * MIB)

struct computer_settings computer_settings = { .output_limit = 2 * MIB };

enum flag_kind { FLAG_TEXT, FLAG_WHOLE, FLAG_BARE };

struct flag {
    const char *name;
    enum flag_kind kind;
    const char *setting; /* What it is to cubby, if it needs no more than `unit` after it. */
    const char *unit;
    const char *choices; /* Between spaces. */
    bool for_fly;        /* It has no effect on another backend. */
};

/* clang-format off */
static const struct flag flags[] = {
    { "--backend" },
    { "--transport", .choices = "stdio http" },
    { "--timeout", FLAG_WHOLE, "default-timeout", "s" },
    { "--output-limit", FLAG_WHOLE },
    { "--shell" },
    { "--network", FLAG_BARE },
    { "--no-network", FLAG_BARE },
    { "--host" },
    { "--port", FLAG_WHOLE },
    { "--session-timeout", FLAG_WHOLE },
    { "--auth-token" },
    { "--allow-unauthenticated-http", FLAG_BARE },
    { "--tool-instruction-override" },
    { "--extended-tool-instruction" },
    { "--engine", .choices = "docker podman" },
    { "--docker-host" },
    { "--docker-run-flag" },
    { "--cpu", FLAG_TEXT, "cpus" },
    { "--memory", FLAG_TEXT, "memory" },
    { "--fly-cli", FLAG_TEXT, "fly-program", .for_fly = true },
    { "--fly-token" },
    { "--fly-image", FLAG_TEXT, "image", .for_fly = true },
    { "--fly-cpus", FLAG_WHOLE, "cpus", .for_fly = true },
    { "--fly-memory", FLAG_WHOLE, "memory", "m", .for_fly = true },
    { "--fly-rootfs-size", FLAG_WHOLE, "fly-root-disk", "g", .for_fly = true },
};
/* clang-format on */

/* The flags that were taken, in order, as --NAME=VALUE. */
static struct strings given;

static const char *value_of(const char *name)
{
    const char *value = NULL;
    for (size_t i = 0; i < given.count; i++)
        if (text_starts(given.items[i], name) && given.items[i][strlen(name)] == '=')
            value = given.items[i] + strlen(name) + 1;
    return value;
}

static int refuse_backend(const char *name, struct error *err)
{
    return fail(err, EINVAL,
                "%s is for the Modal, E2B or WASM backends, which cubby does not have. Drop it for "
                "cubby's own sandboxes, or use --backend docker or fly",
                name);
}

static bool is_for_missing_backend(const char *name)
{
    return text_starts(name, "--modal-") || text_starts(name, "--e2b-") ||
           text_starts(name, "--wasm-") ||
           text_index((const char *const[]){ "--gpu", "--region", "--sandbox-timeout", NULL },
                      name) >= 0;
}

static int check_syntax(const struct flag *flag, const char *value, struct error *err)
{
    scoped_strings choices = { 0 };
    strings_split(&choices, flag->choices ? flag->choices : "", " ");
    if (!value)
        return fail(err, EINVAL, "%s needs a value", flag->name);
    const char *digits = value + (*value == '-');
    if (flag->kind == FLAG_WHOLE && (!*digits || digits[strspn(digits, "0123456789")]))
        return fail(err, EINVAL, "%s is '%.80s'; give a whole number", flag->name, value);
    if (flag->kind == FLAG_BARE && *value)
        return fail(err, EINVAL, "%s takes no value", flag->name);
    if (choices.count && !strings_contain(&choices, value))
        return fail(err, EINVAL, "%s is '%.80s'; give one of: %s", flag->name, value,
                    flag->choices);
    return 0;
}

/* Returns how many words it took. */
static int take_flag(const char *word, const char *next, struct error *err)
{
    const char *equals = strchr(word, '=');
    scoped_free char *name = xstrndup(word, strcspn(word, "="));
    if (is_for_missing_backend(name))
        return refuse_backend(name, err);
    /* With a mode after it, this one is cubby's. */
    if (text_equal(name, "--network") && (equals || (next && *next != '-')))
        return 0;
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!text_equal(flag->name, name))
            continue;
        const char *value = equals ? equals + 1 : flag->kind == FLAG_BARE ? "" : next;
        if (check_syntax(flag, value, err) < 0)
            return error_result(err);
        strings_adopt(&given, xformat("%s=%s", name, value));
        return equals || flag->kind == FLAG_BARE ? 1 : 2;
    }
    return 0;
}

int computer_take_flags(struct strings *args, struct error *err)
{
    scoped_strings all = *args;
    *args = (struct strings){ 0 };
    strings_fini(&given);
    for (size_t i = 0; i < all.count;) {
        int used = take_flag(all.items[i], all.items[i + 1], err);
        if (used < 0)
            return used;
        if (!used)
            strings_add(args, all.items[i]);
        i += (size_t)MAX(used, 1);
    }
    return 0;
}

static int translate_backend(struct settings *settings, struct error *err)
{
    static const char *const missing[] = { "modal", "e2b", "wasm", "go_busybox", NULL };
    const char *backend = value_of("--backend"), *engine = value_of("--engine");
    if (backend && text_index(missing, backend) >= 0) {
        scoped_free char *words = xformat("--backend %s", backend);
        return refuse_backend(words, err);
    }
    if (!backend && (engine || value_of("--docker-host") || value_of("--docker-run-flag")))
        backend = "docker";
    if (backend && engine && text_equal(backend, "docker"))
        backend = engine;
    if (backend && !backend_find(backend, err))
        return error_result(err);
    if (backend && value_of("--docker-host"))
        setenv(text_equal(backend, "podman") ? "CONTAINER_HOST" : "DOCKER_HOST",
               value_of("--docker-host"), true);
    return variable_assign(settings, "backend", backend, "--backend", err);
}

static int translate_plain(struct settings *settings, bool for_fly, struct error *err)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!flag->setting || flag->for_fly != for_fly || !value_of(flag->name))
            continue;
        scoped_free char *value =
            xformat("%s%s", value_of(flag->name), flag->unit ? flag->unit : "");
        if (variable_assign(settings, flag->setting, value, flag->name, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* The engine's flags may come as --NAME=VALUE, as "--NAME VALUE", or as two in a row. */
static int translate_run_flags(struct settings *settings, struct error *err)
{
    static const char prefix[] = "--docker-run-flag=";
    scoped_strings words = { 0 };
    for (size_t i = 0; i < given.count; i++) {
        if (!text_starts(given.items[i], prefix))
            continue;
        char *word = xstrdup(given.items[i] + strlen(prefix));
        char *last = words.count ? words.items[words.count - 1] : NULL;
        if (*word != '-' && last && !strchr(last, '=')) {
            words.items[words.count - 1] = xformat("%s=%s", last, word);
            free(last);
            free(word);
            continue;
        }
        if (word[strcspn(word, " =")] == ' ')
            word[strcspn(word, " =")] = '=';
        strings_adopt(&words, word);
    }
    for (size_t i = 0; i < words.count; i++)
        if (variable_assign(settings, "container-flag", words.items[i], "--docker-run-flag", err) <
            0)
            return error_result(err);
    return 0;
}

static int translate_network(struct settings *settings, struct error *err)
{
    bool off = false;
    for (size_t i = 0; i < given.count; i++)
        off = text_equal(given.items[i], "--no-network=") ||
              (off && !text_equal(given.items[i], "--network="));
    return variable_assign(settings, "network", off ? "none" : NULL, "--no-network", err);
}

static int refuse_http_flags(struct error *err)
{
    static const char *const usual[][2] = { { "--host", "127.0.0.1" },
                                            { "--port", "8435" },
                                            { "--session-timeout", "300" } };
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (value_of(usual[i][0]) && !text_equal(value_of(usual[i][0]), usual[i][1]))
            return fail(err, EINVAL, "%s needs --transport http", usual[i][0]);
    return 0;
}

bool computer_serves_http(void)
{
    return value_of("--transport") && text_equal(value_of("--transport"), "http");
}

static int translate_http(struct settings *settings, struct strings *options, struct error *err)
{
    if (!computer_serves_http())
        return refuse_http_flags(err);
    const char *host = value_of("--host") ? value_of("--host") : "127.0.0.1";
    const char *port = value_of("--port") ? value_of("--port") : "8435";
    const char *token = value_of("--auth-token");
    scoped_free char *idle =
        value_of("--session-timeout") ? xformat("%ss", value_of("--session-timeout")) : NULL;
    uint64_t number;
    if (!units_parse_decimal(port, 1, &number) || number > UINT16_MAX)
        return fail(err, EINVAL, "--port is %s; give one from 1 to 65535", port);
    strings_adopt(options, xformat(strchr(host, ':') ? "http=[%s]:%s" : "http=%s:%s", host, port));
    if (variable_assign(settings, "idle-timeout", idle, "--session-timeout", err) < 0)
        return error_result(err);
    return variable_assign(settings, "http-token",
                           token ? token : variable_text("KILNTAINERS_AUTH_TOKEN"),
                           token ? "--auth-token" : "KILNTAINERS_AUTH_TOKEN", err);
}

static int read_own(struct error *err)
{
    const char *limit = value_of("--output-limit");
    uint64_t *bytes = &computer_settings.output_limit;
    if (limit && (!units_parse_decimal(limit, 1, bytes) || !*bytes || *bytes > OUTPUT_LIMIT_MAX))
        return fail(err, EINVAL, "--output-limit is %s; give from 1 to %ju bytes", limit,
                    (uintmax_t)OUTPUT_LIMIT_MAX);
    computer_settings.shell = value_of("--shell");
    computer_settings.description = value_of("--tool-instruction-override");
    computer_settings.more_description = value_of("--extended-tool-instruction");
    if (computer_settings.description && computer_settings.more_description)
        return fail(err, EINVAL,
                    "give --tool-instruction-override or --extended-tool-instruction, not both");
    random_bytes(computer_settings.salt, sizeof computer_settings.salt);
    return 0;
}

int computer_translate(struct settings *settings, struct strings *options, struct error *err)
{
    if (read_own(err) < 0 || translate_backend(settings, err) < 0 ||
        translate_plain(settings, false, err) < 0 || translate_run_flags(settings, err) < 0 ||
        translate_network(settings, err) < 0 ||
        (settings->backend && text_equal(settings->backend, "fly") &&
         translate_plain(settings, true, err) < 0))
        return error_result(err);
    return translate_http(settings, options, err);
}

static int complete_fly(struct settings *settings, struct error *err)
{
    static const struct alias aliases[] = { { "FLY_APP_NAME", "fly-app" },
                                            { "FLY_REGION", "fly-region" } };
    const char *token = value_of("--fly-token");
    /* They had to be read before CUBBY_BACKEND and the configuration file were. */
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (flag->for_fly && value_of(flag->name) && !value_of("--backend"))
            return fail(err, EINVAL, "%s needs --backend fly, and would be ignored", flag->name);
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (!settings_source(settings, aliases[i].setting) &&
            variable_assign(settings, aliases[i].setting, variable_text(aliases[i].variable),
                            aliases[i].variable, err) < 0)
            return error_result(err);
    if (!token && !variable_text(FLY_TOKEN_VARIABLE))
        token = variable_text("FLY_TOKEN");
    if (token)
        setenv(FLY_TOKEN_VARIABLE, token, true);
    default_number(settings, "cpus", 1000);
    default_number(settings, "memory", MIN(512 * MIB, settings->max_memory));
    if (!settings_source(settings, "fly-app"))
        return fail(err, EINVAL, "--backend fly needs --fly-app or FLY_APP_NAME");
    if (!variable_text(FLY_TOKEN_VARIABLE) && !settings_source(settings, "fly-token-file"))
        return fail(err, EINVAL, "--backend fly needs a token in " FLY_TOKEN_VARIABLE);
    if (value_of("--fly-memory") && settings->memory < 256 * MIB)
        return fail(err, EINVAL, "--fly-memory must be at least 256");
    return 0;
}

static int complete_http(struct settings *settings, struct error *err)
{
    static const char *const loopback[] = { "127.0.0.1", "::1", "localhost", NULL };
    const char *host = value_of("--host");
    struct http_settings *http = &settings->http;
    bool has_token = http->token || settings_source(settings, "token-file");
    bool local = !host || text_index(loopback, host) >= 0;
    if (!has_token && value_of("--allow-unauthenticated-http"))
        http->no_token = true;
    if (!has_token && !local && !http->no_token)
        return fail(err, EINVAL, "--host %s needs --auth-token, or --allow-unauthenticated-http",
                    host);
    /* With a token, a page that reaches the server under another name gains nothing. */
    if (!local && has_token && !settings_source(settings, "http-host"))
        strings_add(&http->hosts, "*");
    default_number(settings, "idle-timeout", 30 * MINUTE_MS);
    return 0;
}

int computer_complete(struct settings *settings, struct error *err)
{
    default_network_on(settings);
    default_number(settings, "max-timeout", NO_LIMIT_MS);
    default_number(settings, "default-timeout", MIN(120 * SECOND_MS, settings->max_timeout_ms));
    default_number(settings, "max-lifetime", NO_LIMIT_MS);
    default_number(settings, "idle-timeout", NO_LIMIT_MS);
    debian_default_image(settings);
    if (value_of("--docker-run-flag") && !backend_is_engine(settings))
        return fail(err, EINVAL, "--docker-run-flag needs --backend docker, and would be ignored");
    if (text_equal(settings->backend, "fly") && complete_fly(settings, err) < 0)
        return error_result(err);
    return computer_serves_http() ? complete_http(settings, err) : 0;
}
