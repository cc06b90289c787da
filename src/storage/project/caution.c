#include "storage/project/caution.h"

#include <fnmatch.h>
#include <linux/openat2.h>

#include "base/tree.h"
#include "storage/project/hiding.h"
#include "storage/project/host.h"

#define OUTSIDE "a link that points outside the project"
#define LINK_HOPS_MAX 8
#define SETTINGS_DEPTH_MAX 3
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Each glob is tried on every component of a path, in any letter case. */
/* clang-format off */
static const struct {
    const char *kind;
    const char *const *globs;
} kinds[] = {
    { "a hook or a git setting",
      LIST(".husky", ".huskyrc*", "husky.config.*", ".githooks", ".git-hooks", "githooks",
           "git-hooks", ".hooks", ".pre-commit-config.y*ml", "lefthook*.y*ml", "lefthook*.toml",
           "lefthook*.json", ".lefthook*", ".overcommit.yml", ".lintstagedrc*",
           "lint-staged.config.*", ".simple-git-hooks*", "pre-commit", "pre-commit.sh", "pre-push",
           "pre-push.sh", "pre-rebase", "pre-merge-commit", "commit-msg", "prepare-commit-msg",
           "post-commit", "post-checkout", "post-merge", "post-rewrite", "post-index-change",
           "pre-applypatch", "post-applypatch", "applypatch-msg", "pre-auto-gc",
           "reference-transaction", ".gitmodules", ".gitattributes", ".gitconfig", ".lfsconfig",
           ".hg", ".svn", ".jj") },
    { "a start-up file",
      LIST(".envrc", ".envrc.*", ".direnv", ".autoenv*", ".bashrc", ".bash_*", ".profile", ".zshrc",
           ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc", ".login",
           ".xprofile", ".xinitrc", ".xsession*", ".pam_environment", "config.fish", ".config",
           ".local", ".ssh", "mise.toml", "mise.*.toml", ".mise*", ".rvmrc", ".gdbinit", ".lldbinit",
           ".Rprofile", "sitecustomize.py", "usercustomize.py", ".npmrc", ".yarnrc*",
           ".pnpmfile.*js", ".cargo") },
    { "an editor setting",
      LIST(".vscode", "*.code-workspace", ".idea", ".run", ".fleet", ".zed", ".helix", ".vim",
           ".vimrc", ".lvimrc", ".exrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".emacs", ".emacs.d",
           ".dir-locals*.el", "*.sublime-project", ".devcontainer", ".devcontainer.json",
           ".gitpod.yml") },
    { "an agent setting",
      LIST(".claude", ".claude.json", ".claude-plugin", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md",
           "AGENTS.override.md", "GEMINI.md", ".agents", ".mcp.json", "mcp.json", ".cursor",
           ".cursorrules", ".windsurf", ".windsurfrules", ".codex", ".gemini", ".continue",
           ".clinerules", ".roo", ".roomodes", ".kiro", ".amazonq", ".aider*", ".opencode",
           "opencode.json*") },
    { "a CI setting",
      LIST(".github", ".gitlab", ".gitlab-ci.y*ml", ".gitea", ".forgejo", ".circleci", ".buildkite",
           ".ci", ".travis.yml", ".drone.y*ml", ".woodpecker*", ".cirrus.*", ".builds", ".build.yml",
           "Jenkinsfile*", "azure-pipelines*.y*ml", "bitbucket-pipelines.yml", "appveyor.yml",
           ".appveyor.yml", "cloudbuild.y*ml", "buildspec.y*ml", ".readthedocs.y*ml") },
};
/* clang-format on */

bool caution_is_git(const char *name)
{
    /* Some file systems pass over invisible characters, or dots and spaces at the end. */
    scoped_buffer plain = { 0 };
    for (; *name && *name != ':' && *name != '\\'; name++) {
        bool invisible = (text_starts(name, "\xe2\x80") || text_starts(name, "\xe2\x81") ||
                          text_starts(name, "\xef\xbb")) &&
                         name[2];
        if (invisible)
            name += 2;
        else
            buffer_append(&plain, name, 1);
    }
    while (plain.length && strchr(". ", plain.data[plain.length - 1]))
        plain.length--;
    return !strcasecmp(buffer_text(&plain), ".git") || !strcasecmp(buffer_text(&plain), "git~1");
}

const char *caution_for_path(const char *path)
{
    scoped_strings names = { 0 };
    strings_split(&names, path, "/");
    for (size_t i = 0; i < names.count; i++)
        for (size_t k = 0; k < COUNT_OF(kinds); k++)
            for (const char *const *glob = kinds[k].globs; *glob; glob++)
                if (fnmatch(*glob, names.items[i], FNM_CASEFOLD) == 0)
                    return kinds[k].kind;
    return NULL;
}

