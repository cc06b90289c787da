#include "storage/project/tool/repository.h"

#include <fnmatch.h>

#include "base/file.h"
#include "storage/project/ignore.h"
#include "storage/project/tokens.h"

void repository_open(struct repository *repository, const char *folder)
{
    const char *top = git_repository_open_ext(&repository->git, folder, 0, NULL) == 0
                          ? git_repository_workdir(repository->git)
                          : NULL;
    if (top && git_repository_index(&repository->index, repository->git) == 0)
        repository->top = xstrdup(top);
}

void repository_fini(struct repository *repository)
{
    git_index_free(repository->index);
    git_repository_free(repository->git);
    free(repository->top);
}

bool repository_tracks(const struct repository *repository, const char *path)
{
    if (!repository->top || !text_starts(path, repository->top))
        return false;
    const char *inside = path + strlen(repository->top);
    scoped_free char *prefix = xformat("%s/", inside);
    size_t at;
    return git_index_find(&at, repository->index, inside) == 0 ||
           git_index_find_prefix(&at, repository->index, prefix) == 0;
}

/* The real path that a file of git's names after `label`, or NULL. */
static char *read_pointer(const char *folder, const char *name, const char *label)
{
    scoped_free char *path = path_join(folder, name);
    scoped_buffer text = { 0 };
    if (file_read(AT_FDCWD, path, 8 * KIB, &text) < 0 || !text_starts(buffer_text(&text), label))
        return NULL;
    const char *named = text.data + strlen(label);
    scoped_free char *whole =
        xformat("%s/%.*s", *named == '/' ? "" : folder, (int)strcspn(named, "\r\n"), named);
    return realpath(whole, NULL);
}

/* A submodule's does. */
static bool config_names_work_tree(const char *own, const char *work_tree)
{
    scoped_free char *path = path_join(own, "config");
    git_config *config = NULL;
    git_buf value = { 0 };
    bool named = git_config_open_ondisk(&config, path) == 0 &&
                 git_config_get_string_buf(&value, config, "core.worktree") == 0;
    scoped_free char *whole =
        named ? xformat("%s/%s", *value.ptr == '/' ? "" : own, value.ptr) : NULL;
    scoped_free char *real = whole ? realpath(whole, NULL) : NULL;
    git_buf_dispose(&value);
    git_config_free(config);
    return real && text_equal(real, work_tree);
}

bool repository_find_elsewhere(const char *work_tree, char **own, char **common)
{
    if (!(*own = read_pointer(work_tree, ".git", "gitdir: ")))
        return false;
    scoped_free char *back = read_pointer(*own, "gitdir", ""),
                     *pointer = path_join(work_tree, ".git");
    *common = read_pointer(*own, "commondir", "");
    if (!*common)
        return config_names_work_tree(*own, work_tree);
    const char *rest = path_beneath(*own, *common);
    return back && text_equal(back, pointer) && rest && text_starts(rest, "worktrees/");
}

static void append_quoted(struct buffer *out, struct bytes text)
{
    buffer_append_text(out, "\"");
    for (size_t i = 0; i < text.size; i++)
        buffer_printf(out, strchr("\"\\\n", text.data[i]) ? "\\%c" : "%c",
                      text.data[i] == '\n' ? 'n' : text.data[i]);
    buffer_append_text(out, "\"");
}

void config_append(struct buffer *out, const char *key, const char *value)
{
    const char *first = strchr(key, '.'), *last = strrchr(key, '.');
    buffer_printf(out, "[%.*s", (int)(first - key), key);
    if (first != last) {
        buffer_append_text(out, " ");
        append_quoted(out, (struct bytes){ first + 1, (size_t)(last - first - 1) });
    }
    buffer_printf(out, "]\n\t%s%s", last + 1, value ? " = " : "");
    if (value)
        append_quoted(out, bytes_of(value));
    buffer_append_text(out, "\n");
}

static bool matches_any(const char *const *globs, const char *key)
{
    for (; *globs; globs++)
        if (fnmatch(*globs, key, 0) == 0)
            return true;
    return false;
}

/* clang-format off */
static const char *const kept_keys[] = {
    "core.*", "extensions.*", "remote.*", "branch.*", "submodule.*", "user.name", "user.email",
    "lfs.*", "filter.*", "diff.*", "merge.*", "pull.*", "push.*", "fetch.*", "rebase.*", "status.*",
    "index.*", "init.*", "alias.*", "apply.*", "blame.*", "rerere.*", "gc.*", "pack.*", "i18n.*",
    "log.*", "format.*", "color.*", "feature.*", "gitflow.*", NULL
};
static const char *const dropped_keys[] = {
    "core.sshcommand", "core.askpass", "core.gitproxy", "core.fsmonitor", "core.untrackedcache",
    "core.excludesfile", "*.proxy*", "*.gpgsign", "*token", "*password", "*secret", "*header", NULL
};
/* clang-format on */

