#include "front/profiles/profile.h"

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
