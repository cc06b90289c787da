#include "front/wrap/program.h"

#include <fnmatch.h>
#include <glob.h>

#include "base/file.h"
#include "base/program.h"
#include "front/wrap/paths.h"
#include "store/text_file.h"

#define MANAGER_PATIENCE_MS 30000
#define LINKS_MAX 40
#define INTERPRETERS_MAX 4
#define NEIGHBOURS_MAX 64

/* Each keeps ROOT/shims and answers `which NAME`. */
static const char *const managers[] = { "pyenv", "nodenv", "rbenv", "asdf", "mise", NULL };

static bool lookup_is_program(const char *path)
{
    struct stat found;
    return stat(path, &found) == 0 && S_ISREG(found.st_mode) && access(path, X_OK) == 0;
}

/* Those of our PATH that do not depend on `changeable`. */
static void list_path(const struct strings *changeable, struct strings *folders)
{
    scoped_strings all = { 0 };
    const char *path = getenv("PATH");
    strings_split(&all, path ? path : "/usr/local/bin:/usr/bin:/bin", ":");
    for (size_t i = 0; i < all.count; i++)
        if (*all.items[i] == '/' && !(changeable && paths_depends_on(all.items[i], changeable)))
            strings_add(folders, all.items[i]);
}

static char *search_path(const char *name, const struct strings *changeable)
{
    scoped_strings folders = { 0 };
    list_path(changeable, &folders);
    for (size_t i = 0; i < folders.count; i++) {
        scoped_free char *file = xformat("%s/%s", folders.items[i], name);
        if (lookup_is_program(file))
            return take(file);
    }
    return NULL;
}

/* A manager runs programs from the PATH, and obeys files in the working directory. */
static char *ask_manager(const char *manager, const char *name, const struct strings *changeable)
{
    scoped_strings argv = { 0 }, folders = { 0 }, env = { 0 };
    scoped_buffer output = { 0 };
    list_path(changeable, &folders);
    scoped_free char *path = strings_join(&folders, ":");
    strings_adopt(&env, xformat("PATH=%s", *path ? path : "/usr/bin:/bin"));
    if (paths_depends_on(".", changeable))
        strings_split(&argv, "/bin/sh|-c|cd / && exec \"$@\"|sh", "|");
    strings_add(&argv, manager);
    strings_add(&argv, "which");
    strings_add(&argv, name);
    const struct program_call call = { &argv, &env, .timeout_ms = MANAGER_PATIENCE_MS };
    if (program_run(&call, &output, &(struct error){ 0 }) < 0)
        return NULL;
    return xstrndup(buffer_text(&output), strcspn(buffer_text(&output), "\n"));
}

/* The manager is the user's own program, so it runs on the host. */
static char *see_through_shim(const char *path, const struct strings *changeable, struct error *err)
{
    scoped_free char *folder = paths_parent(path), *root = paths_parent(folder);
    const char *manager = paths_name(root) + (*paths_name(root) == '.');
    if (!text_equal(paths_name(folder), "shims") || text_index(managers, manager) < 0)
        return xstrdup(path);
    scoped_free char *own = xformat("%s/bin/%s", root, manager);
    scoped_free char *tool = lookup_is_program(own) ? take(own) : search_path(manager, changeable);
    scoped_free char *real_root = realpath(root, NULL);
    bool exposed =
        paths_depends_on(root, changeable) || (tool && paths_depends_on(tool, changeable));
    for (size_t i = 0; real_root && i < changeable->count; i++)
        exposed |= path_beneath(changeable->items[i], real_root) != NULL;
    if (exposed) {
        error_set(err, EPERM,
                  "%s would run unconfined, and a --write grant lets the server change it; give "
                  "the path that `%s which %.200s` prints",
                  manager, manager, paths_name(path));
        return NULL;
    }
    scoped_free char *answer = tool ? ask_manager(tool, paths_name(path), changeable) : NULL;
    if (answer && *answer == '/' && lookup_is_program(answer))
        return take(answer);
    error_set(err, ENOENT, "`%s which %.200s` names no program; give the program's own path",
              manager, paths_name(path));
    return NULL;
}

/* `name` is a path, or is on our PATH. The shim of a version manager such as pyenv is replaced by
 * the program that it would run, and nothing in the real `changeable` folders has a say in that.
 * The caller frees the result. A failure is ENOENT, or EPERM for a manager in those folders. */