/* Where the link at `path` leads, as an absolute path, going by names alone. */
static char *follow(const char *path, const char *target)
{
    scoped_free char *joined = *target == '/' ? xstrdup(target) : xformat("%s/../%s", path, target);
    scoped_strings steps = { 0 };
    scoped_buffer out = { 0 };
    strings_split(&steps, joined, "/");
    for (size_t i = 0; i < steps.count; i++) {
        if (path_is_name(steps.items[i]))
            buffer_printf(&out, "/%s", steps.items[i]);
        else if (text_equal(steps.items[i], "..") && out.length)
            out.length = (size_t)(strrchr(buffer_text(&out), '/') - out.data);
    }
    return xstrdup(buffer_text(&out));
}

static bool is_hidden(const struct record *record, const struct strings *hidden,
                      const char *absolute)
{
    const char *inside = absolute ? path_beneath(absolute, record->project) : NULL;
    return inside && (project_bars(record, inside) || path_within_any(inside, hidden));
}

const char *caution_for_link(const struct record *record, const struct strings *hidden,
                             int project_fd, const char *path, const char *target)
{
    scoped_strings folders = { 0 }, steps = { 0 };
    strings_split(&folders, path, "/");
    strings_split(&steps, target, "/");
    if (*target == '/')
        return OUTSIDE;
    /* After a name, which may itself be a link, there is no telling where ".." leads. */
    size_t depth = folders.count - 1;
    scoped_buffer down = { 0 }, whole = { 0 };
    for (size_t i = 0; i < steps.count; i++) {
        if (caution_is_git(steps.items[i]))
            return "a link into a .git folder";
        if (path_is_name(steps.items[i]))
            buffer_printf(&down, "%s/", steps.items[i]);
        else if (text_equal(steps.items[i], "..") && (down.length || depth-- == 0))
            return OUTSIDE;
    }
    for (size_t i = 0; i < depth; i++)
        buffer_printf(&whole, "%s/", folders.items[i]);
    buffer_printf(&whole, "%s.", buffer_text(&down));
    /* It may also leave by way of a link that the host already has. */
    scoped_fd fd = file_open_resolved(project_fd, buffer_text(&whole), O_PATH, RESOLVE_BENEATH);
    if (fd < 0 && errno == EXDEV)
        return OUTSIDE;
    scoped_free char *absolute = xformat("%s/%s", record->project, path);
    scoped_free char *named = follow(absolute, target), *real = realpath(named, NULL);
    return is_hidden(record, hidden, named) || is_hidden(record, hidden, real)
               ? "a link to a hidden file"
               : NULL;
}

const char *caution_for_bytes(const struct change *change, const struct buffer *before,
                              const struct buffer *after)
{
    if (!bytes_look_binary(after))
        return NULL;
    if (change->after.mode & S_IXUSR)
        return "an executable binary file";
    return change->before.mode && !bytes_look_binary(before) ? "text that became binary" : NULL;
}

bool caution_has_controls(const struct buffer *bytes)
{
    if (bytes_look_binary(bytes))
        return false;
    for (size_t i = 0; i < bytes->length; i++) {
        char byte = bytes->data[i];
        if (byte == '\033' || byte == '\b' ||
            (byte == '\r' && i + 1 < bytes->length && bytes->data[i + 1] != '\n'))
            return true;
    }
    return false;
}

struct link_search {
    const char *project, *top;
    struct strings *targets;
};

static void add_target(const struct link_search *search, const char *absolute)
{
    const char *inside = absolute ? path_beneath(absolute, search->project) : NULL;
    if (inside && *inside && !strings_contain(search->targets, inside))
        strings_add(search->targets, inside);
}

static int visit_setting(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    const struct link_search *search = user;
    if (!S_ISLNK(entry->stat.st_mode))
        return entry->depth < SETTINGS_DEPTH_MAX ? TREE_CONTINUE : TREE_SKIP;
    scoped_free char *path =
        xformat("%s/%s%s%s", search->project, search->top, entry->depth ? "/" : "", entry->path);
    scoped_free char *real = realpath(path, NULL);
    add_target(search, real);
    /* Every hop counts, and so does a target that does not exist yet. */
    for (int hop = 0; hop < LINK_HOPS_MAX; hop++) {
        scoped_free char *target = file_read_link(AT_FDCWD, path),
                         *from = target ? take(path) : NULL;
        if (!target)
            break;
        path = follow(from, target);
        add_target(search, path);
    }
    return TREE_CONTINUE;
}

void caution_find_link_targets(const char *project, int project_fd, struct strings *targets)
{
    scoped_strings names = { 0 };
    strings_add(&names, ".git/hooks");
    folder_list(project_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        struct link_search search = { project, names.items[i], targets };
        const struct tree_visitor visitor = { visit_setting, .user = &search, .lenient = true };
        if (i == 0 || caution_for_path(names.items[i]))
            tree_walk(project_fd, names.items[i], &visitor, &(struct error){ 0 });
    }
}

bool path_is_in_working_tree(const char *path)
{
    scoped_strings names = { 0 };
    strings_split(&names, path, "/");
    for (size_t i = 0; i < names.count; i++)
        if (!path_is_name(names.items[i]) || caution_is_git(names.items[i]))
            return false;
    return true;
}
