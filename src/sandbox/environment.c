#include "sandbox/environment.h"

#include <pwd.h>

#include "base/file.h"

char *environment_account(const struct record *record, const char *name)
{
    if (text_equal(name, "user"))
        return xstrdup(ACCOUNT_USER);
    if (!text_equal(name, "host") || !geteuid())
        return xstrdup(ACCOUNT_ROOT);
    struct passwd entry, *found = NULL;
    char storage[4096];
    getpwuid_r(geteuid(), &entry, storage, sizeof storage, &found);
    scoped_free char *home = settings_home();
    name = found && !strpbrk(found->pw_name, ":/\n") ? found->pw_name : "user";
    char *account = xformat("%s:%u:%u:%s", name, geteuid(), getegid(), home ? home : "");
    if (home && account_parse(account, &(struct account){ 0 }) && !text_equal(home, "/") &&
        !path_within_any(home, &record->read) && !path_beneath(home, WORKSPACE) &&
        !path_beneath(home, "/usr"))
        return account;
    free(account); /* That home could not be written inside. */
    return xformat("%.200s:%u:%u:/var/lib/%.200s", name, geteuid(), getegid(), name);
}

int environment_check(const struct strings *variables, struct error *err)
{
    for (size_t i = 0; variables && i < variables->count; i++)
        if (!strchr(variables->items[i], '=') || *variables->items[i] == '=')
            return fail(err, EINVAL, "item %zu of env must have the form NAME=VALUE", i + 1);
    return 0;
}

int environment_choose(const struct settings *settings, const struct sandbox_options *options,
                       struct record *record, struct error *err)
{
    const char *source = settings_source(settings, "user"), *name = options->user;
    if (!name && source && (!options->from || text_starts(source, "--")))
        name = user_names[settings->user];
    if (!name && record->project && !options->from)
        name = "host";
    /* A profile and a wrapped server bring their own idea of who runs. */
    if (name && !options->wrap && !settings->has_profile) {
        free(record->user);
        record->user = environment_account(record, name);
        if (text_equal(record->user, ACCOUNT_ROOT))
            free(take(record->user));
    }
    if (!options->env)
        return 0;
    if (environment_check(options->env, err) < 0)
        return error_result(err);
    /* They are no grant of the operator's, so they go with the image's. */
    struct strings env = { 0 };
    for (size_t i = 0; i <= record->env.count; i++) {
        if (i == record->image_variables)
            strings_extend(&env, options->env);
        if (i < record->env.count)
            strings_add(&env, record->env.items[i]);
    }
    record->image_variables += options->env->count;
    strings_fini(&record->env);
    record->env = env;
    return 0;
}

/* What version managers keep under the home folder. They look for it under the sandbox's. */
static const struct {
    const char *folder, *variable, *programs;
} toolchains[] = {
    { ".rustup", "RUSTUP_HOME", NULL },
    { ".cargo", NULL, "bin" },
    { ".pyenv", "PYENV_ROOT", "shims" },
    { ".rbenv", "RBENV_ROOT", "shims" },
    { ".volta", "VOLTA_HOME", "bin" },
    { ".bun", NULL, "bin" },
    { ".deno", NULL, "bin" },
};

/* The programs of nvm's default version, or of its newest if that names none. NULL with none. */
static char *nvm_programs(const char *folder)
{
    scoped_buffer alias = { 0 };
    scoped_fd fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    scoped_fd versions_fd = folder_open(fd, "versions/node");
    scoped_strings versions = { 0 };
    file_read(fd, "alias/default", KIB, &alias);
    folder_list(versions_fd, &versions);
    const char *wanted = buffer_text(&alias) + (*buffer_text(&alias) == 'v'), *best = NULL;
    size_t length = strspn(wanted, "0123456789.");
    for (size_t i = 0; i < versions.count; i++) {
        const char *name = versions.items[i];
        if ((!length ||
             (strncmp(name + 1, wanted, length) == 0 && strchr(".", name[1 + length]))) &&
            (!best || strverscmp(name, best) > 0))
            best = name;
    }
    return best ? xformat("%s/versions/node/%s/bin", folder, best) : NULL;
}

static void add_managers(struct record *record, const char *home, struct strings *path)
{
    for (size_t i = 0; i < COUNT_OF(toolchains); i++) {
        const char *variable = toolchains[i].variable, *own = variable ? getenv(variable) : NULL;
        scoped_free char *folder = own ? xstrdup(own) : path_join(home, toolchains[i].folder);
        if (!path_within_any(folder, &record->read) || access(folder, F_OK) < 0)
            continue;
        if (variable)
            strings_adopt(&record->env, xformat("%s=%s", variable, folder));
        if (toolchains[i].programs && !paths_any_within(path, folder))
            strings_adopt(path, path_join(folder, toolchains[i].programs));
    }
    scoped_free char *nvm = path_join(home, ".nvm");
    char *programs = path_within_any(nvm, &record->read) && !paths_any_within(path, nvm)
                         ? nvm_programs(nvm)
                         : NULL;
    if (programs)
        strings_adopt(path, programs);
}

void environment_add_toolchains(struct record *record)
{
    scoped_strings entries = { 0 }, path = { 0 };
    scoped_free char *home = record->read.count ? settings_home() : NULL;
    strings_split(&entries, getenv("PATH") ? getenv("PATH") : "", ":");
    for (size_t i = 0; i < entries.count; i++)
        if (path_within_any(entries.items[i], &record->read) &&
            !strings_contain(&path, entries.items[i]))
            strings_add(&path, entries.items[i]);
    if (home)
        add_managers(record, home, &path);
    if (!path.count)
        return;
    if (strings_lookup(&record->env, "PATH"))
        strings_add(&path, strings_lookup(&record->env, "PATH"));
    scoped_free char *value = strings_join(&path, ":");
    scoped_free char *assignment = xformat("PATH=%s", value);
    strings_assign(&record->env, assignment);
}

void environment_apply(struct strings *env, char *const *variables, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *item = variables[i], *own = strchr(item, '=') ? NULL : getenv(item);
        scoped_free char *copied = own ? xformat("%s=%s", item, own) : NULL;
        if (copied || strchr(item, '='))
            strings_assign(env, copied ? copied : item);
    }
}

/* Replaces one item of a variable's value. */
static void replace(struct strings *env, const char *name, const char *old, const char *new)
{
    const char *value = strings_lookup(env, name), *at = value ? strstr(value, old) : NULL;
    if (!at || (at > value && at[-1] != ':') || !strchr(":", at[strlen(old)]))
        return;
    scoped_free char *assignment =
        xformat("%s=%.*s%s%s", name, (int)(at - value), value, new, at + strlen(old));
    strings_assign(env, assignment);
}

void environment_of(const struct record *record, const struct account *account, struct strings *env)
{
    size_t own = MIN(record->image_variables, record->env.count);
    environment_apply(env, record->env.items, own);
    if (account->uid) {
        scoped_free char *prefix = path_join(account->home, ".local");
        scoped_free char *programs = path_join(prefix, "bin");
        scoped_free char *login = xformat("LOGNAME=%s", account->name);
        replace(env, "HOME", "/root", account->home);
        replace(env, "USER", "root", account->name);
        replace(env, "NPM_CONFIG_PREFIX", "/root/.local", prefix);
        replace(env, "PATH", "/root/.local/bin", programs);
        strings_assign(env, login);
    }
    if (own < record->env.count)
        environment_apply(env, record->env.items + own, record->env.count - own);
}
