#include "store/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/file.h"
#include "base/units.h"
#include "store/settings_path.h"
#include "store/text_file.h"

#define LIST_MAX 1000
#define VALUE_MAX (64 * KIB)

bool setting_is_called(const struct setting *setting, const char *name)
{
    const char *own = setting->name;
    for (; *own && (tolower((unsigned char)*name) == *own || (*name == '_' && *own == '-')); own++)
        name++;
    return !*own && !*name;
}

const struct setting *setting_find(const char *name)
{
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++)
        if (setting_is_called(setting, name))
            break;
    return setting;
}

static size_t row_of(const struct setting *setting)
{
    size_t row = 0;
    while (setting_at(row) != setting)
        row++;
    return row;
}

const char *settings_source(const struct settings *settings, const char *name)
{
    return settings->sources[row_of(setting_find(name))];
}

static struct units_text describe_number(const struct setting *setting, uint64_t number)
{
    if (setting->type == SETTING_SIZE)
        return units_size(number);
    if (setting->type == SETTING_DURATION)
        return units_duration(number);
    struct units_text out;
    snprintf(out.text, sizeof out.text, "%.10g",
             (double)number / (setting->type == SETTING_CPUS ? 1000 : 1));
    return out;
}

static int parse_number(const struct setting *setting, const char *text, uint64_t *out,
                        struct error *err)
{
    uint64_t number = 0;
    if (setting->type == SETTING_SIZE && !units_parse_size(text, &number))
        return fail(err, EINVAL, "'%s' is not a size; write it like 512m or 4g", text);
    if (setting->type == SETTING_DURATION && !units_parse_duration(text, &number))
        return fail(err, EINVAL, "'%s' is not a duration; write it like 90, 5m or 2h", text);
    if (setting->type == SETTING_COUNT &&
        (strchr(text, '.') || !units_parse_decimal(text, 1, &number)))
        return fail(err, EINVAL, "'%s' is not a whole number; write only digits", text);
    bool all = setting->type == SETTING_CPUS && strcasecmp(text, "all") == 0;
    if (setting->type == SETTING_CPUS && !all && !units_parse_decimal(text, 1000, &number))
        return fail(err, EINVAL, "'%s' is not a number of CPUs; write 2, 0.5 or all", text);
    if (!all && (number < setting->min || number > setting->max))
        return fail(err, EINVAL, "'%s' means %s; give from %s to %s", text,
                    describe_number(setting, number).text,
                    describe_number(setting, setting->min).text,
                    describe_number(setting, setting->max).text);
    *out = number;
    return 0;
}

/* Without ".", ".." or doubled slashes, but with links left as the user wrote them. */
static char *tidy_path(const char *path)
{
    scoped_strings parts = { 0 };
    scoped_buffer tidy = { 0 };
    strings_split(&parts, path, "/");
    char *real = strings_contain(&parts, "..") ? realpath(path, NULL) : NULL;
    if (real)
        return real;
    for (size_t i = 0; i < parts.count; i++)
        if (!text_equal(parts.items[i], "."))
            buffer_printf(&tidy, "/%s", parts.items[i]);
    return xstrdup(tidy.length ? buffer_text(&tidy) : "/");
}

/* No shell expands the "~" in an MCP client's configuration or in a file. */
char *settings_parse_path(const char *text, bool in_file, struct error *err)
{
    bool in_home = text_equal(text, "~") || text_starts(text, "~/");
    if (*text != '/' && !in_home && in_file) {
        error_set(err, EINVAL, "'%s' must start with / or ~/", text);
        return NULL;
    }
    scoped_free char *base = in_home        ? settings_home()
                             : *text == '/' ? xstrdup("")
                                            : getcwd(NULL, 0);
    if (!base) {
        error_set(err, EINVAL, "cannot tell where '%s' is; give a path that starts with /", text);
        return NULL;
    }
    scoped_free char *path = xformat("%s/%s", base, text + in_home);
    return tidy_path(path);
}

static char *parse_text(const struct setting *setting, const char *text, enum setting_origin origin,
                        struct error *err)
{
    int word = text_index_any_case(setting->choices, text);
    scoped_free char *value = word >= 0 ? xstrdup(setting->choices[word])
                              : setting->type == SETTING_PATH
                                  ? settings_parse_path(text, origin == FROM_FILE, err)
                                  : xstrdup(text);
    if (!value || (setting->check && setting->check(value, err) < 0))
        return NULL;
    return take(value);
}

static int add_items(const struct setting *setting, struct strings *list, const char *text,
                     const char *separators, enum setting_origin origin, struct error *err)
{
    scoped_strings items = { 0 };
    strings_split(&items, text, separators);
    for (size_t i = 0; i < items.count; i++) {
        char *item = items.items[i] + strspn(items.items[i], " \t");
        for (size_t end = strlen(item); *separators == ',' && end && item[end - 1] == ' ';)
            item[--end] = '\0';
        if (list->count == LIST_MAX)
            return fail(err, EINVAL, "there are more than %d of them", LIST_MAX);
        char *value = parse_text(setting, item, origin, err);
        if (!value)
            return error_result(err);
        strings_adopt(list, value);
    }
    return 0;
}