void repository_copy_config(const char *path, bool moved, struct buffer *out)
{
    git_config *config = NULL;
    git_config_iterator *entries = NULL;
    git_config_entry *entry;
    if (git_config_open_ondisk(&config, path) == 0)
        git_config_iterator_new(&entries, config);
    while (entries && git_config_next(&entry, entries) == 0) {
        scoped_buffer key = { 0 }, value = { 0 };
        tokens_strip_urls(bytes_of(entry->name), &key);
        tokens_strip_urls(bytes_of(entry->value ? entry->value : ""), &value);
        if (matches_any(kept_keys, entry->name) && !matches_any(dropped_keys, entry->name) &&
            !(moved && matches_any(WORDS("core.bare", "core.worktree"), entry->name)) &&
            !tokens_find_issued(buffer_bytes(&value)))
            config_append(out, buffer_text(&key), entry->value ? buffer_text(&value) : NULL);
    }
    git_config_iterator_free(entries);
    git_config_free(config);
}

static void add_rules(struct user_settings *settings, const char *path, bool anywhere_only)
{
    scoped_buffer text = { 0 };
    scoped_strings lines = { 0 };
    strings_add(&settings->files, path);
    file_read(AT_FDCWD, path, IGNORE_FILE_MAX, &text);
    strings_split(&lines, buffer_text(&text), "\r\n");
    for (size_t i = 0; i < lines.count; i++) {
        const char *line = lines.items[i], *slash = strchr(line, '/');
        if (!anywhere_only || !slash || !slash[1] || text_starts(line, "**/"))
            buffer_printf(&settings->ignore, "%s\n", line);
    }
}

static git_config *open_config(struct user_settings *settings, const struct repository *repository,
                               const char *home, const char *folder)
{
    git_config *config = NULL;
    const char *named = getenv("GIT_CONFIG_GLOBAL");
    strings_adopt(&settings->files, path_join(home, ".gitconfig"));
    strings_adopt(&settings->files, path_join(folder, "config"));
    strings_add(&settings->files, "/etc/gitconfig");
    if (repository->git ? git_repository_config(&config, repository->git) < 0
                        : git_config_open_default(&config) < 0)
        return NULL;
    if (named && *named == '/') {
        strings_add(&settings->files, named);
        git_config_add_file_ondisk(config, named, GIT_CONFIG_LEVEL_GLOBAL, repository->git, true);
    }
    return config;
}

void user_settings_read(struct user_settings *settings, const struct repository *repository,
                        const char *project)
{
    static const char *const carried[] = { "user.name", "user.email", "core.autocrlf", "core.eol",
                                           "init.defaultbranch" };
    const char *home = getenv("HOME") ? getenv("HOME") : "/", *xdg = getenv("XDG_CONFIG_HOME");
    scoped_free char *folder =
        xdg && *xdg == '/' ? path_join(xdg, "git") : path_join(home, ".config/git");
    scoped_free char *usual = path_join(folder, "ignore");
    git_config *config = open_config(settings, repository, home, folder);
    git_buf value = { 0 };
    for (size_t i = 0; config && i < COUNT_OF(carried); i++) {
        if (git_config_get_string_buf(&value, config, carried[i]) == 0)
            config_append(&settings->config, carried[i], value.ptr);
        git_buf_dispose(&value);
    }
    if (config && git_config_get_string_buf(&value, config, "filter.lfs.clean") == 0)
        buffer_append_text(&settings->config,
                           "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs "
                           "smudge -- %f\n\tprocess = git-lfs filter-process\n\trequired = true\n");
    git_buf_dispose(&value);
    /* pnpm keeps its store there when the home folder is on another file system. */
    buffer_append_text(&settings->ignore, ".pnpm-store/\n");
    /* A repository's own setting could name any file of the host's. */
    git_config_entry *entry = NULL;
    bool own = config && git_config_get_entry(&entry, config, "core.excludesfile") == 0 &&
               entry->level < GIT_CONFIG_LEVEL_LOCAL &&
               git_config_get_path(&value, config, "core.excludesfile") == 0;
    add_rules(settings, own ? value.ptr : usual, false);
    git_config_entry_free(entry);
    git_buf_dispose(&value);
    git_config_free(config);
    /* For a project that is a folder within a repository. */
    if (!repository->top || !text_starts(project, repository->top))
        return;
    for (const char *slash = project + strlen(repository->top) - 1; slash;
         slash = strchr(slash + 1, '/')) {
        scoped_free char *path = xformat("%.*s/.gitignore", (int)(slash - project), project);
        add_rules(settings, path, true);
    }
}
