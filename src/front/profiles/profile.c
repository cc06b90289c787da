#include "front/profiles/profile.h"

#include "backend/backend.h"
#include "base/program.h"
#include "front/profiles/scripts.h"
#include "sandbox/code/run.h"
#include "storage/image/catalog.h"
#include "storage/image/reference.h"
#include "store/settings_path.h"

#define DEBIAN_IMAGE "debian:bookworm-slim"
#define SET_UP_TIMEOUT_MS (2 * MINUTE_MS)

static const struct profile *find(const char *name)
{
    static const struct profile *const profiles[] = { &profile_llm, &profile_code,
                                                      &profile_computer, &profile_vm };
    for (size_t i = 0; i < COUNT_OF(profiles); i++)
        if (text_equal(profiles[i]->name, name))
            return profiles[i];
    return NULL;
}

const struct profile *profile_named_in(const struct strings *args)
{
    const char *name = "";
    for (size_t i = 0; i < args->count; i++) {
        if (text_equal(args->items[i], "--profile") && i + 1 < args->count)
            name = args->items[i + 1];
        else if (text_starts(args->items[i], "--profile="))
            name = args->items[i] + strlen("--profile=");
    }
    return find(name);
}

/* True if the start can go on. */
static bool put_off(const struct profile *profile, const struct error *err)
{
    if (profile->bad_settings && !profile->bad_settings->code)
        error_set(profile->bad_settings, EINVAL, "the server's settings are wrong: %s", err->text);
    return profile->bad_settings != NULL;
}

int profile_load_settings(const struct profile *profile, struct settings *settings,
                          struct strings *options, struct error *err)
{
    settings->has_profile = true;
    if ((profile->translate(settings, options, err) < 0 && !put_off(profile, err)) ||
        settings_load(settings, err) < 0 ||
        (profile->complete(settings, err) < 0 && !put_off(profile, err)))
        return error_result(err);
    return 0;
}

const struct toolset *profile_choose(const char *name, struct error *err)
{
    if (!name)
        return &toolset_cubby;
    const struct profile *profile = find(name);
    if (!profile)
        error_set(err, EINVAL,
                  "there is no profile '%.80s'; use llm-sandbox, code-sandbox, computer or "
                  "vm-sandbox",
                  name);
    return profile ? profile->toolset : NULL;
}

char *variable_path(const char *name)
{
    return variable_text(name)
               ? settings_parse_path(variable_text(name), false, &(struct error){ 0 })
               : NULL;
}

static int read_variable(const char *name, struct setting row, void *out, struct error *err)
{
    const char *text = variable_text(name);
    return text && setting_store(&row, out, text, FROM_VARIABLE, err) < 0
               ? fail_context(err, "%s", name)
               : 0;
}

int variable_count(const char *name, uint64_t min, uint64_t max, uint64_t *out, struct error *err)
{
    return read_variable(name, (struct setting){ .type = SETTING_COUNT, .min = min, .max = max },
                         out, err);
}

int variable_switch(const char *name, bool *out, struct error *err)
{
    return read_variable(name, (struct setting){ .type = SETTING_SWITCH }, out, err);
}

int variable_assign(struct settings *settings, const char *setting, const char *value,
                    const char *source, struct error *err)
{
    if (!value)
        return 0;
    const struct setting *row = setting_find(setting);
    if (!row)
        return fail(err, ENOTSUP, "%s needs --%s, which this cubby lacks", source, setting);
    const char *earlier = settings_source(settings, setting);
    /* An engine's options add up, but two lists of what is allowed would each widen the other. */
    bool adds_up = row->separators && text_starts(setting, "container-");
    if (earlier && text_starts(earlier, "--") && !text_equal(earlier, source) && !adds_up)
        return fail(err, EINVAL, "%s and %s set the same thing; keep one", earlier, source);
    return settings_set_from(settings, row, value, source, err);
}