int setting_store(const struct setting *setting, void *object, const char *text,
                  enum setting_origin origin, struct error *err)
{
    static const char *const switch_words[] = { "off", "on", "false", "true", "no",
                                                "yes", "0",  "1",     NULL };
    void *slot = (char *)object + setting->offset;
    bool split = origin == FROM_VARIABLE;
    if (strlen(text) > VALUE_MAX)
        return fail(err, EINVAL, "the value is longer than %s", units_size(VALUE_MAX).text);
    if (setting->separators)
        return add_items(setting, slot, text,
                         split || *setting->separators == ',' ? setting->separators : "", origin,
                         err);
    if (!*text)
        return fail(err, EINVAL, "the value is empty");
    if (setting->type == SETTING_TEXT || setting->type == SETTING_PATH) {
        free(*(char **)slot);
        return (*(char **)slot = parse_text(setting, text, origin, err)) ? 0 : error_result(err);
    }
    if (setting->type != SETTING_SWITCH && setting->type != SETTING_CHOICE)
        return parse_number(setting, text, slot, err);
    const char *const *words = setting->type == SETTING_SWITCH ? switch_words : setting->choices;
    int word = text_index_any_case(words, text);
    if (word < 0) {
        error_set(err, EINVAL, "'%s' is not one of %s", text, words[0]);
        for (int i = 1; words[i]; i++)
            error_append(err, ", %s", words[i]);
        return error_result(err);
    }
    if (setting->type == SETTING_SWITCH)
        *(bool *)slot = word % 2;
    else
        *(uint64_t *)slot = (uint64_t)word;
    return 0;
}

void setting_release(const struct setting *setting, void *object)
{
    void *slot = (char *)object + setting->offset;
    if (setting->separators)
        strings_fini(slot);
    else if (setting->type == SETTING_TEXT || setting->type == SETTING_PATH)
        free(*(char **)slot);
}

static int apply(struct settings *settings, const struct setting *setting, const char *text,
                 enum setting_origin origin, const char *label, struct error *err)
{
    if (setting_store(setting, settings, text, origin, err) < 0)
        return fail_context(err, "%s", origin == FROM_FILE ? setting->name : label);
    char **source = &settings->sources[row_of(setting)];
    free(*source);
    *source = xstrdup(label);
    return 0;
}

int settings_set_from(struct settings *settings, const struct setting *setting, const char *value,
                      const char *source, struct error *err)
{
    return apply(settings, setting, value, FROM_FLAG, source, err);
}

int settings_set_flag(struct settings *settings, const struct setting *setting, const char *value,
                      struct error *err)
{
    scoped_free char *flag = xformat("--%s", setting->name);
    return settings_set_from(settings, setting, value, flag, err);
}

static int load_variable(struct settings *settings, const struct setting *setting,
                         struct error *err)
{
    scoped_free char *name = xformat("CUBBY_%s", setting->name);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    const char *value = getenv(name);
    /* Clients pass unset options as empty variables. But an empty list is a list: of nothing. */
    if (!value || (!*value && (!setting->separators || setting->restricts)))
        return 0;
    return apply(settings, setting, value, FROM_VARIABLE, name, err);
}

struct config_file {
    struct settings *settings;
    const char *path;
};

static int load_key(void *user, const char *section, const char *name, const char *value,
                    struct error *err)
{
    const struct config_file *file = user;
    const struct setting *setting = setting_find(name + strspn(name, "-"));
    if (*section && strcasecmp(section, "cubby") != 0)
        return fail(err, EINVAL, "settings go under [cubby] or under no heading, not [%s]",
                    section);
    if (!setting)
        return fail(err, EINVAL, "there is no setting '%s'; `cubby help settings` lists them",
                    name);
    const char *source = file->settings->sources[row_of(setting)];
    if (source && !text_equal(source, file->path))
        return 0;
    if (source && !setting->separators)
        return fail(err, EINVAL, "%s is given twice; keep one", setting->name);
    return apply(file->settings, setting, value, FROM_FILE, file->path, err);
}

int settings_load(struct settings *settings, struct error *err)
{
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++)
        if (!settings->sources[row] && load_variable(settings, setting, err) < 0)
            return error_result(err);
    scoped_free char *folder = settings_config_dir();
    scoped_free char *path = folder ? xformat("%s/config.ini", folder) : NULL;
    if (path && ini_file_read(path, load_key, &(struct config_file){ settings, path }, err) < 0 &&
        err->reason != REASON_NO_DOCUMENT)
        return error_result(err);
    for (size_t row = 0; (setting = setting_at(row)); row++)
        if (!settings->sources[row] && setting->initial &&
            setting_store(setting, settings, setting->initial, FROM_VARIABLE, err) < 0)
            return error_result(err);
    return settings_complete(settings, err);
}

void settings_fini(struct settings *settings)
{
    strings_fini(&settings->download_hosts);
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++) {
        setting_release(setting, settings);
        free(settings->sources[row]);
    }
    *settings = (struct settings){ 0 };
}
