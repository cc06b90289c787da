#include "front/profiles/variables.h"

#include <errno.h>
#include <strings.h>

#include "backend/backend.h"
#include "base/units.h"
#include "store/settings_path.h"

const char *variable_text(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *variable_path(const char *name)
{
    return variable_text(name)
               ? settings_parse_path(variable_text(name), false, &(struct error){ 0 })
               : NULL;
}

int variable_count(const char *name, uint64_t min, uint64_t max, uint64_t *out, struct error *err)
{
    const char *text = variable_text(name);
    uint64_t number;
    if (!text)
        return 0;
    if (strchr(text, '.') || !units_parse_decimal(text, 1, &number) || number < min || number > max)
        return fail(err, EINVAL, "%s is '%.80s'; give a whole number from %ju to %ju", name, text,
                    (uintmax_t)min, (uintmax_t)max);
    *out = number;
    return 0;
}

int variable_switch(const char *name, bool *out, struct error *err)
{
    static const char *const words[] = { "false", "true", "0", "1", "no", "yes", "off", "on" };
    const char *text = variable_text(name);
    for (size_t i = 0; text && i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *out = i % 2;
            return 0;
        }
    return text ? fail(err, EINVAL, "%s is '%.80s'; give true or false", name, text) : 0;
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