static int apply_alias(struct settings *settings, const struct alias *alias, struct error *err)
{
    uint64_t number;
    const char *text = variable_text(alias->variable);
    if (!text)
        return 0;
    if (alias->unit && variable_count(alias->variable, alias->min, alias->max, &number, err) < 0)
        return error_result(err);
    scoped_free char *value = xformat("%s%s", text, alias->unit ? alias->unit : "");
    return variable_assign(settings, alias->setting, value, alias->variable, err);
}

int variable_apply_aliases(struct settings *settings, const struct alias *aliases,
                           struct error *err)
{
    for (; aliases->variable; aliases++)
        if (apply_alias(settings, aliases, err) < 0)
            return error_result(err);
    return 0;
}

void default_number(struct settings *settings, const char *setting, uint64_t value)
{
    if (!settings_source(settings, setting))
        *(uint64_t *)((char *)settings + setting_find(setting)->offset) = value;
}

void default_network_on(struct settings *settings)
{
    default_number(settings, "network", MIN(NETWORK_WEB, settings->max_network));
}

static struct backend_traits traits_of(const struct settings *settings)
{
    const struct backend *backend = backend_find(settings->backend, &(struct error){ 0 });
    return backend ? backend->traits : (struct backend_traits){ 0 };
}

bool backend_is_engine(const struct settings *settings)
{
    return traits_of(settings).container;
}

bool backend_pulls_images(const struct settings *settings)
{
    return traits_of(settings).pulls_images;
}

static bool is_present(const struct store *store, const char *name)
{
    struct error ignored;
    scoped_reference reference = { 0 };
    scoped_free char *id = NULL;
    return reference_parse(&reference, name, &ignored) == 0 &&
           catalog_find(store, reference.name, &id, &ignored) == 0;
}

const char *images_first_present(const struct call *call, const char *const *names)
{
    const struct settings *settings = call->settings;
    struct error ignored; /* Making the sandbox meets the same failure, and reports it. */
    const struct store *store = context_store(call->caller->context, &ignored);
    const struct backend *backend = backend_find(settings->backend, &ignored);
    if (!store || !backend || backend->images || backend_pulls_images(settings) ||
        settings_source(settings, "image"))
        return NULL;
    while (*names && !is_present(store, *names))
        names++;
    return *names;
}

void images_default(struct settings *settings, const char *name)
{
    if (!backend_pulls_images(settings) || settings_source(settings, "image"))
        return;
    free(settings->image);
    settings->image = xstrdup(name);
}

void debian_default_image(struct settings *settings)
{
    images_default(settings, DEBIAN_IMAGE);
}

const char *debian_choose(const struct call *call)
{
    return images_first_present(call,
                                (const char *const[]){ "debian-sandbox", DEBIAN_IMAGE,
                                                       "debian:bookworm", "debian:12", NULL });
}

const char *debian_advice(const struct call *call, const struct sandbox *sandbox)
{
    if (!text_equal(sandbox->record.image, IMAGE_HOST) || settings_source(call->settings, "image"))
        return NULL;
    return "This runs on the host's own programs, where apt-get works only if the host is Debian "
           "or Ubuntu. For Debian, ask the user to run `cubby image pull " DEBIAN_IMAGE
           "` once; what is created after that uses it.";
}

int debian_set_up(struct sandbox *sandbox, const char *home, struct error *err)
{
    scoped_strings args = { 0 }, env = { 0 };
    scoped_outcome outcome = { 0 };
    code_script_job(script_debian_sandbox_sh, "--no-packages", &args, &env);
    strings_add(&args, home);
    const struct job_request request = { .args = &args,
                                         .env = &env,
                                         .timeout_ms = SET_UP_TIMEOUT_MS };
    const struct output_view view = { .wait_ms = 2 * SET_UP_TIMEOUT_MS, .max_bytes = 500 };
    if (jobs_run(sandbox, &request, &view, &outcome, err) < 0)
        return error_result(err);
    if (outcome.status != JOB_EXITED || outcome.exit_code)
        return fail(err, ENOTSUP, "cannot set up %s in the image '%.200s': %s", home,
                    sandbox->record.image, buffer_text(&outcome.streams[STREAM_ERR].text));
    return 0;
}