static char *lookup_program(const char *name, const struct strings *changeable, struct error *err)
{
    bool is_path = strchr(name, '/');
    scoped_free char *here = is_path && *name != '/' ? getcwd(NULL, 0) : NULL;
    scoped_free char *path = !is_path ? search_path(name, NULL)
                             : here   ? xformat("%s/%s", here, name)
                                      : xstrdup(name);
    /* One that is named by its path may be the server's own work, and so may its "manager". */
    if (path && lookup_is_program(path)) {
        scoped_free char *on_path = is_path ? search_path(paths_name(name), NULL) : NULL;
        return !is_path || (on_path && text_equal(on_path, path))
                   ? see_through_shim(path, changeable, err)
                   : take(path);
    }
    error_set(err, ENOENT,
              is_path ? "cannot run '%.300s': it is not an executable file"
                      : "cannot find '%.300s' on cubby's PATH; install it, or give its full path",
              name);
    return NULL;
}

static const char *const runtimes[] = { "node",      "nodejs",     "python", "python[23]*", "pypy*",
                                        "ruby",      "ruby[0-9]*", "perl",   "perl5*",      "php",
                                        "php[0-9]*", "java",       "deno",   "bun",         "sh",
                                        "bash",      "dash",       "tsx",    "dotnet",      NULL };
static const char *const scripts[] = { "*.js", "*.[cm]js", "*.ts",  "*.[cm]ts", "*.py", "*.rb",
                                       "*.pl", "*.php",    "*.jar", "*.sh",     NULL };
/* After one of these, an interpreter takes no script. */
static const char *const inline_flags[] = { "-c", "-e", "-m", "-p", "--eval", "--print", NULL };
static const char *const project_marks[] = { "package.json", "pyproject.toml", "setup.py",
                                             "Gemfile",      "deno.json",      NULL };
/* Programs in these link to each other freely, and they hold nothing else. */
static const char *const package_stores[] = { "/nix/store", "/gnu/store",
                                              "/home/linuxbrew/.linuxbrew", NULL };

void wrap_program_fini(struct wrap_program *program)
{
    strings_fini(&program->read);
    strings_fini(&program->hidden);
    strings_fini(&program->path);
}

static bool matches(const char *const *patterns, const char *path)
{
    while (*patterns && fnmatch(*patterns, paths_name(path), 0) != 0)
        patterns++;
    return *patterns != NULL;
}

static bool is_shown(const struct wrap_program *program, const char *path)
{
    return paths_is_system(path) || paths_holder(&program->read, path) ||
           paths_holder(program->writable, path);
}

/* Never a link, which could lead anywhere. */
static void show(struct wrap_program *program, const char *path)
{
    struct stat found;
    if (!is_shown(program, path) && lstat(path, &found) == 0 &&
        (S_ISDIR(found.st_mode) || S_ISREG(found.st_mode)))
        strings_add(&program->read, path);
}

static void show_matches(struct wrap_program *program, const char *folder, const char *pattern)
{
    glob_t found = { 0 };
    scoped_buffer full = { 0 };
    for (const char *at = folder; *at; at++)
        buffer_printf(&full, "%s%c", *at == '/' ? "" : "\\", *at);
    buffer_printf(&full, "/%s", pattern);
    glob(buffer_text(&full), GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && found.gl_pathc <= NEIGHBOURS_MAX; i++) {
        scoped_free char *parent = paths_parent(found.gl_pathv[i]);
        scoped_free char *real = realpath(parent, NULL);
        if (real && text_equal(real, parent))
            show(program,
                 text_equal(paths_name(pattern), "__init__.py") ? parent : found.gl_pathv[i]);
    }
    globfree(&found);
}

/* One that holds much besides a single program: the home, ~/.local, /opt and the like. */
static bool is_common(const struct wrap_program *program, const char *folder)
{
    const char *rest = path_beneath(folder, program->home);
    return path_beneath(program->home, folder) || (rest && text_equal(rest, ".local")) ||
           !strchr(folder + 1, '/') || text_equal(folder, "/var/tmp");
}

/* The PREFIX of PREFIX/bin/NAME, or NULL. */
static char *prefix_of(const char *path)
{
    scoped_free char *folder = paths_parent(path);
    return text_equal(paths_name(folder), "bin") ? paths_parent(folder) : NULL;
}

/* An installation's etc is left out, since npm keeps tokens there. */
static void show_installation(struct wrap_program *program, const char *path)
{
    scoped_free char *prefix = prefix_of(path);
    for (const char *const *store = package_stores; *store; store++)
        if (path_beneath(path, *store))
            show(program, *store);
    if (prefix && is_common(program, prefix))
        show_matches(program, prefix,
                     text_starts(paths_name(path), "python") ? "lib/python3*" : "lib/*.so*");
    else if (prefix)
        show_matches(program, prefix,
                     matches(runtimes, path) ? "{bin,lib,lib64,libexec,conf,ssl}" : "{lib,lib64}");
    show(program, path);
}

