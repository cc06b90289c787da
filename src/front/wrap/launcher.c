#include "front/wrap/launcher.h"

#include <errno.h>

#include "front/wrap/paths.h"

enum meaning { IGNORED, PACKAGE, EXTRA, REGISTRY, PYTHON };

static const struct flag {
    enum launcher_kind kind;
    enum meaning meaning;
    const char *spellings;
} flags[] = {
    { LAUNCHER_NPX, IGNORED, "-y --yes -q --quiet -s --silent --prefer-offline --prefer-online" },
    { LAUNCHER_NPX, PACKAGE, "-p --package" },
    { LAUNCHER_NPX, REGISTRY, "--registry" },
    { LAUNCHER_UVX, IGNORED, "-q --quiet --isolated --refresh -n --no-cache --no-progress" },
    { LAUNCHER_UVX, PACKAGE, "--from" },
    { LAUNCHER_UVX, EXTRA, "-w --with" },
    { LAUNCHER_UVX, REGISTRY, "-i --index-url --default-index" },
    { LAUNCHER_UVX, PYTHON, "-p --python" },
};

static const struct {
    enum launcher_kind kind;
    const char *words;
} launchers[] = {
    { LAUNCHER_NPX, "npx" },
    { LAUNCHER_NPX, "npm exec" },
    { LAUNCHER_UVX, "uvx" },
    { LAUNCHER_UVX, "uv tool run" },
};

void launcher_fini(struct launcher *launcher)
{
    strings_fini(&launcher->specs);
    strings_fini(&launcher->args);
    free(launcher->command);
    free(launcher->name);
    free(launcher->registry);
    free(launcher->python);
}

/* Returns how many words name the launcher. */
static size_t recognise(struct launcher *launcher, const struct strings *command)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        scoped_strings words = { 0 };
        strings_split(&words, launchers[i].words, " ");
        size_t same = 0;
        while (same < MIN(words.count, command->count) &&
               text_equal(words.items[same],
                          same ? command->items[same] : paths_name(command->items[0])))
            same++;
        if (same == words.count) {
            launcher->kind = launchers[i].kind;
            return same;
        }
    }
    return 0;
}

static const struct flag *find_flag(enum launcher_kind kind, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        scoped_strings spellings = { 0 };
        strings_split(&spellings, flags[i].spellings, " ");
        if (flags[i].kind == kind && strings_contain(&spellings, name))
            return &flags[i];
    }
    return NULL;
}

/* Returns how many words it used. */
static int read_flag(struct launcher *launcher, char *const *words, struct strings *extras,
                     struct error *err)
{
    const char *equals = strchr(words[0], '='), *value = equals ? equals + 1 : words[1];
    scoped_free char *name = xstrndup(words[0], strcspn(words[0], "="));
    const struct flag *flag = find_flag(launcher->kind, name);
    if (!flag)
        return fail(err, EINVAL,
                    "cubby installs the package itself, and does not know the launcher's option "
                    "%.80s; drop it, or install the server yourself and wrap its program",
                    name);
    if (flag->meaning == IGNORED)
        return 1;
    if (!value || !*value)
        return fail(err, EINVAL, "the launcher's option %s needs a value", name);
    if (flag->meaning == PACKAGE || flag->meaning == EXTRA) {
        strings_add(flag->meaning == PACKAGE ? &launcher->specs : extras, value);
    } else {
        char **slot = flag->meaning == REGISTRY ? &launcher->registry : &launcher->python;
        free(*slot);
        *slot = xstrdup(value);
    }
    return equals ? 1 : 2;
}

/* uvx also takes NAME@VERSION, which its installer does not. */
static char *python_requirement(const char *spec)
{
    const char *at = strchr(spec, '@');
    if (!at || strchr(spec, ':'))
        return xstrdup(spec);
    bool latest = text_equal(at, "@latest");
    return xformat("%.*s%s%s", (int)(at - spec), spec, latest ? "" : "==", latest ? "" : at + 1);
}

static char *bare_name(const char *spec)
{
    const char *name = *spec == '@' && strchr(spec, '/') ? strchr(spec, '/') + 1 : spec;
    return xstrndup(name, strcspn(name, "@[=<>~!; "));
}

static int complete(struct launcher *launcher, const char *word, const struct strings *extras,
                    struct error *err)
{
    bool named = launcher->specs.count;
    if (!named)
        strings_add(&launcher->specs, word);
    strings_extend(&launcher->specs, extras);
    launcher->name = bare_name(word);
    if (named || launcher->kind == LAUNCHER_UVX)
        launcher->command = xstrdup(named ? word : launcher->name);
    for (char **spec = launcher->specs.items; *spec; spec++) {
        if (strchr("./~", **spec) || text_starts(*spec, "file:"))
            return fail(err, EINVAL,
                        "'%.300s' is on this machine, where the installer cannot see it; install "
                        "it yourself and wrap its program",
                        *spec);
        if (launcher->kind == LAUNCHER_UVX) {
            scoped_free char *given = *spec;
            *spec = python_requirement(given);
        }
    }
    return 0;
}

int launcher_parse(struct launcher *launcher, const struct strings *command, struct error *err)
{
    scoped_strings extras = { 0 };
    size_t at = recognise(launcher, command);
    bool npm = text_equal(paths_name(command->items[0]), "npm");
    if (!at)
        return 0;
    while (at < command->count && *command->items[at] == '-' &&
           !text_equal(command->items[at], "--")) {
        int used = read_flag(launcher, command->items + at, &extras, err);
        if (used < 0)
            return used;
        at += (size_t)used;
    }
    at += at < command->count && text_equal(command->items[at], "--");
    if (at >= command->count)
        return fail(err, EINVAL, "name a package after %s", paths_name(command->items[0]));
    for (size_t i = at + 1; i < command->count; i++)
        if (!npm || i > at + 1 || !text_equal(command->items[i], "--"))
            strings_add(&launcher->args, command->items[i]);
    return complete(launcher, command->items[at], &extras, err);
}