static void show_project(struct wrap_program *program, const char *folder)
{
    scoped_strings names = { 0 };
    if (is_shown(program, folder))
        return;
    show(program, folder);
    scoped_fd fd = folder_open(AT_FDCWD, folder);
    folder_list(fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (*names.items[i] == '.')
            strings_adopt(&program->hidden, xformat("%s/%s", folder, names.items[i]));
}

/* A global package has its dependencies inside it. Any other has them beside it. */
static bool show_node_package(struct wrap_program *program, const char *path)
{
    const char *modules = strstr(path, "/node_modules/");
    if (!modules)
        return false;
    const char *end = modules + strlen("/node_modules");
    if (modules - path >= 4 && text_starts(modules - 4, "/lib/"))
        for (int parts = end[1] == '@' ? 2 : 1; parts && *end; parts--)
            end += 1 + strcspn(end + 1, "/");
    scoped_free char *root = xstrndup(path, (size_t)(end - path));
    show(program, root);
    return true;
}

static bool is_project(const char *folder)
{
    for (const char *const *mark = project_marks; *mark; mark++)
        if (paths_has(folder, *mark))
            return true;
    return false;
}

static void show_script(struct wrap_program *program, const char *path)
{
    if (is_shown(program, path) || show_node_package(program, path))
        return;
    bool python = fnmatch("*.py", path, 0) == 0, found = false;
    bool node = fnmatch("*.*[jt]s", paths_name(path), 0) == 0;
    scoped_free char *own = paths_parent(path), *folder = xstrdup(own);
    while (!text_equal(folder, "/")) {
        if (!found && !is_common(program, folder) && (found = is_project(folder)))
            show_project(program, folder);
        if (node)
            show_matches(program, folder, "node_modules");
        scoped_free char *inner = folder;
        folder = paths_parent(inner);
    }
    if (!found && !is_common(program, own) && (python || node)) {
        show_matches(program, own, python ? "*.py" : "*.{js,mjs,cjs,ts}");
        show_matches(program, own, python ? "*/__init__.py" : "package.json");
    }
    show(program, path);
}

static char *follow(struct wrap_program *program, const char *path, int depth);

static int read_base(void *base, const char *section, const char *name, const char *value,
                     struct error *err)
{
    (void)section;
    (void)err;
    if (text_equal(name, "home") && *value == '/' && !*(char **)base)
        *(char **)base = xformat("%s/python3", value);
    return 0;
}

static bool show_environment(struct wrap_program *program, const char *path, int depth)
{
    scoped_free char *prefix = prefix_of(path), *base = NULL;
    if (!prefix || !paths_has(prefix, "pyvenv.cfg"))
        return false;
    scoped_free char *settings = xformat("%s/pyvenv.cfg", prefix);
    if (is_common(program, prefix) || is_project(prefix))
        show_matches(program, prefix, "{bin,lib,lib64,pyvenv.cfg}");
    else
        show(program, prefix);
    ini_file_read(settings, read_base, &base, &(struct error){ 0 });
    if (base)
        free(follow(program, base, depth + 1));
    return true;
}

static void add_to_path(struct wrap_program *program, const char *path)
{
    scoped_free char *folder = paths_parent(path);
    if (!paths_is_system(folder) && !strings_contain(&program->path, folder))
        strings_add(&program->path, folder);
}

static char *add_named(struct wrap_program *program, const char *name, int depth, struct error *err)
{
    scoped_free char *found = lookup_program(name, program->changeable, err);
    char *path = found ? follow(program, found, depth) : NULL;
    if (path)
        add_to_path(program, path);
    else if (found)
        error_set(err, EPERM,
                  "%.600s is a link that the server could have changed, since it is in a --write "
                  "grant; name the program that it leads to",
                  found);
    return path;
}

/* False if the file has no "#!" line. */
static bool add_interpreter(struct wrap_program *program, const char *path, int depth)
{
    char head[256] = "";
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (read(fd, head, sizeof head - 1) < 2 || !text_starts(head, "#!"))
        return false;
    /* pip and uv write a second line for a path that is too long for the first. */
    const char *relay = text_starts(head, "#!/bin/sh\n'''exec' ") ? strchr(head, ' ') : NULL;
    scoped_free char *line =
        xstrndup(relay ? relay : head + 2, strcspn(relay ? relay : head + 2, "\r\n"));
    scoped_strings words = { 0 };
    strings_split(&words, line, " \t'\"");
    bool by_name = words.count && text_equal(paths_name(words.items[0]), "env");
    size_t at = by_name;
    while (at < words.count && (*words.items[at] == '-' || strchr(words.items[at], '=')))
        at++;
    if (at < words.count && by_name)
        free(add_named(program, words.items[at], depth + 1, &(struct error){ 0 }));
    else if (at < words.count)
        free(follow(program, words.items[at], depth + 1));
    return true;
}

/* Where a program is reached through a linked folder, the box needs that name for it too. */
static void show_alias(struct wrap_program *program, const char *path)
{
    scoped_free char *place = paths_locate(path), *prefix = prefix_of(path);
    scoped_free char *real_prefix = place ? prefix_of(place) : NULL;
    scoped_free char *target = prefix ? realpath(prefix, NULL) : NULL;
    if (!real_prefix || !target || !text_equal(target, real_prefix) || text_equal(prefix, target) ||
        strstr(path, "/..") || paths_depends_on(prefix, program->changeable))
        return;
    for (size_t i = 0, count = program->read.count; i < count; i++) {
        const char *rest = path_beneath(program->read.items[i], real_prefix);
        scoped_free char *alias = rest ? xformat("%s%s%s", prefix, *rest ? "/" : "", rest) : NULL;
        if (alias && !is_shown(program, alias))
            strings_adopt(&program->read, take(alias));
    }
}

/* Lists the path, each link after it, and the file at the end. */
static void list_hops(const char *path, struct strings *hops)
{
    strings_add(hops, path);
    while (hops->count < LINKS_MAX) {
        const char *last = hops->items[hops->count - 1];
        scoped_free char *target = file_read_link(AT_FDCWD, last), *parent = paths_parent(last);
        if (!target)
            return;
        strings_adopt(hops, *target == '/' ? take(target) : xformat("%s/%s", parent, target));
    }
}

/* Returns the first hop that the box will have. NULL if the program is not to be shown. */
static char *follow(struct wrap_program *program, const char *path, int depth)
{
    scoped_strings hops = { 0 };
    scoped_free char *real = realpath(path, NULL), *first = NULL;
    if (!real || depth > INTERPRETERS_MAX || !lookup_is_program(real))
        return NULL;
    scoped_free char *doubtful = paths_link_within(path, program->changeable);
    if ((doubtful || depth) && !is_shown(program, real) && !matches(runtimes, real))
        return NULL;
    list_hops(path, &hops);
    for (size_t i = 0; i < hops.count; i++) {
        scoped_free char *place = paths_locate(hops.items[i]);
        if (place && (!doubtful || paths_holder(program->writable, place)))
            show_environment(program, place, depth);
    }
    if (add_interpreter(program, real, depth) && (!depth || strstr(real, "/node_modules/")))
        show_script(program, real);
    else
        show_installation(program, real);
    for (size_t i = 0; i < hops.count; i++) {
        scoped_free char *place = paths_locate(hops.items[i]);
        show_alias(program, hops.items[i]);
        /* A link in a folder that is not shown, such as ~/.local/bin, is stepped over. */
        if (place && !is_shown(program, place) && !path_beneath(place, "/etc/alternatives"))
            free(take(first));
        else if (!first)
            first = take(place);
    }
    return first ? take(first) : take(real);
}

char *wrap_program_add(struct wrap_program *program, const char *name, struct error *err)
{
    return add_named(program, name, 0, err);
}

/* The index of an interpreter's script, or 0. */
static size_t find_script(const struct strings *command)
{
    struct stat found;
    for (size_t i = 1; i < command->count && text_index(inline_flags, command->items[i]) < 0; i++)
        if (*command->items[i] != '-' && (i == 1 || matches(scripts, command->items[i])) &&
            stat(command->items[i], &found) == 0 && S_ISREG(found.st_mode))
            return i;
    return 0;
}

static void replace_item(struct strings *list, size_t index, char *text)
{
    free(list->items[index]);
    list->items[index] = text;
}

int wrap_program_add_command(struct wrap_program *program, const struct strings *command,
                             struct strings *inside, struct strings *portable, struct error *err)
{
    char *path = wrap_program_add(program, command->items[0], err);
    if (!path)
        return error_result(err);
    strings_extend(inside, command);
    strings_extend(portable, command);
    replace_item(inside, 0, path);
    if (strchr(command->items[0], '/'))
        replace_item(portable, 0, paths_locate(command->items[0]));
    if (text_starts(paths_name(path), "python") && paths_is_system(path))
        show_matches(program, program->home, ".local/lib/python3*");
    size_t script = program->script = matches(runtimes, path) ? find_script(command) : 0;
    scoped_free char *real = script ? realpath(command->items[script], NULL) : NULL;
    if (!real)
        return 0;
    scoped_free char *doubtful = paths_link_within(command->items[script], program->changeable);
    if (!doubtful)
        show_script(program, real);
    replace_item(portable, script, paths_locate(command->items[script]));
    replace_item(inside, script, take(real));
    return 0;
}
